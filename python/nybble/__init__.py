"""Runs large language models in 4 to 8 bits. This API needs neither torch nor transformers."""

import importlib
from typing import TYPE_CHECKING, Any

from nybble import _core, _describe, _openvino
from nybble._core import (
    Activity,
    DeviceInfo,
    ModelInfo,
    Perplexity,
    Placement,
    __version__,
    devices,
)
from nybble.encoder import Encoder, load_encoder
from nybble.errors import (
    BadFileError,
    CancelledError,
    DeviceError,
    Error,
    FileError,
    ForkError,
    InternalError,
    InvalidArgumentError,
    NetworkError,
    NotFoundError,
    NybbleWarning,
    OutOfMemoryError,
    UnsupportedError,
)
from nybble.model import Model, convert, info, load
from nybble.options import Progress
from nybble.replies import Reply, Stream, ToolCall

__all__ = [
    "Activity",
    "BadFileError",
    "CancelledError",
    "DeviceError",
    "DeviceInfo",
    "Encoder",
    "Error",
    "FileError",
    "ForkError",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "ModelInfo",
    "NetworkError",
    "NotFoundError",
    "NybbleWarning",
    "OutOfMemoryError",
    "Perplexity",
    "Placement",
    "Progress",
    "Reply",
    "Stream",
    "ToolCall",
    "UnsupportedError",
    "__version__",
    "convert",
    "devices",
    "info",
    "load",
    "load_encoder",
]

# The names of IPEX-LLM and the Intel NPU library, by module. They load on first use, with torch.
_LAZY = {
    "optimize": ("load_low_bit", "low_memory_init", "optimize_model"),
    "compiler": (
        *("CompilerConfig", "NPUAutoModel", "NPUModelForCausalLM", "NPUModelForSeq2SeqLM"),
        "compile",
    ),
    "dtypes": ("float16", "int4", "int8"),
}

_describe.add_repr(_core.Sampling, ModelInfo, Activity, Placement, DeviceInfo, Perplexity)

if _folder := _openvino.library_folder():
    _core.set_openvino_folder(_folder)

if TYPE_CHECKING:
    from nybble.compiler import CompilerConfig as CompilerConfig
    from nybble.compiler import NPUAutoModel as NPUAutoModel
    from nybble.compiler import NPUModelForCausalLM as NPUModelForCausalLM
    from nybble.compiler import NPUModelForSeq2SeqLM as NPUModelForSeq2SeqLM
    from nybble.compiler import compile as compile
    from nybble.dtypes import float16 as float16
    from nybble.dtypes import int4 as int4
    from nybble.dtypes import int8 as int8
    from nybble.optimize import load_low_bit as load_low_bit
    from nybble.optimize import low_memory_init as low_memory_init
    from nybble.optimize import optimize_model as optimize_model
else:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(f"nybble.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
