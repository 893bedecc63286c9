#!/usr/bin/env python3
"""Checks that each layer includes only what docs/architecture.md allows it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/nybble"
REPOSITORY = Path(__file__).parent.parent
BACKENDS = [f"src/backends/{folder.name}" for folder in (REPOSITORY / "src/backends").iterdir()]

# A layer may also use whatever these use.
USES: dict[str, list[str]] = {
    PUBLIC: [],
    "src/base": [PUBLIC],
    "src/model_files": ["src/base"],
    "src/quant": ["src/base"],
    "src/checkpoint": ["src/quant", "src/model_files"],
    "src/graph": ["src/quant"],
    "src/models": ["src/graph", "src/checkpoint", "src/media"],
    **{backend: ["src/graph"] for backend in BACKENDS},
    "src/media": ["src/base"],
    "src/hub": ["src/model_files"],
    "src/options": ["src/base"],
    "src/tokenizer": ["src/model_files"],
    "src/jinja": ["src/tokenizer"],
    "src/grammar": ["src/tokenizer"],
    "src/prompt": ["src/jinja", "src/grammar"],
    "src/engine": ["src/graph", "src/prompt", "src/options"],
    "src/devices": ["src/engine", *BACKENDS],
    "src/rounding": ["src/models", "src/backends/cpu", "src/engine"],
    "src/vision": ["src/devices", "src/rounding"],
    "src/encoder": ["src/devices", "src/rounding"],
    "src/load": ["src/vision", "src/encoder", "src/hub"],
    "src/api": ["src/load"],
    "src/chat": ["src/api"],
    "src/measure": ["src/api"],
    "src/c_api": ["src/chat"],
    "apps/console": ["src/base"],
    "apps/bench": ["apps/console", "src/model_files"],
    "apps/cli": ["apps/bench", "apps/server"],
    "apps/server": ["src/options"],
    "python/bindings": ["src/chat", "src/measure", "apps/server"],
    "examples": [PUBLIC],
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
OS_HEADER = re.compile(
    r"(sys|linux|arpa|netinet)/.*"
    r"|(dirent|dlfcn|fcntl|netdb|poll|pthread|pwd|sched|spawn|termios|unistd)\.h"
    r"|(conio|direct|io|process|psapi|shellapi|shlobj|win[a-z0-9]+|ws2[a-z]+)\.h",
    re.IGNORECASE,
)
OS_TEST = re.compile(r"\s*#\s*(el)?if.*\b(_WIN\d+|__(linux|unix|APPLE|MINGW\d+)__)\b")
STANDARD_HEADER = re.compile(r"[a-z_]+|(math|std[a-z]+)\.h")


def layer_of(file: Path) -> str | None:
    return next((layer for layer in USES if file.is_relative_to(layer)), None)


def reach(layer: str) -> set[str]:
    return {layer}.union(*map(reach, USES[layer]))


def find_header(root: Path, file: Path, name: str, quoted: bool) -> Path | None:
    folders = [root / "src", root / "include", root / "apps", root]
    for folder in [(root / file).parent, *folders] if quoted else folders:
        header = (folder / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def faults(root: Path, file: Path) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        yield f"{file}: its folder is not a layer; add it to scripts/check_layers.py"
        return
    for number, line in enumerate((root / file).read_text("utf-8").splitlines(), 1):
        if layer not in ("src/base", PUBLIC) and OS_TEST.match(line):
            yield f"{file}:{number}: what differs between systems belongs in src/base"
        if not (match := INCLUDE.match(line)):
            continue
        name = match[2]
        if header := find_header(root, file, name, quoted=match[1] == '"'):
            if layer_of(header) not in reach(layer):
                yield f"{file}:{number}: {layer} may not include {header}"
        elif layer == PUBLIC and not STANDARD_HEADER.fullmatch(name):
            yield f"{file}:{number}: a public header may not include {name}"
        elif layer != "src/base" and OS_HEADER.fullmatch(name):
            yield f"{file}:{number}: {name} is an OS header; OS calls belong in src/base"


def main() -> int:
    root = (Path(sys.argv[1]) if len(sys.argv) > 1 else REPOSITORY).resolve()
    found = [
        fault
        for folder in ("include", "src", "apps", "python", "examples")
        for path in sorted((root / folder).rglob("*"))
        if path.suffix in (".c", ".cpp", ".h", ".inc")
        for fault in faults(root, path.relative_to(root))
    ]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
