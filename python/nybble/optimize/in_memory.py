"""Optimizing, or loading into, a model that is already in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from nybble.dtypes import FOUR_BITS
from nybble.errors import InvalidArgumentError
from nybble.optimize import folders
from nybble.optimize.devices import ChoosesDevice
from nybble.optimize.layered_model import is_pretrained_model, layered, load_layered
from nybble.optimize.settings import Quantization, parse_dtype, quantization, screen
from nybble.options import StrPath


def optimize_model(
    model: nn.Module,
    low_bit: str | None = FOUR_BITS,
    optimize_llm: bool = True,
    modules_to_not_convert: Iterable[str] | None = None,
    cpu_embedding: bool = False,
    *,
    mixed_precision: bool = False,
    torch_dtype: Any = "auto",
    **options: Any,
) -> Any:
    """Changes `model` in place and returns it, in eval mode and with a `save_low_bit` method.

    A language model of a family that Nybble has moves whole into the engine, unless `optimize_llm`
    is false. In any other model the linear layers become Nybble's. `cpu_embedding` has no meaning.
    """
    screen(options)
    settings = quantization(low_bit, modules_to_not_convert, mixed_precision, options)
    if options:
        raise TypeError(f"optimize_model has no option {next(iter(options))!r}")
    dtype = parse_dtype(torch_dtype)
    model = optimize_for(model, settings, "cpu", whole=optimize_llm)
    return model if dtype in (None, "auto") else model.to(dtype)


def optimize_for(model: nn.Module, settings: Quantization, device: str, whole: bool = True) -> Any:
    _check_module(model)
    for name, parameter in model.named_parameters():
        if parameter.device.type != "cpu":
            remedy = "fill it with load_low_bit" if parameter.is_meta else "move it to the CPU"
            raise InvalidArgumentError(f"{name} is on the {parameter.device} device; {remedy}")
    reason = ""
    if whole and is_pretrained_model(model):
        from nybble.transformers.adoption import move_into_engine

        if not (reason := move_into_engine(model, settings, device)):
            return model
    return layered(model, settings, device, reason)


def load_low_bit(model: nn.Module, model_path: StrPath) -> Any:
    """Gives `model` the weights that `save_low_bit` wrote, in place, and returns it."""
    _check_module(model)
    folder = Path(model_path)
    if not folders.is_quantized_elsewhere(folder):
        weights = folders.require_saved_weights(folder)
        if weights.name == folders.LAYERS_FILE:
            return load_layered(model, weights, "cpu")
    from nybble.transformers.adoption import load_into_engine

    load_into_engine(model, folder)
    return model


def _check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"the model must be a torch.nn.Module, not {type(model).__name__}; of a pipeline, "
            "pass its parts, such as pipeline.model"
        )
    if isinstance(model, ChoosesDevice):
        raise InvalidArgumentError("this model is already optimized; start from the float one")
