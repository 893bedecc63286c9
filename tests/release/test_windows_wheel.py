"""The wheel in dist/, installed in conda-forge's win-64 Python under Wine."""

import re
import shutil
import subprocess
import sys

import pytest
from program import ROOT, download
from release_support import (
    CAPITAL,
    ODD,
    SMOLLM2,
    assert_has_licences,
    on_windows,
    under_wine,
    windows_part,
)

SCRIPT = """
import sys, nybble
model = nybble.load(sys.argv[1], low_bit="sym_int8", device=sys.argv[2], context=256)
print(sys.platform, model.info.decode_device)
print(model.generate("The capital of France is", max_tokens=2, temperature=0))
try:
    nybble.load("./没有")
except nybble.NotFoundError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel") / ODD
    shutil.copytree(download(SMOLLM2), folder / "模型")
    (wheel,) = ROOT.glob("dist/*-win_amd64.whl")
    target = ["--platform", "win_amd64", "--python-version", "3.12", "--only-binary", ":all:"]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", *target]
    # Wine 8 lacks functions of the C library that numpy 2 calls.
    subprocess.run([*install, "--target", folder / "site", wheel, "numpy<2"], check=True)
    return folder


@pytest.fixture(scope="module")
def python(folder):
    program = under_wine(windows_part("python") / "python.exe", folder, alone=True)
    paths = ";".join(map(on_windows, [folder / "site", windows_part("openvino")]))
    env = {"PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8", "NYBBLE_OPENVINO": ""}
    return lambda *words, **options: program(*words, env=env, **options)


@pytest.mark.parametrize("device", ["cpu", "npu-emulated"])
def test_it_generates(python, folder, device):
    lines = python("-c", SCRIPT, on_windows(folder / "模型"), device).stdout.splitlines()
    assert lines[0] == f"win32 {device}"
    assert "Paris" in lines[1]
    assert "没有" in lines[2]


def test_its_command_runs_and_gives_its_status(python, folder):
    model = on_windows(folder / "模型")
    assert "Paris" in python("-m", "nybble", "run", model, "--low-bit", "sym_int8", *CAPITAL).stdout
    assert "is not a command" in python("-m", "nybble", "jump", status=2).stderr


def test_it_carries_its_licences(folder):
    names = [re.sub(r"-\w{32}", "", file.name) for file in folder.glob("site/nybble.libs/*.dll")]
    (licences,) = folder.glob("site/nybble-*.dist-info/licenses/third-party")
    assert_has_licences(licences, names)
