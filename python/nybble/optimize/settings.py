"""IPEX-LLM's options: which apply, which have no meaning here, and which are refused."""

import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from nybble import _core
from nybble.errors import InvalidArgumentError, NybbleWarning, UnsupportedError
from nybble.options import LoadOptions, StrPath, load_options

FLOAT_LOW_BITS = {torch.float32: "f32", torch.float16: "fp16", torch.bfloat16: "bf16"}

# They steered IPEX-LLM's own placement and rewriting, and do not change what a model computes.
_MEANINGLESS = ("cpu_embedding", "replace_embedding", "disable_optimize_pre", "lightweight_bmm")

# For each: the value that asks for nothing, and what any other asks for.
_MISSING = {
    "gguf_file": (None, "it; use from_gguf"),
    "quantization_config": (None, "the quantizers of transformers; use load_in_low_bit"),
    "model_hub": ("huggingface", "any hub but Hugging Face's; download the model to a folder"),
    "pipeline_parallel_stages": (1, "splitting a model over several GPUs"),
}

COMPRESS_CACHE = "IPEX_LLM_COMPRESS_KV_CACHE"
PERFORMANCE_MODE = "IPEX_LLM_PERFORMANCE_MODE"
# The first that is in the environment decides.
_SMALL_CACHE = ("BIGDL_QUANTIZE_KV_CACHE", "IPEX_LLM_QUANTIZE_KV_CACHE", "IPEX_LLM_LOW_MEM")


@dataclass(frozen=True)
class Quantization:
    """Each field is the engine's load option of that name."""

    low_bit: str | None  # None quantizes nothing
    keep_float: tuple[str, ...] = ()  # substrings of a module's dotted path
    mixed_precision: bool = False  # the output head in 8 bits
    group_size: int = 0  # 0 takes the type's own
    embedding_low_bit: str | None = None
    disk_embedding: bool = False
    imatrix: StrPath | None = None


def quantization(
    low_bit: str | None,
    keep_float: str | Iterable[str] | None,
    mixed_precision: bool,
    arguments: dict[str, Any],
) -> Quantization:
    """Takes the other options that it needs out of `arguments`."""
    group_size = arguments.pop("group_size", None) or 0
    embedding = arguments.pop("embedding_qtype", None)
    on_disk = bool(arguments.pop("disk_embedding", False))
    old_imatrix = arguments.pop("imatrix_file", None)
    imatrix = arguments.pop("imatrix", None) or old_imatrix
    options: LoadOptions = {
        "low_bit": "f32" if low_bit is None else low_bit,
        "group_size": group_size,
    }
    options |= {"embedding_low_bit": embedding, "disk_embedding": on_disk}
    _core.check_low_bit_options(load_options(options))
    names = (keep_float,) if isinstance(keep_float, str) else tuple(keep_float or ())
    if not all(isinstance(name, str) and name for name in names):
        raise InvalidArgumentError(
            f"modules_to_not_convert is {keep_float!r}, but must list parts of modules' names"
        )
    return Quantization(
        low_bit, names, bool(mixed_precision), group_size, embedding, on_disk, imatrix
    )


def refuse_missing(arguments: dict[str, Any]) -> None:
    """Raises if `arguments` ask for what Nybble lacks, and removes those that ask for nothing."""
    for name, (neutral, feature) in _MISSING.items():
        value = arguments.pop(name, None)
        if value is not None and value != neutral:
            raise UnsupportedError(f"{name} cannot be used: Nybble does not support {feature}")


def screen(arguments: dict[str, Any]) -> None:
    """The same for a call that loads a model."""
    refuse_missing(arguments)
    for name in _MEANINGLESS:
        arguments.pop(name, None)
    for name in ("speculative", "lookahead"):
        if not arguments.get(name):
            arguments.pop(name, None)


def is_set(variable: str) -> bool:
    return os.environ.get(variable) == "1"


def small_cache_variable() -> str:
    """The variable of the environment that asks for an 8-bit cache; empty if none does."""
    name = next((name for name in _SMALL_CACHE if name in os.environ), "")
    return name if is_set(name) else ""


def warn_of_unused_variables() -> None:
    """For a model that generates outside the engine."""
    for name in filter(is_set, (small_cache_variable(), COMPRESS_CACHE, PERFORMANCE_MODE)):
        warn(f"{name} is not applied: the model is not in the engine")


def parse_dtype(value: Any) -> Any:
    """A float dtype of torch, "auto" or None."""
    dtype = getattr(torch, value, value) if isinstance(value, str) else value
    if dtype is None or dtype == "auto" or dtype in FLOAT_LOW_BITS:
        return dtype
    raise InvalidArgumentError(
        f"the dtype is {value!r}, but must be float32, float16, bfloat16 or auto"
    )


def warn(message: str) -> None:
    """Warns at the nearest line outside Nybble, torch and transformers."""
    frame, level = sys._getframe(), 1
    libraries = ("nybble", "torch", "transformers")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in libraries:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NybbleWarning, stacklevel=level)
