"""`convert` with --calibrate and --imatrix, and the divergence that it reports."""

import json
import shutil
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM

LICENCE = Path(__file__).resolve().parents[2] / "LICENSE"
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 300}


@pytest.fixture(scope="module")
def original():
    """Every eighth input is large, which the weights do not show."""
    torch.manual_seed(0)
    config = AutoConfig.for_model("llama", **SIZES, num_attention_heads=4, initializer_range=0.05)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for layer in model.model.layers:
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.weight.data[:] = 0.3
            norm.weight.data[::8] = 6
    return model


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train([str(LICENCE)], vocab_size=SIZES["vocab_size"], show_progress=False)
    return tokenizer


@pytest.fixture(scope="module")
def source(original, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    original.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "scored.txt"
    path.write_text(" ".join(LICENCE.read_text().split())[-1200:])
    return path


@pytest.fixture(scope="module")
def divergence(nybble, source, text):
    def measure(model, *options):
        arguments = ("--text", text, "--against", source, "--threads", 1, "--json")
        return nybble.json("perplexity", model, *arguments, *options)["kl_divergence"]

    return measure


@pytest.fixture
def convert(nybble, source, tmp_path):
    def run(*options, model=source, **settings):
        arguments = (model, tmp_path / "saved", "--threads", 1, "--json", *options)
        result = nybble("convert", *arguments, **settings)
        return result.stderr if settings else json.loads(result.stdout)

    return run


@pytest.fixture(scope="module")
def input_sums(original, tokenizer):
    """What llama-imatrix collects, under the gguf package's names."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, SIZES["num_hidden_layers"])
    sums, hooks = {}, []
    for name, module in original.named_modules():
        if name.endswith("_proj"):

            def collect(_, inputs, name=name):
                sums[f"{names.get_name(name)}.weight"] = inputs[0][0].square().sum(0).numpy()

            hooks.append(module.register_forward_pre_hook(collect))
    with torch.no_grad():
        original(torch.tensor([tokenizer.encode(LICENCE.read_text()[:2000]).ids[:512]]))
    for hook in hooks:
        hook.remove()
    return sums


def write_gguf(path, sums):
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    for name, values in sums.items():
        writer.add_tensor(f"{name}.in_sum2", values[None])
        writer.add_tensor(f"{name}.counts", np.full((1, 1), 512, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_dat(path, sums):
    entries = [
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, len(values))
        + (values / 512).tobytes()
        for name, values in sums.items()
    ]
    path.write_bytes(struct.pack("<i", len(sums)) + b"".join(entries))
    return path


def test_a_saved_model_equals_the_one_quantized_on_load(convert, divergence, source):
    saved = convert()
    measured = divergence(source)
    assert divergence(saved["folder"]) == measured
    assert 0.5 < saved["kl_divergence"] / measured < 2


def test_the_divergence_follows_the_type_and_can_be_skipped(convert, nybble, source, tmp_path):
    losses = [convert("--low-bit", kind)["kl_divergence"] for kind in ("sym_int4", "sym_int8")]
    assert losses[0] > 20 * losses[1] > 0
    assert convert("--low-bit", "f32")["kl_divergence"] == 0
    assert convert("--skip-divergence")["kl_divergence"] is None
    assert "KL divergence from the original" in nybble("convert", source, tmp_path / "told").stdout


@pytest.mark.parametrize("low_bit", ["auto", "q4_k"])
def test_calibration_lowers_the_divergence(convert, divergence, source, tmp_path, low_bit):
    plain = divergence(source, "--low-bit", low_bit)
    (tmp_path / "text").write_text(LICENCE.read_text()[:6000])
    saved = convert("--low-bit", low_bit, "--calibrate", tmp_path / "text")
    assert divergence(saved["folder"]) < 0.5 * plain


def test_a_model_writes_the_same_text_every_time_even_with_no_tokenizer(
    convert, divergence, source, tmp_path
):
    bare = shutil.copytree(source, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    files = []
    for _ in range(2):
        saved = convert("--calibrate", model=bare)
        files.append((tmp_path / "saved/nybble.safetensors").read_bytes())
    assert files[0] == files[1]
    assert saved["kl_divergence"] is None
    shutil.copy(source / "tokenizer.json", saved["folder"])
    assert divergence(saved["folder"]) < 0.5 * divergence(source)


@pytest.mark.parametrize(("low_bit", "gain"), [("auto", 0.9), ("sym_int4", 0.99)])
def test_an_imatrix_lowers_the_divergence(divergence, source, input_sums, tmp_path, low_bit, gain):
    files = write_gguf(tmp_path / "i.gguf", input_sums), write_dat(tmp_path / "i.dat", input_sums)
    new, old = (divergence(source, "--low-bit", low_bit, "--imatrix", file) for file in files)
    assert new == old < gain * divergence(source, "--low-bit", low_bit)


def test_an_imatrix_of_another_model_is_refused_and_a_partial_one_named(
    convert, input_sums, tmp_path
):
    def complaint(sums, status):
        return convert("--imatrix", write_gguf(tmp_path / "i.gguf", sums), status=status)

    assert "another model" in complaint({name: x[:32] for name, x in input_sums.items()}, 1)
    assert "has nothing for this model" in complaint({"blk.9.attn_v.weight": np.ones(8, "f")}, 1)
    assert "lacks 4 of the 8" in complaint({k: x for k, x in input_sums.items() if ".0." in k}, 0)
    assert "holds no importance matrix" in complaint({}, 1)


def test_what_cannot_be_calibrated_is_refused(convert, tmp_path):
    (tmp_path / "empty").write_text("")
    (tmp_path / "short").write_text("Too short.")
    for options, message in [
        (("--calibrate", tmp_path / "empty"), "is empty"),
        (("--calibrate", tmp_path / "short"), "needs at least 64"),
        (("--calibrate", tmp_path / "absent"), "absent"),
        (("--imatrix", tmp_path / "absent"), "absent"),
        (("--imatrix", tmp_path / "short", "--calibrate"), "only one of them"),
        (("--low-bit", "fp16", "--calibrate"), "nothing to do"),
    ]:
        assert message in convert(*options, status=1)
        assert not (tmp_path / "saved").exists()
    earlier = shutil.move(convert()["folder"], tmp_path / "earlier")
    assert "float weights" in convert("--calibrate", model=earlier, status=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scales": "absent"}, "no F32 tensor"),
        ({"order": "model.norm.weight"}, "no I32 tensor"),
        ({"scales": "model.layers.0.mlp.down_proj.weight.input_scales"}, "a positive scale"),
        ({"twist": True}, "update Nybble"),
    ],
)
def test_a_damaged_transform_is_refused(convert, nybble, tmp_path, change, message):
    file = Path(convert("--skip-divergence")["folder"]) / "nybble.safetensors"
    with safe_open(file, "np") as saved:
        metadata, tensors = saved.metadata(), {k: saved.get_tensor(k) for k in saved.offset_keys()}
    table = json.loads(metadata["matrices"])
    table["model.layers.0.self_attn.k_proj.weight"]["transform"].update(change)
    save_file(tensors, file, {**metadata, "matrices": json.dumps(table)})
    assert message in nybble("info", tmp_path / "saved", status=1).stderr
