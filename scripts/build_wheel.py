#!/usr/bin/env python3
"""Builds a wheel with the shared libraries that it needs, and their licences, inside."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import licences
from licences import ROOT

WINDOWS_SETTINGS = [
    f"cmake.toolchain-file={ROOT}/cmake/windows/toolchain.cmake",
    "build-dir=build/windows-wheel",
    "wheel.tags=cp312-abi3-win_amd64",
]


def run_module(*arguments: str | Path) -> None:
    # auditwheel looks for patchelf on the path, and the environment need not be activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    status = subprocess.call([sys.executable, "-m", *arguments], env={**os.environ, "PATH": path})
    if status != 0:
        sys.exit(f"{arguments[0]} failed with status {status}")


def add_licences(tree: Path, windows: bool) -> None:
    if not shutil.which("dpkg-query"):
        print(
            "The licences come from Debian's packages; do not pass on this wheel, which has none."
        )
        return
    # Both tools put a hash in each library's name, so that no other package's copy is taken for it.
    names = [re.sub(r"-[0-9a-f]{8,}\.", ".", file.name) for file in tree.glob("nybble.libs/*")]
    components = licences.for_windows(names) if windows else licences.for_linux(names)
    (about,) = tree.glob("*.dist-info")
    licences.write(components + licences.for_bindings(), about / "licenses/third-party")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "dist")
    parser.add_argument(
        "--windows", action="store_true", help="for Python 3.12 and later there, not for this one"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    settings = [f"--config-settings={text}" for text in WINDOWS_SETTINGS if arguments.windows]
    with tempfile.TemporaryDirectory() as work:
        plain, repaired, unpacked = (Path(work, name) for name in ("plain", "repaired", "unpacked"))
        run_module(
            "pip", "wheel", "--no-build-isolation", "--no-deps", *settings, "-w", plain, ROOT
        )
        repair: list[str | Path] = ["repair", "-w", repaired, *plain.glob("*.whl")]
        if arguments.windows:
            libraries = licences.windows_libraries() / "libraries/Library/bin"
            run_module("delvewheel", *repair, "--analyze-existing-exes", "--add-path", libraries)
        else:
            run_module("auditwheel", *repair)
        run_module("wheel", "unpack", "-d", unpacked, *repaired.glob("*.whl"))
        (tree,) = unpacked.iterdir()
        add_licences(tree, arguments.windows)
        run_module("wheel", "pack", "-d", arguments.folder, tree)


if __name__ == "__main__":
    main()
