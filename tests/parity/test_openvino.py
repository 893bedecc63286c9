"""The OpenVINO back end against the wheel: its headers, its compile cache and its memory.

The wheel's Python module is never imported, since that starts its telemetry.
"""

import contextlib
import ctypes
import importlib.util
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WHEEL = Path(importlib.util.find_spec("openvino").origin).parent
STAND_INS = ["openvino-cpu", "npu-emulated"]
PLACES = ["NYBBLE_OPENVINO", "VIRTUAL_ENV", "CONDA_PREFIX", "INTEL_OPENVINO_DIR"]
IN_MODIFY, IN_OPEN = 0x2, 0x20


@pytest.fixture
def drive(driver):
    """The driver's lines, as {first word: [the rest of each]}."""

    def run(target, cache="", encoding="sym_int4", width=64, seed=1):
        env = {"NYBBLE_OPENVINO": WHEEL}
        output = driver("openvino_driver")(target, cache, encoding, width, seed, env=env).stdout
        lines = {}
        for line in output.splitlines():
            word, rest = line.split(" ", 1)
            lines.setdefault(word, []).append(rest)
        return lines

    return run


@contextlib.contextmanager
def watching(files):
    """Gives {file: [the kernel's event masks]}, filled when the block ends."""
    libc = ctypes.CDLL(None)
    queue = libc.inotify_init1(os.O_NONBLOCK)
    every_event = 0xFFF
    watches = {libc.inotify_add_watch(queue, bytes(file), every_event): file for file in files}
    events = {file: [] for file in files}
    yield events
    for watch, mask, _, _ in struct.iter_unpack("iIII", os.read(queue, 1 << 20)):
        events[watches[watch]].append(mask)
    os.close(queue)


def blobs(cache):
    found = sorted(cache.rglob("*.blob"))
    assert found
    return found


def test_our_declarations_are_those_of_the_headers(tmp_path):
    source = tmp_path / "check.cpp"
    source.write_text("""
        #include <type_traits>
        #include "backends/openvino/c_api.h"
        #include "openvino/c/openvino.h"
        #include "openvino/c/ov_remote_context.h"
        namespace c = nybble::openvino::c;
        using Core = ov_core_t;
        using Model = ov_model_t;
        using CompiledModel = ov_compiled_model_t;
        using Request = ov_infer_request_t;
        using Tensor = ov_tensor_t;
        using Context = ov_remote_context_t;
        using Status = ov_status_e;
        using Element = ov_element_type_e;
        using Shape = ov_shape_t;
        using Version = ov_version_t;
        using Devices = ov_available_devices_t;
        #define FUNCTION(name, type) static_assert(std::is_same_v<decltype(ov_##name), type>);
        NYBBLE_OPENVINO_FUNCTIONS(FUNCTION)
        #define FIELD(T, ours, theirs) static_assert(sizeof(c::T) == sizeof(T) \\
            && offsetof(c::T, ours) == offsetof(T, theirs) \\
            && std::is_same_v<decltype(c::T::ours), decltype(T::theirs)>);
        FIELD(Shape, rank, rank) FIELD(Shape, dimensions, dims)
        FIELD(Version, build, buildNumber) FIELD(Version, description, description)
        FIELD(Devices, names, devices) FIELD(Devices, count, size)
        #define VALUE(T, ours, theirs) \\
            static_assert(sizeof(c::T) == sizeof(T) && int(c::T::ours) == int(theirs));
        VALUE(Status, ok, OK) VALUE(Element, f16, F16) VALUE(Element, f32, F32)
        VALUE(Element, u8, U8)
    """)
    includes = [f"-I{ROOT / 'src'}", f"-I{WHEEL / 'include'}"]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, source], check=True)


