"""Every pairing of devices against the reference back end, and devices as a user meets them."""

import itertools
import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from test_families import GPT2, LLAMA, MISTRAL, QWEN2, QWEN3, save_random_model
from transformers import AutoTokenizer

DEVICES = ["cpu", "openvino-cpu", "npu-emulated"]
PAIRINGS = list(itertools.product(DEVICES, repeat=2))
REQUESTS = ["short", "chunk", "chunks", "short turn", "long turn"]
TEXT_TOKENS = 900

# The root mean square of a row of logits' errors, over that row's standard deviation. In floats the
# cache's rounding to f16 is what counts; in integers, that of the activations to 8 bits.
TOLERANCE = {"f32": 0.01, "sym_int4": 0.15}

# The NPU's plug-in folds repeated layers from six on.
SIZES = {
    "num_hidden_layers": 6,
    "max_position_embeddings": 1024,
    "hidden_size": 64,
    "intermediate_size": 128,
}
FAMILIES = {
    "llama": {**LLAMA, **SIZES},
    "mistral": {**MISTRAL, **SIZES, "sliding_window": 300},
    "qwen2": {**QWEN2, **SIZES},
    "qwen3": {**QWEN3, **SIZES, "head_dim": 32},
    "gpt2": {**GPT2, "n_layer": 6, "n_embd": 64, "n_head": 4},
}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """OpenVINO from the tests' own wheel, and a cache folder that is not the user's."""
    wheel = Path(find_spec("openvino").origin).parent
    return {
        "NYBBLE_OPENVINO": os.environ.get("NYBBLE_OPENVINO", wheel),
        "XDG_CACHE_HOME": tmp_path_factory.mktemp("cache"),
    }


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    made = {}

    def folder(family):
        if family not in made:
            with torch.no_grad():
                place = tmp_path_factory.mktemp(family) / "model"
                made[family] = save_random_model(place, FAMILIES[family])
        return made[family]

    return folder


@pytest.fixture(scope="module")
def listed(nybble, environment):
    return {item["name"]: item for item in nybble.json("devices", "--json", env=environment)}


@pytest.fixture
def assert_pairings_agree(driver, environment):
    def check(folder, low_bit, pairings, text=None):
        text = text or np.random.default_rng(0).integers(0, 101, TEXT_TOKENS).tolist()
        output = driver("pairings_driver")(
            folder,
            low_bit,
            *itertools.chain(*pairings),
            input=" ".join(map(str, text)),
            env=environment,
            timeout=3600,
        )
        results = [json.loads(line) for line in output.stdout.splitlines()]
        asked = [(tuple(result["asked"]), result["request"]) for result in results]
        assert asked == list(itertools.product(pairings, REQUESTS))

        errors = np.array([result["errors"] for result in results], float)
        print(f"largest error of each pairing: {errors.reshape(len(pairings), -1).max(1).round(4)}")
        for result, error in zip(results, errors, strict=True):
            assert (error < TOLERANCE[low_bit]).all(), result
            prefill, decode = result["asked"]
            stays = result["request"] == "short turn"
            assert result["ran"] == [decode if stays else prefill, decode], result
            assert (result["handover_seconds"] > 0) == (prefill != decode and not stays), result
            assert (result["cached"] > 768) == result["request"].endswith("turn"), result

    return check


@pytest.mark.parametrize(
    "family",
    ["llama", *(pytest.param(name, marks=pytest.mark.slow) for name in list(FAMILIES)[1:])],
)
def test_every_pairing(assert_pairings_agree, tiny, family):
    assert_pairings_agree(tiny(family), "f32", PAIRINGS)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_pairings_in_four_bits(assert_pairings_agree, tiny, family):
    # The NPU rounds the weights in larger groups, so it does not hold the reference's.
    pairings = [pairing for pairing in PAIRINGS if "npu-emulated" not in pairing]
    assert_pairings_agree(tiny(family), "sym_int4", pairings)


@pytest.mark.slow
def test_every_pairing_on_smollm2(assert_pairings_agree, smollm2):
    prose = (Path(__file__).parents[2] / "LICENSE").read_text()
    text = AutoTokenizer.from_pretrained(smollm2)(" ".join(prose.split())).input_ids
    assert_pairings_agree(smollm2, "f32", PAIRINGS, text[:TEXT_TOKENS])


def test_the_list_says_what_each_device_is(nybble, environment, listed):
    assert list(listed) == ["cpu", "gpu", "npu", "openvino-cpu", "npu-emulated", "reference"]
    for name, device in listed.items():
        assert device["for_testing"] == (name not in ("cpu", "gpu", "npu"))
        assert device["usable"] == (device["problem"] is None)
        assert device["usable"] or name in ("gpu", "npu")
    lines = nybble("devices", env=environment).stdout.splitlines()
    assert "for testing" in lines[4]
    assert "computed on the CPU" in lines[4]


