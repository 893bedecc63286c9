#!/usr/bin/env python3
"""Packs a finished build, with the libraries that it needs, as an archive that runs anywhere."""

import argparse
import platform
import re
import shutil
import sysconfig
import tempfile
from pathlib import Path

import licences
from licences import ROOT, output_of

# Every Linux has these, and a GPU's driver needs the system's own.
LINUX_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")
# Every Windows 10 has these, though conda-forge has copies.
WINDOWS_SYSTEM = re.compile(r"api-ms-.*|ucrtbase\.dll")
# OpenVINO's wheel needs Microsoft's C++ library and does not bring it.
FOR_OPENVINO = ["msvcp140.dll", "vcruntime140_1.dll"]


def bundle_for_linux(tree: Path) -> list[licences.Component]:
    folder = tree / "lib/nybble"
    folder.mkdir()
    ours = [tree / "bin/nybble", (tree / "lib/libnybble.so").resolve()]
    needed = {
        name: Path(path).resolve()
        for file in ours
        for name, path in re.findall(r"(\S+) => (/.*) \(", output_of("ldd", file))
        if not LINUX_SYSTEM.match(name)
    }
    copies = [Path(shutil.copyfile(path, folder / name)) for name, path in needed.items()]
    patchelf = Path(sysconfig.get_path("scripts"), "patchelf")
    for file in [*ours, *copies]:
        to_top = "../" * (len(file.relative_to(tree).parts) - 1)
        output_of(patchelf, "--set-rpath", f"$ORIGIN/{to_top}lib/nybble", file)
    return licences.for_linux(path.name for path in needed.values())


def bundle_for_windows(tree: Path) -> list[licences.Component]:
    folder = licences.windows_libraries() / "libraries/Library/bin"
    available = {path.name.lower(): path for path in folder.glob("*.dll")}
    bundled: set[str] = set()

    def add_imports_of(file: Path) -> None:
        listing = output_of("x86_64-w64-mingw32-objdump", "-p", file)
        for name in re.findall(r"DLL Name: (\S+)", listing):
            add(name.lower())

    def add(name: str) -> None:
        if name in available and name not in bundled and not WINDOWS_SYSTEM.match(name):
            bundled.add(name)
            add_imports_of(Path(shutil.copy(available[name], tree / "bin")))

    for file in list((tree / "bin").iterdir()):
        add_imports_of(file)
    for name in FOR_OPENVINO:
        add(name)
    return licences.for_windows(bundled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="such as build/release or build/windows")
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "dist")
    arguments = parser.parse_args()
    windows = (arguments.build / "bin/nybble.exe").exists()
    cache = (arguments.build / "CMakeCache.txt").read_text("utf-8")
    (version,) = re.findall(r"^CMAKE_PROJECT_VERSION:\w+=(.*)", cache, re.MULTILINE)
    name = f"nybble-{version}-{'windows-x86_64' if windows else f'linux-{platform.machine()}'}"

    with tempfile.TemporaryDirectory() as work:
        tree = Path(work).resolve() / name
        output_of("cmake", "--install", arguments.build, "--strip", "--prefix", tree)
        components = bundle_for_windows(tree) if windows else bundle_for_linux(tree)
        licences.write(components, tree / "share/doc/nybble/third-party")
        kind = "zip" if windows else "gztar"
        archive = shutil.make_archive(str(tree), kind, work, name, owner="root", group="root")
        arguments.folder.mkdir(parents=True, exist_ok=True)
        print(shutil.move(archive, arguments.folder / Path(archive).name))


if __name__ == "__main__":
    main()
