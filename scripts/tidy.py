#!/usr/bin/env python3
"""Runs clang-tidy on the files of a configured build, skipping those known to pass.

A pass is remembered in the user's cache folder, for all clones, under a hash of clang-tidy's
version and settings, the compile command, the source and the project headers that it includes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nybble-dev/tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


@dataclass
class Source:
    path: Path
    commands: list[str] = field(default_factory=list)

    @functools.cached_property
    def inputs(self) -> set[Path]:
        """The source, and every header in the project that it may include under any #if."""
        words = [word for command in self.commands for word in shlex.split(command)]
        folders = [Path(word[2:]) for word in words if word.startswith("-I")]
        found = {self.path}
        pending = [self.path]
        while pending:
            file = pending.pop()
            for name in INCLUDE.findall(file.read_bytes()):
                for folder in (file.parent, *folders):
                    header = (folder / os.fsdecode(name)).resolve()
                    if header not in found and header.is_relative_to(ROOT) and header.is_file():
                        found.add(header)
                        pending.append(header)
        return found

    def key(self, version: str) -> str:
        folders = [folder for folder in self.path.parents if folder.is_relative_to(ROOT)]
        settings = [path for folder in folders if (path := folder / ".clang-tidy").is_file()]
        parts = [version, *(command.replace(str(ROOT), "") for command in self.commands)]
        for file in [*settings, *sorted(self.inputs)]:
            content = file.read_bytes().replace(os.fsencode(ROOT), b"")
            parts += [str(file.relative_to(ROOT)), hashlib.sha256(content).hexdigest()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def read_sources(build: Path) -> dict[Path, Source]:
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing; run `cmake --preset release` first")
    sources: dict[Path, Source] = {}
    for entry in json.loads(database.read_text("utf-8")):
        path = Path(entry["directory"], entry["file"]).resolve()
        ours = path.parent.name == "Unity" or not path.is_relative_to(build)
        if path.is_relative_to(ROOT) and ours and path.is_file():
            sources.setdefault(path, Source(path)).commands.append(entry["command"])
    return sources


def select(sources: dict[Path, Source], files: list[Path]) -> list[Source]:
    """A folder stands for the sources in it, and a header for one source that includes it."""
    chosen: dict[Path, Source] = {}
    for file in (file.resolve() for file in files):
        matches = [
            source
            for source in sources.values()
            if any(path.suffix != ".h" and path.is_relative_to(file) for path in source.inputs)
        ]
        if not matches:
            users = [source for source in sources.values() if file in source.inputs]
            matches = sorted(users, key=lambda source: source.path.stem != file.stem)[:1]
        if not matches:
            sys.exit(f"{file} is not part of the build; if it is new, run `cmake --preset release`")
        chosen.update((source.path, source) for source in matches)
    return list(chosen.values())


def check(source: Source, build: Path, version: str) -> str:
    key = source.key(version)
    if (PASSES / key).exists():
        return "cached"
    result = subprocess.run(
        [TIDY, "--quiet", "-p", build, source.path],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        print(f"{source.path.relative_to(ROOT)} fails:\n{result.stdout}", flush=True)
        return "failed"
    if source.key(version) == key:  # not edited meanwhile
        (PASSES / key).touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="files or folders (default: all)")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    parser.add_argument("-p", "--build", type=Path, default=ROOT / "build/release")
    arguments = parser.parse_args()

    build = arguments.build.resolve()
    sources = select(read_sources(build), arguments.files or [ROOT])
    about = subprocess.check_output([TIDY, "--version"], text=True)
    version = "".join(line for line in about.splitlines() if "version" in line)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda source: check(source, build, version), sources))
    print(", ".join(f"{results.count(kind)} {kind}" for kind in ("cached", "passed", "failed")))
    return 1 if "failed" in results else 0


if __name__ == "__main__":
    sys.exit(main())