@pytest.mark.parametrize("option", ["--device", "--prefill-device", "--decode-device"])
@pytest.mark.parametrize("name", ["gpu", "npu"])
def test_an_absent_device_is_refused_before_the_model_is_sought(
    nybble, environment, listed, option, name
):
    if listed[name]["usable"]:
        pytest.skip(f"this machine has a {name}")
    result = nybble("run", "./absent", "-p", "Hi", option, name, status=1, env=environment)
    assert f"the device {name} cannot be used: {listed[name]['problem']}" in result.stderr
    assert result.stdout == ""


def test_without_openvino_only_its_devices_are_refused(nybble, tiny, tmp_path):
    run = ["run", tiny("llama"), "--prompt-ids", "1,2", "-n", 2]
    missing = {"NYBBLE_OPENVINO": tmp_path, "XDG_CACHE_HOME": tmp_path}
    assert "make openvino" in nybble(*run, "--device", "npu", status=1, env=missing).stderr
    assert nybble.json(*run, "--json", env=missing)["devices"]["decode"] == "cpu"


def test_auto_loads_no_openvino_and_takes_no_stand_in(nybble, environment, tiny):
    run = ["run", tiny("llama"), "--prompt-ids", "1,2", "-n", 2, "--json"]
    traced = {**environment, "LD_DEBUG": "files"}
    result = nybble(*run, "--prefer", "energy", env=traced)
    assert "libopenvino" not in result.stderr
    assert "libopenvino" in nybble("devices", env=traced).stderr
    devices = json.loads(result.stdout)["devices"]
    assert devices["prefill"] == devices["decode"] == "cpu"
    assert devices["reason"]


def test_a_run_says_where_it_ran(nybble, environment, tiny):
    result = nybble(
        *("run", tiny("llama"), "--prompt-ids", "1,2,3", "-n", 3, "--ignore-eos", "--json"),
        *("--low-bit", "f32", "--prefill-device", "npu-emulated"),
        env=environment,
    )
    answer = json.loads(result.stdout)
    assert (answer["devices"]["prefill"], answer["devices"]["decode"]) == ("npu-emulated", "cpu")
    assert answer["timings"]["handover_seconds"] > 0
    assert "stand-ins compute on the CPU" in result.stderr
    assert "prefilled on npu-emulated, decoded on cpu, hand-over" in result.stderr


def test_a_split_plans_for_two_caches_and_more_weights(nybble, environment, tiny):
    def memory(*options):
        return nybble.json("info", tiny("llama"), "--json", *options, env=environment)["memory"]

    cpu, other = memory("--device", "cpu"), memory("--device", "openvino-cpu")
    split = memory("--prefill-device", "openvino-cpu", "--decode-device", "cpu")
    assert split["cache_bytes"] == cpu["cache_bytes"] + other["cache_bytes"]
    assert split["weight_bytes"] >= 2 * cpu["weight_bytes"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--device", "npu", "--kv-cache", "f32"], "kv-cache type f32"),
        (["--device", "gpu", "--low-bit", "f32"], "low-bit type f32"),
        (["--prefill-device", "reference", "--kv-cache", "f32"], "travels as f16"),
        (["--device", "cpu", "--prefer", "energy"], "prefer energy"),
        (["--prefer", "silence"], "speed or energy"),
    ],
)
def test_what_a_device_cannot_honour_is_refused(nybble, options, words):
    assert words in nybble("run", "./absent", "-p", "Hi", *options, status=1).stderr


def test_a_check_records_what_auto_needs(nybble, environment, listed, tiny):
    check = nybble.json("devices", "--check", tiny("llama"), "--json", env=environment)
    assert [device["name"] for device in check["devices"]] == ["cpu", "gpu", "npu"]
    for device in check["devices"]:
        assert device["present"] == listed[device["name"]]["usable"]
        assert device["present"] == (device["decode_tokens_per_second"] is not None)
    assert listed[check["auto"]["prefill"]]["usable"]
    assert Path(check["record"]).is_relative_to(environment["XDG_CACHE_HOME"])
    assert json.loads(Path(check["record"]).read_text())["cpu"]["decode_seconds"] > 0


def test_a_check_of_a_stand_in_records_nothing(nybble, environment, tiny):
    options = ["--device", "npu-emulated", "--low-bit", "f32", "--kv-cache", "f16", "--json"]
    check = nybble.json("devices", "--check", tiny("llama"), *options, env=environment)
    assert check["auto"] is check["record"] is None
    emulated = check["devices"][1]
    assert emulated["name"] == "npu-emulated"
    assert 0 < emulated["logit_distance"] < TOLERANCE["f32"]
    assert emulated["handover_seconds_per_token"] > 0


def test_options_of_a_check_need_one(nybble):
    assert "--check" in nybble("devices", "--low-bit", "fp16", status=2).stderr
