"""The installed library, used from outside the checkout on a real model."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
QUESTION = "What is the capital of France?"


def run(*command, status=0, **environment):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(bin_dir, tmp_path_factory):
    """Installed in one place and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", bin_dir.parent, "--prefix", folder / "a", "--component", "library")
    return (folder / "a").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libnybble.so"))


@pytest.fixture(scope="module")
def expected(nybble, saved_smollm2):
    def greedy(*arguments):
        return nybble.json("run", saved_smollm2, "--temperature", 0, "--json", *arguments)

    return greedy


def build_with_cmake(language, prefix, folder):
    source = shutil.copytree(ROOT / "examples" / language, folder / "source")
    run("cmake", "-GNinja", "-S", source, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder / "build")
    return folder / "build"


def test_c_with_find_package(prefix, saved_smollm2, expected, tmp_path):
    built = build_with_cmake("c", prefix, tmp_path)
    reply = expected("-p", QUESTION, "-n", 64)
    assert "Paris" in reply["text"]
    assert run(built / "answer", saved_smollm2, QUESTION).stdout == reply["text"] + "\n"
    assert "absent" in run(built / "answer", tmp_path / "absent", "Hi", status=1).stderr

    stepped = run(built / "npu_names", saved_smollm2, *reply["prompt_token_ids"])
    assert list(map(int, stepped.stdout.split()))[:7] == reply["token_ids"][:7]


def test_strict_c99_with_pkg_config(library, smollm2, tmp_path):
    flags = run(
        "pkg-config", "--cflags", "--libs", "nybble", PKG_CONFIG_PATH=f"{library.parent}/pkgconfig"
    ).stdout
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
    for name in ("answer", "npu_names"):
        source = shutil.copy(ROOT / f"examples/c/{name}.c", tmp_path)
        run("cc", *strict, source, "-o", tmp_path / name, *shlex.split(flags))
    answer = run(tmp_path / "answer", smollm2, QUESTION, LD_LIBRARY_PATH=str(library.parent))
    assert "Paris" in answer.stdout


def test_cpp_with_find_package(prefix, saved_smollm2, expected, tmp_path):
    steps = build_with_cmake("cpp", prefix, tmp_path) / "steps"
    text = "The capital of France is"
    line = expected("--raw", "-p", text, "-n", 8)["text"] + "\n"
    assert run(steps, saved_smollm2, text).stdout == 2 * line
    assert "absent" in run(steps, tmp_path / "absent", text, status=1).stderr


def test_exports_are_the_public_api(prefix, library, nybble):
    listing = run("nm", "-DC", "--defined-only", "--without-symbol-versions", library).stdout
    exported = {line.split(" ", 2)[2] for line in listing.splitlines() if " A " not in line}
    headers = prefix / "include/nybble"
    declared = set(re.findall(r"^\w.* (nybble_\w+)\(", (headers / "nybble.h").read_text(), re.M))
    assert {name for name in exported if name.startswith("nybble_")} == declared

    public = "".join(path.read_text() for path in headers.iterdir())
    for name in exported - declared:
        path = re.match(r"(?:\w+ (?:name )?for )?nybble::([\w:~]+)", name)
        assert path, name
        assert "::State" not in path[1], name
        assert all(part.lstrip("~") in public for part in path[1].split("::")), name
    for name in ("nybble::devices(", "nybble::measure_perplexity(", "nybble::Stream::~Stream("):
        assert name in listing

    assert "[libnybble.so.0]" in run("readelf", "-d", library).stdout
    version = ctypes.CDLL(library).nybble_version
    version.restype = ctypes.c_char_p
    assert version().decode() in nybble("--version").stdout.split()


def test_fifty_loads_leave_memory_flat(library, saved_smollm2, tmp_path):
    program = tmp_path / "reload"
    source = ROOT / "tests/c_api/reload.c"
    run("cc", source, "-o", program, f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}")
    resident_kib = list(map(int, run(program, saved_smollm2).stdout.split()))
    assert len(resident_kib) == 50
    assert min(resident_kib[-10:]) < max(resident_kib[:10]) + 4096, resident_kib
