"""The engine behind one model. It is reopened to change its device or to make room."""

from __future__ import annotations

import json
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nybble import _core
from nybble.dtypes import FOUR_BITS
from nybble.errors import (
    Error,
    InvalidArgumentError,
    NybbleWarning,
    OutOfMemoryError,
    UnsupportedError,
)
from nybble.optimize.devices import warn_on_cpu
from nybble.optimize.folders import ENGINE_FILE
from nybble.optimize.settings import Quantization, small_cache_variable, warn
from nybble.options import LoadOptions, load_options
from nybble.transformers.weight_sources import SourceLostError, WeightSource

_LEAST_CONTEXT = 8192
_NPU_GROUP_SIZE = 128
# An NPU takes these as they are, or rounds them to 8 bits or more, which loses next to nothing.
_SAFE_FOR_THE_NPU = ("sym_int4_g128", "sym_int4_row", "sym_int8", "fp8", "fp16", "bf16", "f32")


def engine_options(settings: Quantization, float_type: str) -> LoadOptions:
    """`float_type` is for a model that is not to be quantized."""
    return {
        "low_bit": settings.low_bit or float_type,
        "keep_float": settings.keep_float,
        "mixed_precision": settings.mixed_precision,
        "group_size": settings.group_size,
        "embedding_low_bit": settings.embedding_low_bit,
        "disk_embedding": settings.disk_embedding,
        "imatrix": settings.imatrix,
    }


@contextmanager
def _loading(*said: str) -> Iterator[None]:
    """Hides the warnings `said` before, and those of what transformers handles here."""
    with warnings.catch_warnings():
        for message in (".* which Nybble does not apply", r".*\(without a tokenizer, ", *said):
            warnings.filterwarnings("ignore", message, NybbleWarning)
        yield


def why_unsupported(config: Mapping[str, Any]) -> str:
    """Empty if the engine has the family of this config.json."""
    try:
        with _loading():
            _core.Model.from_tensors(json.dumps(config), {}, load_options({"device": "cpu"}))
    except UnsupportedError as error:
        return str(error)
    except Error:
        pass  # it got as far as missing the weights
    return ""


def _usable(device: str) -> str:
    """The device or, with a warning, the CPU."""
    if device == "cpu":
        return device
    found = next((each for each in _core.devices() if each.name == device), None)
    if found is not None and found.usable:
        return device
    warn_on_cpu(device, found.problem if found else "this build has no back end for it")
    return "cpu"


def _is_npu(device: str) -> bool:
    return device.startswith("npu")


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
        self._threads = options.get("threads")
        self._disk_embedding = options.get("disk_embedding")
        self._vision_device = options.get("vision_device")
        self._image_tokens = options.get("image_tokens")
        self._fixed_context = bool(options.get("context"))
        self._device = _usable(device)
        self._kv_cache = options.get("kv_cache")
        self._small_cache = small_cache_variable()
        self.core = self._load_source(
            self._device, {"device": self._device, "kv_cache": self._cache_type(self._device)}
        )
        self.info = self.core.info
        # One that was left out has been warned of.
        self._draft: LoadOptions = {"draft": None, "speculative": None}
        if self.info.draft:
            self._draft = {"draft": options.get("draft"), "speculative": options.get("speculative")}
        # What a reopened engine must hold. The CPU's default may be far more than a device can.
        self._context = options.get("context") or min(self.info.context, _LEAST_CONTEXT)
        self._cache_tokens = options.get("cache_tokens") or self._context
        self._cache_limit: int | None = options.get("cache_tokens")
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Engine:
        return self

    @property
    def device(self) -> str:
        return self._device

    def move_to(self, device: str) -> None:
        device = _usable(device)
        with self._lock:
            if device != self._device:
                self._reopen(device, self._context, self._cache_tokens)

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
                self._reopen(self._device, context, max(context, self._cache_tokens))
            self._context = min(context, self.info.context)
            self._cache_tokens = max(self._context, self._cache_tokens)

    def reserve_image(self, tokens: int) -> None:
        """Makes room for one tile that becomes so many tokens."""
        with self._lock:
            if tokens > self.info.image_tokens:
                before, self._image_tokens = self._image_tokens, tokens
                try:
                    self._reopen(self._device, self._context, self._cache_tokens)
                except BaseException:
                    self._image_tokens = before
                    raise

    def reserve_cache(self, tokens: int) -> None:
        """Makes room for sequences that are to be continued. It affects only their speed."""
        with self._lock:
            if tokens <= self.info.cache_tokens or self._cache_limit is not None:
                return
            try:
                self._reopen(self._device, self._context, max(tokens, 2 * self._cache_tokens))
            except OutOfMemoryError as error:
                self._cache_limit = self._cache_tokens
                warn(f"the cache cannot hold this batch, so each step computes it anew: {error}")

    def _cache_type(self, device: str) -> str | None:
        if self._kv_cache:
            return self._kv_cache
        if self._small_cache and device != "cpu":
            warn(f"{self._small_cache} is not applied: only the CPU has an 8-bit cache")
        return "int8" if self._small_cache and device == "cpu" else None

    def _load_source(self, device: str, changes: LoadOptions) -> _core.Model:
        options = self._options | changes
        if _is_npu(device) and self._source.has_floats:
            options = _in_the_npus_form(options)
        with _loading():
            return self._source.load(load_options(options))

    def _npu_needs_the_source(self) -> bool:
        rotated = self._options.get("low_bit") in ("auto", FOUR_BITS)
        safe = self.info.low_bit.startswith(_SAFE_FOR_THE_NPU) and not rotated
        return self._source.has_floats and not safe

    def _reopen(self, device: str, context: int, cache_tokens: int) -> None:
        """Running requests end on the old engine.

        The CPU and the GPU run the same codes, so a saved copy serves them exactly, and spares the
        rounding. An NPU has codes of its own, so the way to it and back is through the source.
        """
        options: LoadOptions = {
            "device": device,
            "context": context,
            "cache_tokens": cache_tokens,
            "kv_cache": self.info.kv_cache if device == self._device else self._cache_type(device),
            "threads": self._threads,
            "disk_embedding": self._disk_embedding,
            "vision_device": self._vision_device,
            "image_tokens": self._image_tokens,
            **self._draft,
        }
        core, folder = None, None
        if _is_npu(device) or _is_npu(self._device):
            try:
                core = self._load_source(device, options)
            except SourceLostError as lost:
                if not _is_npu(self._device) and self._npu_needs_the_source():
                    warn(
                        f"this model stays on the {self._device.upper()}: the NPU would round its "
                        f"weights a second time, since {lost}; start on the NPU, with "
                        'nybble.compile or device_map="npu"'
                    )
                    return
        if core is None:
            core, folder = self._load_copy(options)
        self.core, self.info = core, core.info
        if self._folder is not None:
            self._folder.cleanup()
        self._folder, self._device, self._cache_tokens = folder, device, cache_tokens

    def _load_copy(
        self, options: LoadOptions
    ) -> tuple[_core.Model, tempfile.TemporaryDirectory[str]]:
        """The copy is mapped, and its folder must be kept."""
        folder = tempfile.TemporaryDirectory(prefix="nybble-", ignore_cleanup_errors=True)
        saved = Path(folder.name, "model")
        try:
            self.core.save(saved)
            with _loading("the embedding is not left on disk"):
                core = _core.Model.load(saved, load_options(options))
        except BaseException:
            folder.cleanup()
            raise
        with suppress(OSError):  # where a mapped file can lose its name, a kill leaves nothing big
            (saved / ENGINE_FILE).unlink()
        return core, folder
