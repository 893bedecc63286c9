"""Python environments for the tools whose requirements agree with nobody else's."""

import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.common.cache import REPOSITORY, ROOT, remove
from bench.common.processes import run


@cache
def tests_python() -> Path:
    """The tests' environment, which has transformers, and for which `make python` builds."""
    script = REPOSITORY / "scripts/python.sh"
    found = run(script, "test", "-c", "import sys; print(sys.executable)", installs=True)
    return Path(found.output.strip())


@dataclass(frozen=True)
class Environment:
    """PyPI's torch brings gigabytes of CUDA, so torch comes from conda-forge, or else from uv."""

    name: str
    conda_torch: tuple[str, ...]
    pip_torch: tuple[str, ...]
    packages: tuple[str, ...]

    def python(self) -> Path:
        """Makes the environment on first use."""
        folder = ROOT / f"{self.name}-env"
        python = folder / "bin/python"
        stamp = folder / "installed-requirements.txt"
        wanted = "\n".join(self.pip_torch + self.packages)
        if stamp.is_file() and stamp.read_text() == wanted:
            return python
        print(f"making {folder}", file=sys.stderr, flush=True)
        if not (folder / "bin/torchrun").exists():
            remove(folder)
            self._create(folder, python)
        run(python, "-m", "pip", "install", *self.packages, installs=True)
        stamp.write_text(wanted)
        return python

    def _create(self, folder: Path, python: Path) -> None:
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if conda:
            channel = ("--override-channels", "-c", "conda-forge")
            packages = ("python=3.11", "pip", *self.conda_torch)
            run(conda, "create", "-y", "-p", folder, *channel, *packages, installs=True)
            return
        run(sys.executable, "-m", "venv", folder, installs=True)
        run(python, "-m", "pip", "install", "uv", installs=True)
        options = ("--python", python, "--torch-backend", "cpu")
        run(python, "-m", "uv", "pip", "install", *options, *self.pip_torch, installs=True)
