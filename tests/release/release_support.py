"""Unpacks what `make dist` packs, and runs Windows programs under Wine."""

import shlex
import subprocess
from pathlib import Path

from program import ROOT, Program

ODD = "模型 é folder"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = ["--raw", "--temperature", "0", "-n", "2", "-p", "The capital of France is"]


def windows_part(name):
    """A folder that scripts/windows_libraries.sh fetches."""
    script = ROOT / "scripts/windows_libraries.sh"
    return Path(subprocess.check_output([script, name], text=True).strip(), name)


def under_wine(program, folder, alone):
    """`alone`: it finds no library but those that it came with."""
    launcher = folder / f"{program.stem}.sh"
    words = [*(["env", "WINEPATH="] if alone else []), ROOT / "scripts/wine.sh", program]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    launcher.chmod(0o755)
    return Program(launcher)


def on_windows(path):
    """As a Windows user would type it."""
    return "Z:" + str(path).replace("/", "\\")


def assert_has_licences(folder, libraries):
    """Each library is listed, under a component whose licence is there."""
    lines = (folder / "README.txt").read_text().lower().splitlines()
    assert len(libraries) > 5
    for library in libraries:
        line = next((line for line in lines if library.lower() in line), None)
        assert line, f"{library} is not listed"
        assert sum(file.stat().st_size for file in (folder / line.split()[0]).iterdir()) > 200
    assert (folder / "nlohmann-json3-dev/copyright").is_file()
