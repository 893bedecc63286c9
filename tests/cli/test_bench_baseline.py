"""`nybble bench --baseline`, against OpenVINO's CPU plug-in on the same stateful model."""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

sys.modules["openvino_telemetry"] = None  # importing openvino would otherwise report to Intel
ov = pytest.importorskip("openvino")
op = pytest.importorskip("openvino.opset13")

VOCABULARY, HEADS, HEAD_SIZE, LAYERS = 96, 2, 16, 2
WIDTH = HEADS * HEAD_SIZE
PROMPT, OUTPUT = 21, 5
ENV = {"NYBBLE_OPENVINO": Path(ov.__file__).parent}
LENGTHS = ["--prompt-tokens", PROMPT, "--output-tokens", OUTPUT, "--trials", 2]


def ints(*values):
    return np.array(values, np.int64)


def stateful_decoder():
    """Attention layers with the ports, states and names that optimum-intel gives a model."""
    random = np.random.default_rng(0)
    ports = {
        name: op.parameter([-1, -1], np.int64, name=name)
        for name in ("input_ids", "attention_mask", "position_ids")
    }
    ports["beam_idx"] = op.parameter([-1], np.int32, name="beam_idx")

    def matrix(rows, columns=WIDTH, scale=WIDTH**-0.5):
        return random.normal(0, scale, (rows, columns)).astype(np.float32)

    def linear(x, rows=WIDTH):
        return op.matmul(x, matrix(rows), False, True)

    def heads(x):
        split = op.reshape(linear(x), ints(0, 0, HEADS, HEAD_SIZE), True)
        return op.transpose(split, ints(0, 2, 1, 3))

    def size(port, axis):
        return op.gather(op.shape_of(ports[port]), np.int64(axis), np.int64(0))

    def remember(new, layer, kind):
        info = ov.op.util.VariableInfo()
        info.variable_id = f"past_key_values.{layer}.{kind}present.{layer}.{kind}"
        info.data_shape = ov.PartialShape([-1, HEADS, -1, HEAD_SIZE])
        info.data_type = ov.Type.f32
        variable = ov.op.util.Variable(info)
        batch = op.unsqueeze(size("input_ids", 0), np.int64(0))
        shape = op.concat([batch, op.constant(ints(HEADS, 0, HEAD_SIZE))], 0)
        past = op.read_value(op.broadcast(np.float32(0), shape), variable)
        whole = op.concat([op.gather(past, ports["beam_idx"], np.int64(0)), new], 2)
        sinks.append(op.assign(whole, variable))
        return whole

    # The new rows are the mask's last; each sees the unmasked slots up to its own.
    slots, rows = size("attention_mask", 1), size("input_ids", 1)
    keys = op.range(np.int64(0), slots, np.int64(1), "i64")
    queries = op.range(op.subtract(slots, rows), slots, np.int64(1), "i64")
    seen = op.logical_and(
        op.less_equal(op.unsqueeze(keys, ints(0, 1, 2)), op.unsqueeze(queries, ints(0, 1, 3))),
        op.unsqueeze(op.convert(ports["attention_mask"], "boolean"), ints(1, 2)),
    )
    mask = op.select(seen, np.float32(0), np.float32(-1e4))

    sinks = []
    x = op.add(
        op.gather(matrix(VOCABULARY, scale=1), ports["input_ids"], np.int64(0)),
        op.gather(matrix(256, scale=1), ports["position_ids"], np.int64(0)),
    )
    for layer in range(LAYERS):
        key, value = (remember(heads(x), layer, kind) for kind in ("key", "value"))
        mixed = op.scaled_dot_product_attention(heads(x), key, value, mask)
        joined = op.reshape(op.transpose(mixed, ints(0, 2, 1, 3)), ints(0, 0, WIDTH), True)
        x = op.add(x, linear(joined))
    logits = linear(x, VOCABULARY)
    logits.output(0).set_names({"logits"})
    for name, port in ports.items():
        port.output(0).set_names({name})
    return ov.Model([op.result(logits)], sinks, list(ports.values()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ir") / "模型 é"
    folder.mkdir()
    ov.save_model(stateful_decoder(), folder / "openvino_model.xml", compress_to_fp16=False)
    config = {"model_type": "toy", "vocab_size": VOCABULARY, "max_position_embeddings": 256}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def records(nybble, folder):
    placements = ["--placements", "cpu:cpu,tpu:cpu"]
    return nybble.json("bench", "--baseline", folder, *LENGTHS, *placements, "--json", env=ENV)


def test_its_logits_are_the_models(records, folder):
    # The legacy generator is std::mt19937.
    words = np.random.RandomState(1).randint(0, 2**32, PROMPT, np.uint32)
    tokens = (words % VOCABULARY).astype(np.int64)
    assert records[0]["prompt_sha256"] == hashlib.sha256(tokens.tobytes()).hexdigest()

    settings = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f16"}
    model = ov.Core().compile_model(folder / "openvino_model.xml", "CPU", settings)
    expected = []
    for _ in range(OUTPUT):  # each from an empty cache
        inputs = [tokens[None], np.ones_like(tokens)[None], np.arange(len(tokens))[None]]
        expected.append(model.create_infer_request().infer([*inputs, np.int32([0])])[0][0, -1])
        tokens = np.append(tokens, expected[-1].argmax())

    for trial in records[0]["trials"]:
        prints = [trial[phase]["logits"] for phase in ("prefill", "first_decode")]
        prints.append(trial["steady_decode"]["final_logits"])
        for ours, logits in zip(prints, [*expected[:2], expected[-1]], strict=True):
            assert ours["top1"] == logits.argmax()
            assert ours["l2"] == pytest.approx(np.linalg.norm(logits), rel=0.01)
            assert ours["sum"] == pytest.approx(logits.sum(), abs=0.5)


def test_it_says_what_ran_where(records):
    record, refused = records
    assert (record["placement"]["mode"], record["placement"]["key"]) == ("npuw_llm", "cpu_cpu")
    assert (record["compile_target"], record["execution_devices"]) == ("NPU", ["CPU"])
    assert record["properties"]["++NPUW_LLM_PREFILL_CONFIG"] == {"NPUW_DEVICES": "CPU"}
    assert record["properties"]["NPUW_LLM_MAX_PROMPT_LEN"] == 64
    assert record["openvino_version"] == ov.get_version()
    assert record["compile_s"] > 0
    assert len(record["trials"][0]["steady_decode"]["token_latencies_s"]) == OUTPUT - 2
    assert (refused["ok"], refused["placement"]["mode"]) == (False, "npuw_llm")
    assert '"tpu"' in refused["error"]


@pytest.mark.skipif(Path("/dev/accel").exists(), reason="this machine has an NPU")
def test_an_absent_npu_is_an_error_unless_the_choice_is_left_open(nybble, folder):
    arguments = ["bench", "--baseline", folder, *LENGTHS, "--placements", "npu:cpu,auto", "--json"]
    named, automatic = nybble.json(*arguments, env=ENV)
    assert "no Intel NPU" in named["error"]
    assert (automatic["ok"], automatic["placement"]["label"]) == (True, "CPU -> CPU")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("openvino_model.xml", None, "optimum-cli export"),
        ("openvino_model.xml", "<net/>", "not a stateful"),
        ("openvino_model.bin", None, "openvino_model.bin"),
        ("openvino_model.bin", "short", "openvino_model.xml"),
        ("config.json", "{}", "vocab_size"),
        ("config.json", '{"vocab_size": 50}', "vocab_size"),
        ("config.json", '{"vocab_size": 96, "max_position_embeddings": 8}', "do not fit"),
    ],
)
def test_a_damaged_folder_is_named(nybble, folder, tmp_path, name, content, message):
    file = shutil.copytree(folder, tmp_path / "copy") / name
    file.unlink()
    if content:
        file.write_text(content)
    assert message in nybble("bench", "--baseline", file.parent, *LENGTHS, status=1, env=ENV).stderr


def test_every_loading_option_but_the_devices_is_refused(nybble):
    def options(command):
        """Each with the name of its value, which is empty for a flag."""
        return dict(re.findall(r"^  (--[\w-]+)(?: ([A-Z]+))?", nybble(command, "-h").stdout, re.M))

    of_bench = options("bench")
    loading = options("info").keys() & of_bench.keys()
    loading -= {"--json", "--device", "--prefill-device", "--decode-device"}
    assert loading > {"--lora", "--imatrix", "--group-size", "--keep-float"}
    for option in sorted(loading):
        value = {"": [], "SIZE": ["1G"]}.get(of_bench[option], [32])
        message = nybble("bench", "./absent", "--baseline", option, *value, status=2).stderr
        assert "--baseline" in message
        assert option in message
