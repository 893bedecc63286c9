"""A PyTorch model that runs its own code over Nybble's linear layers."""

import sys
from pathlib import Path
from typing import Any

from torch import nn

from nybble.optimize import folders
from nybble.optimize.devices import ChoosesDevice, warn_on_cpu
from nybble.optimize.encoder_layers import fuse_encoders, is_encoder_stack
from nybble.optimize.layers import add_mixin, convert_layers, copy_mapped_tensors
from nybble.optimize.layers_file import read_layers, write_layers
from nybble.optimize.settings import Quantization, warn, warn_of_unused_variables
from nybble.options import StrPath


def is_pretrained_model(model: object) -> bool:
    """Whether it is a model of transformers, which this does not import."""
    module = sys.modules.get("transformers.modeling_utils")
    return module is not None and isinstance(model, module.PreTrainedModel)


class LayeredModel(ChoosesDevice):
    """The mixin that such a model gains."""

    def _run_on(self, device: str) -> None:
        warn_on_cpu(device, "only a model that is whole in the engine can use another device")

    def save_low_bit(self: Any, save_directory: StrPath) -> None:
        def write(folder: Path) -> None:
            folder.mkdir()
            if is_pretrained_model(self):
                from nybble.transformers.sources import write_settings

                write_settings(self, folder)
            write_layers(self, folder / folders.LAYERS_FILE)

        folders.save(save_directory, write)


def layered(model: nn.Module, settings: Quantization, device: str, reason: str = "") -> nn.Module:
    """`reason` says why the model cannot be whole in the engine, if the user should hear it."""
    convert_layers(model, settings)
    copy_mapped_tensors(model)
    fused = settings.low_bit is not None and any(map(is_encoder_stack, model.modules()))
    if reason and not fused:
        state = "unquantized" if settings.low_bit is None else "with Nybble's linear layers"
        warn(f"{type(model).__name__} runs in PyTorch {state}, and not in the engine: {reason}")
    return _finish(model, device)


def load_layered(model: nn.Module, file: Path, device: str) -> nn.Module:
    read_layers(model, file)
    if is_pretrained_model(model):
        from nybble.transformers.sources import read_generation_config

        read_generation_config(model, file.parent)
    return _finish(model, device)


def _finish(model: nn.Module, device: str) -> nn.Module:
    add_mixin(model, LayeredModel)
    fuse_encoders(model)
    if hasattr(model, "generate"):
        warn_of_unused_variables()
    model._run_on(device)
    return model.eval()
