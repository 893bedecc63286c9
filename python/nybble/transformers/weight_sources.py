"""Where an engine's weights came from. An NPU rounds them its own way, so it needs them again."""

import functools
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from nybble import _core
from nybble.optimize import folders
from nybble.optimize.packed_weight import as_array

Arrays = dict[str, NDArray[Any]]


class SourceLostError(Exception):
    """The weights are gone, or are no longer the same."""


class FileSource:
    def __init__(self, path: Path) -> None:
        """`path` is a folder, a GGUF file, or the id of one."""
        self._path = path
        self._stamps = self._read_stamps()
        # True unless it holds codes that were rounded before.
        self.has_floats = path.is_dir() and not (
            folders.saved_weights(path) or folders.is_quantized_elsewhere(path)
        )

    def _read_stamps(self) -> dict[Path, tuple[int, int]]:
        patterns = ("config.json", "*.safetensors", "*.bin")
        files = [self._path, *(file for each in patterns for file in self._path.glob(each))]
        found = {file: file.stat() for file in files if file.is_file()}
        return {file: (stat.st_size, stat.st_mtime_ns) for file, stat in found.items()}

    def load(self, options: _core.LoadOptions) -> _core.Model:
        if self._read_stamps() != self._stamps:
            raise SourceLostError(f"{self._path} has changed since the model was loaded")
        return _core.Model.load(self._path, options)


class TensorSource:
    """A model in memory. The first load lets its floats go, and later ones read them again."""

    has_floats = True

    def __init__(
        self, model: nn.Module, config: dict[str, Any], read_again: Callable[[], nn.Module] | None
    ) -> None:
        """Without `read_again`, they come from the checkpoint that the model's config names."""
        self._config = json.dumps(config)
        self._arrays: Arrays | None = _arrays(model)
        self._checksums = _checksums(self._arrays)
        self._read_again = read_again or functools.partial(
            _read_checkpoint, type(model), model.config, model.dtype
        )

    def load(self, options: _core.LoadOptions) -> _core.Model:
        arrays, self._arrays = self._arrays, None
        if arrays is None:
            try:
                arrays = _arrays(self._read_again())
            except (OSError, ValueError, RuntimeError) as error:
                raise SourceLostError(f"its checkpoint cannot be read again ({error})") from error
            if _checksums(arrays) != self._checksums:
                raise SourceLostError("its float weights were not those of its checkpoint")
        return _core.Model.from_tensors(self._config, arrays, options)


# Its `load` uses the same weights each time, or else raises SourceLostError.
WeightSource = FileSource | TensorSource


def _read_checkpoint(model_class: Any, config: Any, dtype: Any) -> nn.Module:
    if not config.name_or_path:
        raise SourceLostError("its float weights were only in memory")
    return model_class.from_pretrained(
        config.name_or_path,
        config=config,
        dtype=dtype,
        revision=getattr(config, "_commit_hash", None) or "main",
        local_files_only=True,
    )


def _arrays(model: nn.Module) -> Arrays:
    # Parameters, not the state dict: a tied head comes once, and buffers hold no weights.
    return {name: as_array(parameter) for name, parameter in model.named_parameters()}


def _checksums(arrays: Arrays) -> dict[str, int]:
    """Each is a CRC of the sums of 1 KiB blocks, which is much faster than one of all bytes."""
    result = {}
    for name, array in arrays.items():
        data = array.reshape(-1).view(np.uint8)
        blocks, rest = np.split(data, [len(data) - len(data) % 1024])
        sums = blocks.view(np.uint64).reshape(-1, 128).sum(1)
        result[name] = zlib.crc32(sums.tobytes() + rest.tobytes())
    return result