@pytest.mark.parametrize("target", STAND_INS)
def test_a_second_process_loads_without_compiling(drive, tmp_path, target):
    cache = tmp_path / "cache é"
    first = drive(target, cache)
    assert first["from_cache"] == first["expected_cached"] == ["false"]
    assert first["progress"]
    files = blobs(cache)

    # OpenVINO writes a file whenever it compiles. The kernel must see each opened twice, for our
    # checksum and for OpenVINO's import, and none written.
    with watching(files) as events:
        second = drive(target, cache)
    for masks in events.values():
        assert masks.count(IN_OPEN) >= 2
        assert IN_MODIFY not in masks
    assert blobs(cache) == files
    assert second["from_cache"] == second["expected_cached"] == ["true"]
    assert "progress" not in second
    assert second["logits"] == first["logits"]

    other_weights = drive(target, cache, seed=2)
    assert other_weights["logits"] == drive(target, seed=2)["logits"] != first["logits"]


@pytest.mark.parametrize("target", STAND_INS)
def test_a_damaged_or_unfinished_entry_is_compiled_again(drive, tmp_path, target):
    expected = drive(target, tmp_path)["logits"]

    def flip_a_bit(blob):
        content = bytearray(blob.read_bytes())
        content[len(content) // 3] ^= 0x40
        blob.unlink()
        blob.write_bytes(content)

    def kill_while_writing(blob):
        content = blob.read_bytes()
        blob.unlink()
        blob.write_bytes(content[: len(content) // 2])
        (blob.parent / "checksums.txt").unlink(missing_ok=True)

    for damage in (flip_a_bit, kill_while_writing):
        for blob in blobs(tmp_path):
            damage(blob)
        again = drive(target, tmp_path)
        assert (again["from_cache"], again["logits"]) == (["false"], expected)
    assert drive(target, tmp_path)["from_cache"] == ["true"]


def test_a_cache_that_cannot_be_written_is_a_warning(drive, tmp_path):
    (tmp_path / "file").touch()
    result = drive("openvino-cpu", tmp_path / "file/cache")
    [warning] = result["warning"]
    assert "will not be kept" in warning
    assert str(tmp_path / "file") in warning
    assert result["logits"] == drive("openvino-cpu")["logits"]


def test_int4_weights_stay_compressed(drive, tmp_path):
    width = 2048
    weights = 8 * width * width
    bits = {}
    for encoding in ("sym_int4", "fp16"):
        result = drive("openvino-cpu", tmp_path / encoding, encoding, width)
        grown = int(result["grown"][0])
        assert grown < int(result["planned"][0])
        exported = sum(blob.stat().st_size for blob in blobs(tmp_path / encoding))
        bits[encoding] = (8 * exported / weights, 8 * grown / weights)
    # The plug-in widens the scales to f32, which makes 5 bits, and keeps our constants as well.
    assert bits["sym_int4"][0] < 5.1
    assert bits["sym_int4"][1] < 14
    assert min(bits["fp16"]) >= 16


def test_where_openvino_is_looked_for(driver, tmp_path):
    def start(status, **places):
        env = {**dict.fromkeys(PLACES, ""), "XDG_CACHE_HOME": tmp_path, **places}
        return driver("openvino_driver")("openvino-cpu", "", "f32", 8, 1, env=env, status=status)

    assert (
        f"NYBBLE_OPENVINO is {tmp_path}, which holds" in start(1, NYBBLE_OPENVINO=tmp_path).stderr
    )
    broken = tmp_path / "archive/runtime/lib/intel64/libopenvino_c.so"
    broken.parent.mkdir(parents=True)
    broken.write_text("not a library")
    archive = {"INTEL_OPENVINO_DIR": tmp_path / "archive"}
    assert re.search("archive.* cannot be used.*make openvino", start(1, **archive).stderr)
    start(0, VIRTUAL_ENV=sys.prefix, **archive)

    bare = start(None)
    assert bare.returncode == 0 or re.search("not installed.*make openvino", bare.stderr)
    (tmp_path / "nybble/openvino-runtime").mkdir(parents=True)
    (tmp_path / "nybble/openvino-runtime/openvino").symlink_to(WHEEL)
    start(0, **archive)
