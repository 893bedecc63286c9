"""A low-bit matrix that passes for a float tensor.

Models read `layer.weight` for its shape and dtype, and some multiply by it themselves. Products and
row look-ups run on the packed bytes; any other use gets a float copy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_map_only

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.optimize.settings import FLOAT_LOW_BITS

_METADATA = frozenset(
    {"shape", "size", "dim", "ndim", "numel", "nelement", "__len__", "__hash__", "dtype", "device"}
    | {"layout", "is_cpu", "is_cuda", "is_meta", "is_floating_point", "requires_grad", "grad"}
)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """As the engine takes weights. It shares the tensor's memory where it can."""
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype not in FLOAT_LOW_BITS:
        tensor = tensor.float()
    array: NDArray[Any] = (
        tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    ).numpy()
    return array


class _Product(torch.autograd.Function):
    """Lets gradients through to the inputs. The weights are constants."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, matrix: _core.Linear) -> torch.Tensor:
        context.matrix = matrix
        return multiply(inputs.detach(), matrix)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient @ torch.from_numpy(context.matrix.dequantize()).to(gradient.dtype), None


def multiply(
    inputs: torch.Tensor, matrix: _core.Linear, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """inputs @ matrix.T + bias, over any leading dimensions, in the dtype of `inputs`."""
    if torch.is_grad_enabled() and (
        inputs.requires_grad or (bias is not None and bias.requires_grad)
    ):
        product = _Product.apply(inputs, matrix)
        return product if bias is None else product + bias.to(product.dtype)
    if inputs.is_nested:
        return torch.nested.nested_tensor([multiply(part, matrix, bias) for part in inputs])
    if inputs.shape[-1:] != (matrix.inputs,):
        raise InvalidArgumentError(
            f"a layer with {matrix.inputs} inputs got a tensor of shape {tuple(inputs.shape)}"
        )
    # NumPy does the small steps, at a fraction of torch's cost per call.
    rows = np.ascontiguousarray(_floats(inputs)).reshape(-1, matrix.inputs)
    outputs = matrix(rows, None if bias is None else _floats(bias))
    result = torch.from_numpy(outputs.reshape(*inputs.shape[:-1], matrix.outputs))
    return result if inputs.dtype == torch.float32 else result.to(inputs.dtype)


def _floats(tensor: torch.Tensor) -> NDArray[np.float32]:
    array: NDArray[np.float32] = tensor.float().numpy(force=True)
    return array


class PackedWeight(torch.Tensor):
    """Outputs x inputs or, if `transposed`, inputs x outputs. It cannot be changed."""

    matrix: _core.Linear
    transposed: bool

    @staticmethod
    def wrap(matrix: _core.Linear, dtype: torch.dtype, transposed: bool = False) -> PackedWeight:
        shape = (matrix.inputs, matrix.outputs) if transposed else (matrix.outputs, matrix.inputs)
        # Code that got at the storage would read this one value, so it is a loud one.
        hollow = torch.full((), torch.nan, dtype=dtype, device="cpu").expand(shape)
        weight: PackedWeight = hollow.as_subclass(PackedWeight)
        weight.matrix, weight.transposed = matrix, transposed
        return weight

    def with_dtype(self, dtype: torch.dtype) -> PackedWeight:
        return self if dtype == self.dtype else self.wrap(self.matrix, dtype, self.transposed)

    def dequantize(self) -> torch.Tensor:
        weight = torch.from_numpy(self.matrix.dequantize()).to(self.dtype)
        return weight.T.contiguous() if self.transposed else weight

    def __deepcopy__(self, memo: object) -> PackedWeight:
        return self

    def __repr__(self) -> str:
        return f"PackedWeight({self.matrix.low_bit}, shape={tuple(self.shape)})"

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        name, options = function.__name__, options or {}
        if name == "__get__":
            name = function.__self__.__name__  # type: ignore[attr-defined]  # a property
        if name in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        in_place = name in ("__set__", "__setitem__") or (name[-1] == "_" and name[-2] != "_")
        if in_place and isinstance(arguments[0] if arguments else options["tensor"], cls):
            raise UnsupportedError("a low-bit weight cannot be changed; change it before that")
        if (result := _without_unpacking(name, arguments, options)) is not None:
            return result
        arguments, options = tree_map_only(cls, cls.dequantize, (arguments, options))
        return function(*arguments, **options)


def _without_unpacking(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The operation's result, or None if it needs the matrix in floats."""
    call: tuple[Any, ...] = (name, *arguments)
    match call:
        case ("detach" | "data" | "contiguous" | "cpu", PackedWeight() as weight):
            return weight
        case ("to", PackedWeight() as weight, torch.dtype() as dtype) if dtype.is_floating_point:
            return weight.with_dtype(dtype)
        case ("T" | "t", PackedWeight() as weight):
            return weight.wrap(weight.matrix, weight.dtype, not weight.transposed)
        case ("linear", inputs, PackedWeight(transposed=False) as weight, *bias):
            return multiply(inputs, weight.matrix, *bias, **options)
        case ("matmul" | "__matmul__" | "mm", inputs, PackedWeight(transposed=True) as weight):
            return None if options else multiply(inputs, weight.matrix)
        case ("addmm", bias, inputs, PackedWeight(transposed=True) as weight) if not options:
            whole_row = bias.shape == (weight.matrix.outputs,)
            return multiply(inputs, weight.matrix, bias) if whole_row else None
        case ("embedding", ids, PackedWeight(transposed=False) as weight):
            if options.get("max_norm") is None:
                rows = torch.from_numpy(
                    weight.matrix.rows(ids.reshape(-1).long().contiguous().numpy())
                )
                return rows.reshape(*ids.shape, weight.matrix.inputs).to(weight.dtype)
    return None
