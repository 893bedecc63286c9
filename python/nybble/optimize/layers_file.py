"""The weights file of a model with low-bit layers. docs/reference/saved-format.md specifies it."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from nybble import _core
from nybble.errors import BadFileError, Error, FileError, InvalidArgumentError, UnsupportedError
from nybble.optimize.layers import set_packed_weight
from nybble.optimize.packed_weight import PackedWeight

FORMAT = "nybble-layers"
VERSION = 3

_DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "float64")}


def _write_transform(
    name: str, matrix: _core.Linear, tensors: dict[str, torch.Tensor]
) -> dict[str, Any]:
    """Adds the scales to `tensors`, and gives the entry for the table; empty with no transform."""
    transform: dict[str, Any] = {"hadamard": True} if matrix.hadamard else {}
    if scales := matrix.scales:
        transform["scales"] = f"{name}.input_scales"
        tensors[transform["scales"]] = torch.tensor(scales, dtype=torch.float32)
    return transform


def write_layers(model: nn.Module, file: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}
    matrices: dict[str, dict[str, Any]] = {}
    aliases: dict[str, str] = {}
    first_names: dict[int, str] = {}
    storages: set[int] = set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError(f"cannot save {name}, which is not a tensor")
        packed = isinstance(tensor, PackedWeight)
        first = first_names.setdefault(id(tensor.matrix if packed else tensor), name)
        if first != name:
            aliases[name] = first
        elif packed:
            tensors[name] = torch.from_numpy(tensor.matrix.packed.copy())
            matrices[name] = {
                "encoding": tensor.matrix.low_bit,
                "rows": tensor.matrix.outputs,
                "columns": tensor.matrix.inputs,
                "transposed": tensor.transposed,
                "dtype": str(tensor.dtype).removeprefix("torch."),
            }
            if transform := _write_transform(name, tensor.matrix, tensors):
                matrices[name]["transform"] = transform
        else:
            tensor = tensor.detach().contiguous()
            storage = tensor.untyped_storage().data_ptr()  # safetensors refuses views of one
            tensors[name] = tensor.clone() if storage in storages else tensor
            storages.add(storage)
    metadata = {
        "format": FORMAT,
        "format_version": str(VERSION),
        "matrices": json.dumps(matrices),
        "aliases": json.dumps(aliases),
    }
    try:
        save_file(tensors, file, metadata)
    except SafetensorError as error:
        raise FileError(f"cannot write {file.name}: {error}") from error
    file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors may ignore the umask


def _read(file: Path) -> dict[str, torch.Tensor]:
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if not 1 <= (version := int(metadata["format_version"])) <= VERSION:
            raise UnsupportedError(
                f"{file} has format version {version}, and this Nybble reads up to {VERSION}; "
                "upgrade Nybble"
            )
        matrices = json.loads(metadata["matrices"])
        state = {}
        scale_names = {entry.get("transform", {}).get("scales") for entry in matrices.values()}
        for name in set(opened.keys()) - scale_names:
            tensor = opened.get_tensor(name)
            if (entry := matrices.get(name)) is None:
                state[name] = tensor.clone()  # so that the mapped file can be let go
                continue
            transform = entry.get("transform", {})
            matrix = _core.Linear.from_packed(
                tensor.numpy(),
                entry["encoding"],
                entry["rows"],
                entry["columns"],
                transform.get("hadamard", False),
                opened.get_tensor(transform["scales"]).tolist() if "scales" in transform else [],
            )
            state[name] = PackedWeight.wrap(matrix, _DTYPES[entry["dtype"]], entry["transposed"])
    return state | {name: state[first] for name, first in json.loads(metadata["aliases"]).items()}


def read_layers(model: nn.Module, file: Path) -> None:
    """Gives `model` the file's weights, or raises and leaves it as it was."""
    try:
        state = _read(file)
    except UnsupportedError:
        raise
    except (SafetensorError, Error, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadFileError(f"{file} is damaged ({error!r}); save the model again") from error

    wanted = model.state_dict(keep_vars=True)
    for name in sorted(wanted.keys() | state.keys()):
        if (ours := _describe(wanted.get(name))) != (saved := _describe(state.get(name))):
            raise InvalidArgumentError(
                f"{file} was saved from another model: {name} is {saved} there, and {ours} in "
                f"this {type(model).__name__}"
            )
        if isinstance(wanted[name], PackedWeight):
            raise InvalidArgumentError("load_low_bit takes a model that is not yet optimized")

    parameters: dict[int, nn.Parameter] = {}  # so that what was tied stays tied
    floats = {}
    for name, tensor in state.items():
        if isinstance(tensor, PackedWeight):
            set_packed_weight(model.get_submodule(name.rpartition(".")[0]), tensor)
        elif isinstance(wanted[name], nn.Parameter):
            parameter = nn.Parameter(tensor, wanted[name].requires_grad)
            floats[name] = parameters.setdefault(id(tensor), parameter)
        else:
            floats[name] = tensor
    model.load_state_dict(floats, assign=True)


def _describe(tensor: torch.Tensor | None) -> str:
    return "absent" if tensor is None else f"of shape {tuple(tensor.shape)}"
