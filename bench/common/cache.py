"""Where the benchmark keeps what it makes, and how it makes each thing whole or not at all."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench.common.shapes import Shape

REPOSITORY = Path(__file__).resolve().parents[2]
ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nybble-dev"


def model_path(shape: Shape, name: str) -> Path:
    return ROOT / "bench-models" / shape.name / name


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Returns `path`; if it is absent, `make` first writes it under another name."""
    if not path.exists():
        print(f"making {path}", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        try:
            make(partial)
            partial.rename(path)
        finally:
            remove(partial)
    return path
