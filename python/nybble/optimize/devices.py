"""Torch's names for Intel's devices. Tensors stay on the CPU; only the engine's work moves."""

from typing import Any

import torch

from nybble.errors import DeviceError
from nybble.optimize.settings import warn

CPU = "cpu"  # the engine's name for it
_ENGINE_NAMES = {"cpu": CPU, "xpu": "gpu", "gpu": "gpu", "npu": "npu"}


def is_intel_device(device: object) -> bool:
    named = isinstance(device, str | torch.device)
    return named and str(device).partition(":")[0] in ("xpu", "npu")


def engine_device(device: object) -> str:
    kind, _, index = str(device).lower().partition(":")
    if kind not in _ENGINE_NAMES or index not in ("", "0"):
        raise DeviceError(f"Nybble cannot use the device {device}; it knows cpu, xpu and npu")
    return _ENGINE_NAMES[kind]


def warn_on_cpu(device: str, reason: object) -> None:
    if device != CPU:
        warn(f"this model runs on the CPU, not on the {device.upper()}: {reason}")


def split_device(
    arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The device that a call of `to` names, or None, and that call with the CPU in its place."""
    if options.get("device") is not None:
        return options["device"], arguments, {**options, "device": "cpu"}
    if arguments and isinstance(arguments[0], str | int | torch.device):
        return arguments[0], ("cpu", *arguments[1:]), options
    return None, arguments, options


class ChoosesDevice:
    """A mixin that hands the device of a module's `to`, `xpu` and `cpu` to `_run_on`."""

    def _run_on(self, device: str) -> None:
        raise NotImplementedError

    def to(self, *arguments: Any, **options: Any) -> Any:
        device, arguments, options = split_device(arguments, options)
        if device is not None:
            self._run_on(engine_device(device))
        return torch.nn.Module.to(self, *arguments, **options)

    def xpu(self, device: object = None) -> Any:
        return self.to(f"xpu:{device}" if isinstance(device, int) else device or "xpu")

    def cpu(self) -> Any:
        return self.to("cpu")

    def cuda(self, device: object = None) -> Any:
        return self.to("cuda")
