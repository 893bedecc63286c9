"""A model whose mapped file is written to says so, and one whose file is replaced goes on."""

import json
import shutil
import sys

import numpy as np
import nybble
import pytest
from core_support import IDS, run_script, tiny_folder
from safetensors.numpy import save_file

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows protects mapped files")
OVERWRITTEN = "safetensors was overwritten"


@pytest.fixture
def source(tmp_path):
    return tiny_folder(tmp_path / "source")


@pytest.fixture
def saved(source, tmp_path):
    nybble.convert(source, tmp_path / "saved", low_bit="sym_int8", threads=1)
    return tmp_path / "saved"


def with_other_weights(file):
    """The file's bytes, at the same length."""
    data = file.read_bytes()
    return data[:-20000] + bytes(20000)


def tokens(model):
    return model.generate(IDS, max_tokens=8, ignore_eos=True, reuse_prefix=False).token_ids


def test_new_weights_in_place_are_refused(saved):
    model = nybble.load(saved, threads=1)
    tokens(model)
    file = saved / "nybble.safetensors"
    file.write_bytes(with_other_weights(file))
    for use in (tokens, lambda model: model.logits(IDS)):
        with pytest.raises(nybble.FileError, match=OVERWRITTEN):
            use(model)


def test_an_embedding_on_disk_is_watched_and_copied_weights_need_no_file(source):
    copied = nybble.load(source, threads=1)
    on_disk = nybble.load(source, threads=1, disk_embedding=True)
    expected = tokens(copied)
    file = source / "model.safetensors"
    file.write_bytes(with_other_weights(file))
    assert tokens(copied) == expected
    with pytest.raises(nybble.FileError, match=OVERWRITTEN):
        tokens(on_disk)


@pytest.mark.parametrize("node", ["drm/renderD128", "accel/accel0"], ids=["gpu", "npu"])
def test_copied_weights_need_no_file_beside_an_intel_device(source, tmp_path, monkeypatch, node):
    vendor = tmp_path / "sys/class" / node / "device/vendor"
    vendor.parent.mkdir(parents=True)
    vendor.write_text("0x8086\n")
    monkeypatch.setenv("NYBBLE_SYSFS", str(tmp_path / "sys"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model = nybble.load(source, threads=1)
    expected = tokens(model)
    file = source / "model.safetensors"
    file.write_bytes(with_other_weights(file))
    assert tokens(model) == expected


def test_a_file_that_is_replaced_or_deleted_stays_in_use(saved, tmp_path):
    model = nybble.load(saved, threads=1)
    expected = tokens(model)
    file = saved / "nybble.safetensors"
    (tmp_path / "new").write_bytes(with_other_weights(file))
    file.chmod(0o600)
    (tmp_path / "new").replace(file)
    assert tokens(model) == expected
    shutil.rmtree(saved)
    assert tokens(model) == expected


def test_a_file_cut_short_under_running_requests_ends_only_them(saved):
    script = """
        import os, sys, time, nybble
        file = sys.argv[1] + "/nybble.safetensors"
        whole = open(file, "rb").read()
        for _ in range(10):
            model = nybble.load(sys.argv[1], threads=2, context=4096)
            stream = model.stream([1, 2], ignore_eos=True, lookahead=0)
            time.sleep(0.005)
            os.truncate(file, 0)
            try:
                stream.reply()
                model.generate([1, 2])
            except nybble.FileError as error:
                print(error)
            open(file, "wb").write(whole)
    """
    assert run_script(script, saved).stdout.count(OVERWRITTEN) == 10


def test_a_file_cut_short_during_a_load_fails_it(source):
    script = """
        import os, sys, nybble
        cut = lambda progress: os.truncate(sys.argv[1] + "/model.safetensors", 0)
        try:
            nybble.load(sys.argv[1], threads=2, on_progress=cut)
        except nybble.FileError as error:
            print(error)
    """
    assert OVERWRITTEN in run_script(script, source).stdout


def test_a_bus_error_in_another_file_still_ends_the_process(saved, tmp_path):
    script = """
        import mmap, os, signal, sys, nybble
        if os.fork() == 0:
            model = nybble.load(sys.argv[1], threads=1)
            with open(sys.argv[2], "rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            os.truncate(sys.argv[2], 0)
            os._exit(mapped[0])
        print(os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGBUS)
    """
    (tmp_path / "other").write_bytes(bytes(10))
    assert run_script(script, saved, tmp_path / "other").stdout == "True\n"


def test_nothing_is_saved_from_an_overwritten_file(saved, tmp_path):
    model = nybble.load(saved, threads=1)
    file = saved / "nybble.safetensors"
    file.write_bytes(with_other_weights(file))
    with pytest.raises(nybble.FileError, match=OVERWRITTEN):
        model.save(tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_nothing_is_converted_from_one(source, tmp_path):
    file = source / "model.safetensors"
    other = with_other_weights(file)

    def overwrite(_):
        with file.open("r+b") as opened:
            opened.write(other)

    with pytest.raises(nybble.FileError, match=OVERWRITTEN):
        nybble.convert(source, tmp_path / "saved", threads=1, on_progress=overwrite)
    assert not (tmp_path / "saved").exists()


def test_an_adapter_on_a_mapped_model_needs_no_file(saved, tmp_path):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["q_proj"]}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    random = np.random.default_rng(1)
    factors = {
        f"base_model.model.model.layers.{layer}.self_attn.q_proj.lora_{name}.weight": (
            random.normal(size=shape).astype(np.float32)
        )
        for layer in range(2)
        for name, shape in (("A", (4, 64)), ("B", (64, 4)))
    }
    file = adapter / "adapter_model.safetensors"
    save_file(factors, file)
    model = nybble.load(saved, lora=adapter, threads=1)
    expected = tokens(model)
    assert expected != tokens(nybble.load(saved, threads=1))
    file.write_bytes(b"")
    assert tokens(model) == expected
