"""The project's own checks must be able to fail."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("src/engine/x.cpp", '"quant/q.h"', True),
        ("src/tokenizer/x.cpp", '"quant/q.h"', False),
        ("src/tokenizer/x.cpp", '"../quant/q.h"', False),
        ("apps/cli/x.cpp", "<quant/q.h>", False),
        ("src/base/x.cpp", "<unistd.h>", True),
        ("src/hub/x.cpp", "<unistd.h>", False),
        ("include/nybble/x.h", "<fmt/core.h>", False),
        ("src/unknown/x.cpp", "<vector>", False),
        ("apps/server/x.cpp", "<WinSock2.h>", False),
        ("python/bindings/x.cpp", '"quant/q.h"', True),
        ("python/bindings/x.cpp", "<unistd.h>", False),
        ("python/unknown/x.cpp", "<vector>", False),
        ("examples/c/x.c", '"quant/q.h"', False),
    ],
)
def test_layers(tmp_path, file, include, allowed):
    write(tmp_path, {"src/quant/q.h": "", file: f"#include {include}\n"})
    result = run(sys.executable, ROOT / "scripts/check_layers.py", tmp_path)
    assert (result.returncode == 0, file not in result.stdout) == (allowed, allowed)


@pytest.mark.parametrize(("file", "status"), [("src/base/x.cpp", 0), ("apps/server/x.cpp", 1)])
def test_only_base_asks_which_system_it_is(tmp_path, file, status):
    write(tmp_path, {file: "#ifndef _WIN32\n#endif\n"})
    assert run(sys.executable, ROOT / "scripts/check_layers.py", tmp_path).returncode == status


@pytest.mark.skipif(not shutil.which("clang-tidy-19"), reason="`make lint` installs clang-tidy-19")
def test_tidy_shares_passes_between_clones_until_a_header_changes(tmp_path):
    def tidy(clone, header):
        root = tmp_path / clone
        source = f"{root}/src/a.cpp"
        entry = {"directory": str(root), "file": source, "command": f"c++ -c {source}"}
        files = {name: (ROOT / name).read_text() for name in (".clang-tidy", "scripts/tidy.py")}
        files |= {"src/a.cpp": '#include "a.h"\n', "src/a.h": '#include "b.h"\n', "src/b.h": header}
        write(root, files | {"build/release/compile_commands.json": json.dumps([entry])})
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        result = run(sys.executable, root / "scripts/tidy.py", env=env)
        return result.returncode, result.stdout.splitlines()[-1]

    assert tidy("one", "int good();\n") == (0, "0 cached, 1 passed, 0 failed")
    assert tidy("two", "int good();\n") == (0, "1 cached, 0 passed, 0 failed")
    for _ in range(2):
        assert tidy("two", "int BadName();\n") == (1, "0 cached, 0 passed, 1 failed")


def test_make_run_passes_any_prompt_as_text(tmp_path):
    write(tmp_path, {"bin/nybble": "#!/bin/sh\nprintf '%s\\0' \"$@\"\n"})
    (tmp_path / "bin/nybble").chmod(0o755)
    prompt = 'It\'s "$5", $(error no) `false` #1; \\ *\nnext'
    settings = ["BUILD=.", "MODEL=my model", f"PROMPT={prompt}"]
    result = run("make", "-s", "-f", ROOT / "Makefile", "-o", "all", "run", *settings, cwd=tmp_path)
    assert result.stdout.split("\0") == ["run", "my model", "-p", prompt, "--no-stdin", ""], (
        result.stderr
    )
