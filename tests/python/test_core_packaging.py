"""Installs the package in new environments outside the checkout, and runs a model there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from core_support import ROOT, SMOLLM2

pytestmark = pytest.mark.slow

SCRIPT = f"""
import nybble
print(nybble.load("{SMOLLM2}").generate("The capital of France is", max_tokens=2))
"""
# What every manylinux system has.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|z|pthread|resolv|gcc_s|stdc\+\+)\.so")


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, input="", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_and_run(requirement, folder):
    programs = folder / "env/bin"
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(programs / "pip", "install", requirement, cwd=folder)
    assert "Paris" in run(programs / "python", "-c", SCRIPT, cwd=folder)
    arguments = ["run", SMOLLM2, "--raw", "-n", "2", "-p", "The capital of France is"]
    assert "Paris" in run(programs / "nybble", *arguments, cwd=folder)
    assert all((programs / f"llm-{name}").exists() for name in ("cli", "chat", "convert"))
    (package,) = folder.glob("env/lib/*/site-packages/nybble")
    assert all((package / name).exists() for name in ("py.typed", "_core.pyi"))
    return package


def test_the_wheel_runs_and_carries_its_libraries(tmp_path):
    run(sys.executable, ROOT / "scripts/build_wheel.py", "dist", cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*manylinux*.whl")
    package = install_and_run(wheel, tmp_path)
    (licences,) = package.parent.glob("nybble-*.dist-info/licenses/third-party")
    for library in package.parent.glob("nybble.libs/*"):
        assert re.sub(r"-\w{8}\.", ".", library.name) in (licences / "README.txt").read_text()
    for file in (package / "bin/nybble", *package.glob("*.so")):
        libraries = re.findall(r"(\S+) => (\S+)", run("ldd", file, cwd=tmp_path))
        assert any("libcurl" in name for name, _ in libraries)
        outside = [name for name, path in libraries if not Path(path).is_relative_to(tmp_path)]
        assert [name for name in outside if not SYSTEM_LIBRARY.match(name)] == []


def test_pip_installs_the_last_commit_from_git(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git clone")
    assert install_and_run(f"git+{ROOT.as_uri()}", tmp_path).is_dir()
