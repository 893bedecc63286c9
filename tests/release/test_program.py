"""The program in NYBBLE_RELEASE: a nybble.exe, or an archive for either system."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from mock_hub import MockHub
from program import ROOT, Program, download
from release_support import (
    CAPITAL,
    ODD,
    SMOLLM2,
    assert_has_licences,
    on_windows,
    under_wine,
    windows_part,
)
from served import serve

RELEASE = Path(os.environ.get("NYBBLE_RELEASE", ROOT / "build/windows/bin/nybble.exe")).resolve()
WINDOWS = RELEASE.suffix in (".exe", ".zip")
ARCHIVE = RELEASE.suffix != ".exe"
TINY = ROOT / "tests/api/saved-v2"
typed = on_windows if WINDOWS else str


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release") / ODD
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def program(folder):
    if not ARCHIVE:
        return RELEASE
    shutil.unpack_archive(RELEASE, folder)
    return next(folder.glob("nybble-*/bin")) / ("nybble.exe" if WINDOWS else "nybble")


@pytest.fixture(scope="module")
def nybble(program, folder):
    return under_wine(program, folder, alone=ARCHIVE) if WINDOWS else Program(program)


@pytest.fixture(scope="module")
def source(folder):
    return shutil.copytree(download(SMOLLM2), folder / "原始 模型")


@pytest.fixture(scope="module")
def saved(nybble, source, folder):
    nybble("convert", typed(source), typed(folder / "小 模型"), "--low-bit", "sym_int8")
    return folder / "小 模型"


def test_it_tells_its_version(nybble):
    assert re.fullmatch(r"nybble \d+\.\d+\.\d+\n", nybble("--version").stdout)


@pytest.mark.parametrize("isa", ["", "portable"])
def test_a_tiny_model_answers_as_in_transformers(nybble, isa):
    expected = json.loads(TINY.with_suffix(".json").read_text())
    ids = ",".join(map(str, expected["prompt"]))
    options = ["--prompt-ids", ids, "-n", 1, "--temperature", 0, "--json"]
    reply = nybble.json("run", typed(TINY), *options, env={"NYBBLE_ISA": isa})
    logits = expected["last_logits"]
    assert reply["token_ids"] == [logits.index(max(logits))]


def test_it_runs_and_converts_smollm2(nybble, source, saved, folder):
    assert "Paris" in nybble("run", typed(source), "--low-bit", "sym_int8", *CAPITAL).stdout
    assert "Paris" in nybble("run", typed(saved), *CAPITAL).stdout
    assert not [*folder.glob(".nybble-*"), *folder.glob("*.previous-*")]


def test_arguments_and_pipes_keep_their_text(nybble, saved):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(saved / "tokenizer.json"))
    text = 'a "b"\r\n\x1a 你好 😀 %PATH% \\'
    assert nybble.json("tokenize", typed(saved), input=text)["ids"] == tokenizer.encode(text).ids
    for prompt in (text, "*"):
        reply = nybble.json("run", typed(saved), "--raw", "-n", 1, "--json", "-p", prompt)
        # A prompt, unlike the input of `tokenize`, gets Unix line endings.
        assert reply["prompt_token_ids"] == tokenizer.encode(prompt.replace("\r\n", "\n")).ids


def test_an_error_names_the_path(nybble, folder):
    assert "没有" in nybble("run", typed(folder / "没有"), "-p", "Hi", status=1).stderr


def test_it_serves_and_stops_on_ctrl_c(nybble, saved):
    body = {"prompt": CAPITAL[-1], "max_tokens": 2, "temperature": 0}
    with serve(nybble, typed(saved), stop=signal.SIGINT) as server:
        request = urllib.request.Request(
            f"{server.url}/v1/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            reply = json.load(response)
    assert reply["model"] == "小 模型"
    assert "Paris" in reply["choices"][0]["text"]


def test_it_downloads_into_a_cache_that_huggingface_hub_reads(nybble, folder):
    from huggingface_hub import hf_hub_download

    files = {name: (TINY / name).read_bytes() for name in ("config.json", "nybble.safetensors")}
    hub = MockHub(files)
    env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_CACHE": typed(folder / "缓存"), "HF_HUB_OFFLINE": ""}
    command = ["run", "owner/name", "--prompt-ids", "3,1", "-n", 1, "--json"]
    try:
        first = nybble.json(*command, "--temperature", 0, env=env)
        hub.requests.clear()
        assert nybble.json(*command, "--temperature", 0, env=env)["token_ids"] == first["token_ids"]
        assert hub.downloaded() == set()
    finally:
        hub.close()
    for name, content in files.items():
        path = hf_hub_download("owner/name", name, cache_dir=folder / "缓存", local_files_only=True)
        assert Path(path).read_bytes() == content


@pytest.mark.slow
@pytest.mark.skipif(not WINDOWS, reason="the other folders of tests cover Linux")
@pytest.mark.parametrize("device", ["openvino-cpu", "npu-emulated"])
def test_openvinos_windows_wheel_runs_the_model(nybble, saved, device):
    env = {"NYBBLE_OPENVINO": typed(windows_part("openvino"))}
    options = ["--device", device, "--context", 256, "--json"]
    reply = nybble.json("run", typed(saved), *options, *CAPITAL, env=env)
    assert "Paris" in reply["text"]
    assert reply["devices"]["decode"] == device


@pytest.mark.skipif(not ARCHIVE, reason="not an archive")
def test_the_archive_carries_its_libraries_licences_and_completions(program):
    tree = program.parents[1]
    pattern = "bin/*.dll" if WINDOWS else "lib/nybble/*"
    libraries = [file.name for file in tree.glob(pattern) if "nybble" not in file.name]
    assert_has_licences(tree / "share/doc/nybble/third-party", libraries)
    assert "--low-bit" in (tree / "share/bash-completion/completions/nybble").read_text()
    assert "--low-bit" in (tree / "share/nybble/completions.ps1").read_text()
    for file in [] if WINDOWS else [program, tree / "lib/libnybble.so"]:
        found = re.findall(r"(\S+)\.so\S* => (.*) \(", subprocess.getoutput(f"ldd '{file}'"))
        outside = {name for name, path in found if not path.startswith(str(tree))}
        assert len(found) > len(outside)
        assert outside <= {"libc", "libm", "libresolv", "libgcc_s", "libstdc++"}
