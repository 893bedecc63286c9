"""An importance matrix in llama.cpp's .dat format, which ik_llama.cpp reads too."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# For each matrix, by its GGUF name: the mean square of each input.
Importance = dict[str, NDArray[np.float32]]


def write_importance(path: Path, importance: Importance) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<i", len(importance)))
        for name, squares in importance.items():
            calls = 1  # a reader divides by it
            file.write(
                struct.pack(f"<i{len(name)}sii", len(name), name.encode(), calls, len(squares))
            )
            file.write(squares.astype("<f4").tobytes())


def read_importance(path: Path) -> Importance:
    importance = {}
    with path.open("rb") as file:
        for _ in range(*struct.unpack("<i", file.read(4))):
            name = file.read(*struct.unpack("<i", file.read(4))).decode()
            calls, length = struct.unpack("<ii", file.read(8))
            importance[name] = np.frombuffer(file.read(4 * length), "<f4") / np.float32(calls)
    return importance
