"""What `auto` does on a PC with an Intel GPU or NPU, and what an accelerator may not hide."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_families import GEMMA3, GPT2, LLAMA, save_random_model

LONG = {"max_position_embeddings": 32768, "hidden_size": 128, "intermediate_size": 256}
NODES = {"gpu": "class/drm/renderD128", "npu": "class/accel/accel0"}


def put(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


def save(folder, config):
    with torch.no_grad():
        return save_random_model(folder / "model", config)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(tmp_path_factory.mktemp("llama"), {**LLAMA, **LONG})


@pytest.fixture
def pc_with(tmp_path):
    """The environment of a PC whose kernel shows these Intel devices."""

    def environment(*devices):
        sysfs = tmp_path / "-".join(["sys", *devices])
        for device in devices:
            put(sysfs / NODES[device] / "device/vendor", "0x8086")
        wheel = Path(find_spec("openvino").origin).parent
        return {
            "NYBBLE_SYSFS": sysfs,
            "NYBBLE_OPENVINO": os.environ.get("NYBBLE_OPENVINO", wheel),
            "XDG_CACHE_HOME": tmp_path / "cache",
        }

    return environment


@pytest.fixture
def choice(nybble, llama, pc_with):
    """What `auto` says once the NPU has been timed at 10 times the CPU's speed, the GPU at 2."""

    def choose(low_bit, *devices):
        options = [llama, "--low-bit", low_bit, "--threads", 1, "--json"]
        path = Path(nybble.json("devices", "--check", *options, env=pc_with())["record"])
        record = json.loads(path.read_text())
        for device in record["devices"]:
            times = {"gpu": 2, "npu": 10}[device["device"]]
            device["speed"] = {name: value / times for name, value in record["cpu"].items()}
        path.write_text(json.dumps(record))
        return nybble.json("info", *options, env=pc_with(*devices))["devices"]

    return choose


@pytest.mark.parametrize("low_bit", ["auto", "sym_int4", "sym_int8"])
def test_auto_gives_no_phase_to_an_npu_that_rounds_again(choice, low_bit):
    for devices, expected in [(["npu"], "cpu"), (["gpu", "npu"], "gpu")]:
        chosen = choice(low_bit, *devices)
        assert chosen["prefill"] == chosen["decode"] == expected
        assert "npu is left out (it would round the weights in its own way" in chosen["reason"]


def test_auto_takes_an_npu_with_the_cpus_weights_and_says_how_far(choice):
    chosen = choice("sym_int4_g128", "gpu", "npu")
    assert chosen["prefill"] == chosen["decode"] == "npu"
    assert "past its first 8192 tokens, a sequence runs on the CPU" in chosen["reason"]


def test_auto_keeps_float_weights_off_f16_devices(choice):
    chosen = choice("bf16", "gpu", "npu")
    assert chosen["prefill"] == chosen["decode"] == "cpu"
    assert "gpu is left out (it computes in f16" in chosen["reason"]


def test_an_untimed_gpu_does_not_hide_why_the_npu_is_out(nybble, llama, pc_with):
    reason = nybble.json("info", llama, "--json", env=pc_with("gpu", "npu"))["devices"]["reason"]
    assert "has not been timed on the gpu yet" in reason
    assert "npu is left out" in reason


def test_a_named_npu_warns_a_program_that_has_no_listener(driver, pc_with, tmp_path):
    folder = save(tmp_path, {**LLAMA, "max_position_embeddings": 1024})
    text = " ".join(str(index % 101) for index in range(900))
    pairings = driver("pairings_driver")
    result = pairings(folder, "sym_int4", "npu-emulated", "cpu", input=text, env=pc_with())
    assert "coarser than the CPU's" in result.stderr


def test_the_cpu_keeps_its_context_and_its_window_pool(nybble, pc_with, tmp_path):
    folder = save(tmp_path, {**GEMMA3, **LONG})
    alone = nybble.json("info", folder, "--json", env=pc_with())
    beside = nybble.json("info", folder, "--json", env=pc_with("gpu", "npu"))
    assert "gpu" in beside["devices"]["reason"]
    assert beside["context"] == alone["context"] == 32768
    assert beside["memory"]["cache_bytes"] == alone["memory"]["cache_bytes"]

    ids = ",".join(str(index % 101) for index in range(300))
    run = ["run", folder, "--prompt-ids", ids, "-n", 4, "--compress-cache", 64, "--json"]
    replies = [nybble.json(*run, env=env) for env in (pc_with(), pc_with("gpu"))]
    assert replies[0]["token_ids"] == replies[1]["token_ids"]


@pytest.mark.parametrize("device", ["cpu", "openvino-cpu", "npu-emulated"])
def test_an_overflow_fails_the_request_by_name(nybble, pc_with, tmp_path, device):
    folder = save(tmp_path, GPT2)
    tensors = load_file(folder / "model.safetensors")
    tensors["transformer.wpe.weight"][30] = 3e38  # past the positions that a load checks
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    run = ["run", folder, "-n", 1, "--low-bit", "f32", "--kv-cache", "f16", "--device", device]
    run += ["--context", 64, "--threads", 1, "--prompt-ids"]
    nybble(*run, ",".join(["7"] * 30), env=pc_with())
    message = nybble(*run, ",".join(["7"] * 40), status=1, env=pc_with()).stderr
    assert "layer 0 computed values that are not finite" in message
    assert device == "cpu" or f"not finite on {device}" in message


def test_bench_reports_the_gpu_that_was_active(nybble, llama, tmp_path):
    first, second = (tmp_path / f"class/drm/card{card}/gt/gt0" for card in (0, 1))
    put(first / "rps_act_freq_mhz", 0)
    put(second / "rps_act_freq_mhz", 2400)
    put(second / "rc6_residency_ms", 5)  # idle time that stands still
    options = ["--prompt-tokens", 8, "--output-tokens", 1, "--trials", 1, "--no-limits", "--json"]
    (record,) = nybble.json("bench", llama, *options, env={"NYBBLE_SYSFS": tmp_path})
    phase = record["trials"][0]["prefill"]
    assert (phase["gpu_active_fraction"], phase["gpu_freq_mhz_max"]) == (1, 2400)
