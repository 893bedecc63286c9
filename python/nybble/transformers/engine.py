"""The engine behind one model. It is reloaded to change its device or to make room."""

from __future__ import annotations

import json
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from nybble import _core
from nybble.dtypes import FOUR_BITS
from nybble.errors import (
    Error,
    InvalidArgumentError,
    NybbleWarning,
    OutOfMemoryError,
    UnsupportedError,
)
from nybble.optimize.devices import CPU, warn_on_cpu
from nybble.optimize.settings import Quantization, small_cache_variable, warn
from nybble.options import LoadOptions, load_options
from nybble.transformers.weight_sources import SourceLostError, WeightSource

_LEAST_CONTEXT = 8192
_NPU_GROUP_SIZE = 128
# An NPU takes these as they are, or rounds them to 8 bits or more, which loses next to nothing.
_SAFE_FOR_THE_NPU = ("sym_int4_g128", "sym_int4_row", "sym_int8", "fp8", "fp16", "bf16", "f32")


def engine_options(settings: Quantization, float_type: str) -> LoadOptions:
    """`float_type` is for a model that is not to be quantized."""
    return cast(LoadOptions, vars(settings) | {"low_bit": settings.low_bit or float_type})


@contextmanager
def _loading() -> Iterator[None]:
    """Hides the warnings about settings that transformers handles here."""
    with warnings.catch_warnings():
        for message in (".* which Nybble does not apply", r".*\(without a tokenizer, "):
            warnings.filterwarnings("ignore", message, NybbleWarning)
        yield


def why_unsupported(config: Mapping[str, Any]) -> str:
    """Empty if the engine has the family of this config.json."""
    try:
        with _loading():
            _core.Model.from_tensors(json.dumps(config), {}, load_options({"device": CPU}))
    except UnsupportedError as error:
        return str(error)
    except Error:
        pass  # it got as far as missing the weights
    return ""


def _usable(name: str) -> _core.Device:
    """The device or, with a warning, the CPU."""
    device = _core.Device.named(name)
    if not (problem := device.problem()):
        return device
    warn_on_cpu(name, problem)
    return _core.Device.named(CPU)


def _in_the_npus_form(options: LoadOptions) -> LoadOptions:
    """So that a save holds the codes that the NPU runs, and loading it rounds nothing again."""
    if options.get("low_bit") not in (FOUR_BITS, "sym_int4"):
        return options
    return {
        **options,
        "group_size": options.get("group_size") or _NPU_GROUP_SIZE,
        "mixed_precision": options.get("mixed_precision") or options["low_bit"] == FOUR_BITS,
    }


class Engine:
    def __init__(self, source: WeightSource, options: LoadOptions, device: str) -> None:
        """A `context` among the options is a fixed limit; without one the context grows."""
        self._source, self._options = source, options
        self._image_tokens = options.get("image_tokens")
        self._fixed_context = bool(options.get("context"))
        self.device = _usable(device)
        self._small_cache = small_cache_variable()
        self.core = self._load_source(self.device, {"kv_cache": self._cache_type(self.device)})
        self.info = self.core.info
        if not self.info.draft:  # so that no later load warns again that it was left out
            self._options = options | {"draft": None, "speculative": None}
        # What a reloaded engine must hold. The CPU's default may be far more than a device can.
        self._context = options.get("context") or min(self.info.context, _LEAST_CONTEXT)
        self._cache_tokens = options.get("cache_tokens") or self._context
        self._cache_limit: int | None = options.get("cache_tokens")
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Engine:
        return self

    def move_to(self, name: str) -> None:
        """The CPU and the GPU run the same packed weights. An NPU rounds them in its own way, so
        a move to it or from it starts from the source again.
        """
        device = _usable(name)
        with self._lock:
            if device.name == self.device.name:
                return
            changes: LoadOptions = {"kv_cache": self._cache_type(device)}
            if device.rounds_weights or self.device.rounds_weights:
                try:
                    self._replace(self._load_source(device, self._settings() | changes), device)
                    return
                except SourceLostError as lost:
                    if not self.device.rounds_weights and self._npu_needs_the_source():
                        warn(
                            f"this model stays on the {self.device.name.upper()}: the NPU would "
                            f"round its weights a second time, since {lost}; start on the NPU, "
                            'with nybble.compile or device_map="npu"'
                        )
                        return
            self._reload(device, changes)

    def reserve_context(self, tokens: int) -> None:
        """Makes room for one sequence of that length, or raises."""
        with self._lock:
            if tokens <= (context := self._context):
                return
            if self._fixed_context:
                raise InvalidArgumentError(
                    f"{tokens} tokens are more than max_context_len, which is {context}"
                )
            while context < tokens:
                context *= 2
            if tokens <= self.info.trained_context:
                context = min(context, self.info.trained_context)
            if tokens > self.info.context:
                cache_tokens = max(context, self._cache_tokens)
                self._reload(self.device, {"context": context, "cache_tokens": cache_tokens})
            self._context = min(context, self.info.context)
            self._cache_tokens = max(self._context, self._cache_tokens)

    def reserve_image(self, tokens: int) -> None:
        """Makes room for one tile that becomes so many tokens."""
        with self._lock:
            if tokens > self.info.image_tokens:
                self._reload(self.device, {"image_tokens": tokens})
                self._image_tokens = tokens

    def reserve_cache(self, tokens: int) -> None:
        """Makes room for sequences that are to be continued. It affects only their speed."""
        with self._lock:
            if tokens <= self.info.cache_tokens or self._cache_limit is not None:
                return
            tokens = max(tokens, 2 * self._cache_tokens)
            try:
                self._reload(self.device, {"cache_tokens": tokens})
                self._cache_tokens = tokens
            except OutOfMemoryError as error:
                self._cache_limit = self._cache_tokens
                warn(f"the cache cannot hold this batch, so each step computes it anew: {error}")

    def _cache_type(self, device: _core.Device) -> str | None:
        if (named := self._options.get("kv_cache")) or not self._small_cache:
            return named
        if device.has_int8_cache:
            return "int8"
        warn(f"{self._small_cache} is not applied: only the CPU has an 8-bit cache")
        return None

    def _load_source(self, device: _core.Device, changes: LoadOptions) -> _core.Model:
        options = self._options | changes | {"device": device.name}
        if device.rounds_weights and self._source.has_floats:
            options = _in_the_npus_form(options)
        with _loading():
            return self._source.load(load_options(options))

    def _npu_needs_the_source(self) -> bool:
        rotated = self._options.get("low_bit") in ("auto", FOUR_BITS)
        safe = self.info.low_bit.startswith(_SAFE_FOR_THE_NPU) and not rotated
        return self._source.has_floats and not safe

    def _settings(self) -> LoadOptions:
        """What a reloaded engine keeps of this one."""
        return {
            "context": self._context,
            "cache_tokens": self._cache_tokens,
            "image_tokens": self._image_tokens,
            "kv_cache": self.info.kv_cache,
            "threads": self._options.get("threads"),
            "vision_device": self._options.get("vision_device"),
        }

    def _reload(self, device: _core.Device, changes: LoadOptions) -> None:
        options = self._settings() | changes | {"device": device.name}
        with _loading():
            self._replace(self.core.reload(load_options(options)), device)

    def _replace(self, core: _core.Model, device: _core.Device) -> None:
        """Requests that are running end on the old engine."""
        self.core, self.info, self.device = core, core.info, device
