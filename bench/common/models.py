"""The bf16 models from which every contender's own format is made, and what scores them."""

from dataclasses import asdict
from pathlib import Path

from bench.common.cache import made, model_path
from bench.common.environments import tests_python
from bench.common.processes import call, run
from bench.common.shapes import Shape

BF16_GGUF = "bf16.gguf"
DOWNLOAD = """
import sys, huggingface_hub
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.safetensors"]))
"""


def _random_model(shape: Shape, name: str) -> Path:
    return made(
        model_path(shape, name),
        lambda path: call("random_weights", "write", shape=asdict(shape), path=path),
    )


def _from_real_model(shape: Shape, name: str, function: str, **more: object) -> Path:
    def make(path: Path) -> None:
        call("pretrained", function, tests_python(), folder=bf16_folder(shape), path=path, **more)

    return made(model_path(shape, name), make)


def bf16_folder(shape: Shape) -> Path:
    def link_download(path: Path) -> None:
        download = run(tests_python(), "-c", DOWNLOAD, shape.hub_id, installs=True)
        path.symlink_to(download.output.strip())

    if shape.hub_id:
        return made(model_path(shape, "hf"), link_download)
    return _random_model(shape, "hf")


def bf16_gguf(shape: Shape) -> Path:
    if shape.hub_id:
        return _from_real_model(shape, BF16_GGUF, "write_gguf", shape_fields=asdict(shape))
    return _random_model(shape, BF16_GGUF)


def importance_matrix(shape: Shape) -> Path | None:
    """The GGUF files that people download are made with one. Random weights need none."""
    if not shape.hub_id:
        return None
    return _from_real_model(shape, "imatrix.dat", "importance", shape_fields=asdict(shape))


def reference(shape: Shape) -> Path:
    """A real model's own predictions: see workers/scoring.py."""
    return _from_real_model(shape, "reference", "reference")


def page_in(path: Path) -> Path:
    """Reads a file or a folder, so that what is timed next does not wait for the disk."""
    block = bytearray(1 << 20)
    for name in sorted(path.iterdir()) if path.is_dir() else [path]:
        with name.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
    return path
