"""Turns the linear layers of any PyTorch model into low-bit ones, in place."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from nybble import _core
from nybble.dtypes import FOUR_BITS
from nybble.errors import InvalidArgumentError
from nybble.optimize.input_hints import InputHints, input_hints
from nybble.optimize.packed_weight import PackedWeight, as_array, multiply
from nybble.optimize.settings import FLOAT_LOW_BITS, Quantization, warn

# The names of the automatic method, and the type that each gives a head of its own.
_AUTOMATIC = {"auto": "sym_int6", FOUR_BITS: "sym_int5"}


def add_mixin(module: nn.Module, mixin: type) -> None:
    if not isinstance(module, mixin):
        original: type = type(module)
        module.__class__ = _mixed_class(mixin, original)


def become(module: Any, other: nn.Module) -> None:
    """In place, so that its weights are freed whoever else holds the module."""
    module.__dict__.clear()
    module.__dict__.update(other.__dict__)
    module.__class__ = type(other)


@functools.cache
def _mixed_class(mixin: type, original: type) -> type:
    # transformers looks things up by a model's class name and module, so both are kept.
    return type(original.__name__, (mixin, original), {"__module__": original.__module__})


class LowBitLayer(nn.Module):
    """A mixin for a layer whose `weight` is packed. The layer keeps its class, bias and hooks."""

    weight: PackedWeight

    def forward(self, *arguments: Any, **options: Any) -> Any:
        forward = super().forward
        if forward.__func__ is nn.Linear.forward and len(arguments) == 1:  # skips one dispatch
            return multiply(arguments[0], self.weight.matrix, self.bias)
        return forward(*arguments, **options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, low_bit={self.weight.matrix.low_bit}"

    def _apply(self, change: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        self.weight = self.weight.with_dtype(change(torch.empty(0, dtype=self.weight.dtype)).dtype)
        return super()._apply(change, recurse)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state[prefix + "weight"] = self.weight if keep_vars else self.weight.dequantize()
        super()._save_to_state_dict(state, prefix, keep_vars)


def set_packed_weight(layer: nn.Module, weight: PackedWeight) -> None:
    del layer.weight
    layer.weight = weight
    add_mixin(layer, LowBitLayer)


def _is_transposed(layer: nn.Module) -> bool:
    """GPT-2 and its kin have a linear layer called Conv1D, whose weight is inputs x outputs."""
    return any(base.__name__ == "Conv1D" for base in type(layer).__mro__)


def _is_linear(layer: nn.Module) -> bool:
    # nn.MultiheadAttention never calls its output layer, but hands the weight to a fused kernel.
    fused = isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear)
    return (isinstance(layer, nn.Linear) and not fused) or _is_transposed(layer)


def _weight_owners(model: nn.Module) -> Iterator[dict[str, nn.Module]]:
    """For each float matrix that is called `weight`, the layers that share it, by path."""
    owners: dict[int, dict[str, nn.Module]] = defaultdict(dict)
    for path, layer in model.named_modules(remove_duplicate=False):
        weight = layer._parameters.get("weight")
        plain = type(weight) is nn.Parameter and weight.is_floating_point()
        if plain and weight.dim() == 2 and weight.numel() > 0:
            owners[id(weight)][path] = layer
    return iter(owners.values())


def _output_head(model: nn.Module) -> nn.Module | None:
    getter = getattr(model, "get_output_embeddings", None)
    return getter() if getter else getattr(model, "lm_head", None)


def _type_for(
    layers: list[nn.Module], head: nn.Module | None, settings: Quantization
) -> tuple[str | None, int]:
    """The type and group size of the matrix that these layers share; None leaves it as it is."""
    linear = [layer for layer in layers if _is_linear(layer)]
    tables = [layer for layer in layers if isinstance(layer, nn.Embedding)]
    low_bit = settings.low_bit
    if len(linear) + len(tables) < len(layers):
        return None, 0
    if not linear:
        plain = all(table.max_norm is None for table in tables)  # max_norm rewrites rows
        return settings.embedding_low_bit if plain else None, 0
    if tables and settings.embedding_low_bit is not None:
        warn("the embedding gets no type of its own: it is also this model's output head")
    if low_bit is None or low_bit in FLOAT_LOW_BITS.values():
        return None if tables else low_bit, 0
    # A tied embedding shares the head's bytes, and 4 bits are too few for it.
    if tables or (settings.mixed_precision and head in linear):
        return "sym_int8", settings.group_size
    if head in linear and low_bit.startswith("gguf_q4k_"):
        return "q6_k", 0
    if head in linear and low_bit in _AUTOMATIC:
        return _AUTOMATIC[low_bit], settings.group_size
    return low_bit, settings.group_size


def _linear_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    """By path, each as outputs x inputs."""
    return {
        path: layer.weight.T if _is_transposed(layer) else layer.weight
        for owners in _weight_owners(model)
        for path, layer in owners.items()
        if _is_linear(layer)
    }


def _quantize(
    weight: torch.Tensor, low_bit: str, group_size: int, hints: InputHints
) -> _core.Linear:
    guide = None if hints.guide is None else as_array(hints.guide)
    factors = [as_array(factor) for factor in hints.factors]
    return _core.Linear.quantize(as_array(weight), low_bit, group_size, guide, factors)


def convert_layers(model: nn.Module, settings: Quantization) -> None:
    """Each float matrix is dropped as soon as its block is packed, so memory only falls."""
    paths = [path for path, _ in model.named_modules(remove_duplicate=False)]
    for part in settings.keep_float:
        if not any(part in path for path in paths):
            warn(f"modules_to_not_convert has {part!r}, which is in no module's name")
    if settings.disk_embedding:
        warn("disk_embedding is not applied: the model is not in the engine")
    if settings.imatrix is not None:
        warn("imatrix is not applied: the model is not in the engine")
    if settings.low_bit is None and settings.embedding_low_bit is None:
        return
    head, converted = _output_head(model), False
    hints = input_hints(_linear_weights(model)) if settings.low_bit in _AUTOMATIC else {}
    for owners in _weight_owners(model):
        layers = list(owners.values())
        own_hints = hints.pop(next(iter(owners)), InputHints())
        if any(part in path for part in settings.keep_float for path in owners):
            continue
        low_bit, group_size = _type_for(layers, head, settings)
        if low_bit is None:
            continue
        weight, transposed = layers[0].weight, any(map(_is_transposed, layers))
        try:
            matrix = _quantize(weight.T if transposed else weight, low_bit, group_size, own_hints)
        except ValueError as error:
            raise InvalidArgumentError(f"cannot quantize {next(iter(owners))}: {error}") from error
        for layer in layers:
            set_packed_weight(layer, PackedWeight.wrap(matrix, weight.dtype, transposed))
        converted = True
    if not converted:
        warn(f"{type(model).__name__} has no linear layer to convert, so nothing was quantized")


def copy_mapped_tensors(model: nn.Module) -> None:
    """transformers maps a checkpoint. While a tensor points into it, all of it stays resident, and
    weights that are written over that file change the model.
    """
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.layout == torch.strided and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()
