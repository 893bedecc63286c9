"""The keyword options of loading and generating, and their translation for the engine."""

import json
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, SupportsIndex, TypedDict

from nybble import _core
from nybble.errors import InvalidArgumentError
from nybble.images import ImageInput, engine_image, image_list

StrPath = str | PathLike[str]


@dataclass(frozen=True)
class Progress:
    stage: str  # "download", "quantize", "write", "compile", "sample", "calibrate" or "measure"
    item: str  # a file's or a device's name, or empty
    done: int  # bytes; but graphs to compile, tokens to sample, steps to measure
    total: int  # 0 if unknown


class LoadOptions(TypedDict, total=False):
    """As the command line's flags of the same names. None takes the default."""

    # Written by scripts/write_options.py.
    low_bit: str | None
    group_size: int | None
    embedding_low_bit: str | None
    keep_float: str | Sequence[str] | None
    mixed_precision: bool | None
    imatrix: StrPath | None
    calibrate: bool | None
    calibration_text: str | None
    skip_divergence: bool | None
    lora: StrPath | None
    mmproj: StrPath | None
    chat_template: StrPath | None
    device: str | None
    prefill_device: str | None
    decode_device: str | None
    vision_device: str | None
    prefer: str | None
    threads: int | None
    max_memory: int | None
    context: int | None
    cache_tokens: int | None
    fit_cache: bool | None
    kv_cache: str | None
    disk_embedding: bool | None
    image_tokens: int | None
    draft: StrPath | None
    speculative: bool | None
    # End of what is written.
    on_progress: Callable[[Progress], object] | None


class SamplingOptions(TypedDict, total=False):
    """None takes the default from `info.chat_sampling`, or for a raw prompt `info.sampling`."""

    # Written by scripts/write_options.py.
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    repetition_window: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    # End of what is written.


class GenerateOptions(SamplingOptions, total=False):
    """Left out, `raw_prompt` is true but in a chat, `split_reasoning` is true if there are tools,
    and `logprobs` is true if there is `top_logprobs`. `json_schema` may be a pydantic model."""

    # Written by scripts/write_options.py.
    logit_bias: Mapping[int, float] | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    stop_tokens: Sequence[int] | None
    ignore_eos: bool | None
    json_schema: Mapping[str, Any] | str | type | None
    tools: Sequence[Mapping[str, Any]] | None
    require_tool_call: bool | None
    parallel_tool_calls: bool | None
    split_reasoning: bool | None
    raw_prompt: bool | None
    logprobs: bool | None
    top_logprobs: int | None
    reuse_prefix: bool | None
    cache_scope: str | None
    compress_cache: int | None
    lookahead: int | None
    lookup_ngram: int | None
    extra_choice: bool | None
    # End of what is written.
    images: Sequence[ImageInput] | ImageInput | None


class ChatOptions(GenerateOptions, total=False):
    drop_old_turns: bool | None  # when the conversation outgrows the context
    continue_final_message: bool | None  # the reply goes on from the last message
    adapt_messages: bool | None  # None: True. False gives the template the messages as they are


def token_ids(ids: Iterable[SupportsIndex]) -> list[int]:
    if isinstance(ids, str | bytes | bytearray):
        raise TypeError(f"token ids must be a sequence of integers, not {type(ids).__name__}")
    result = [operator.index(token) for token in ids]
    others = [token for token in result if token != _core.IMAGE_TOKEN]
    for token in (min(others, default=0), max(others, default=0)):
        if not 0 <= token < 2**31:
            raise InvalidArgumentError(f"the token id {token} is outside the vocabulary")
    return result


def _given(options: Mapping[str, object], known: Iterable[str]) -> dict[str, object]:
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(known)}")
    return {name: value for name, value in options.items() if value is not None}


def _json_text(name: str, value: Any) -> str:
    if hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    if name == "json_schema" and isinstance(value, str) and value:
        return value
    try:
        return json.dumps(value, default=dict)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} cannot be written as JSON: {error}") from None


def _assign(target: object, name: str, value: object) -> None:
    if isinstance(value, str) and isinstance(getattr(target, name), list):
        value = [value]
    if name == "draft" and isinstance(value, PathLike):
        value = fspath(value)
    try:
        setattr(target, name, value)
    except TypeError:
        raise InvalidArgumentError(
            f"{name} cannot be {value!r}: the type is wrong, or the number is out of range"
        ) from None


def load_options(options: LoadOptions) -> _core.LoadOptions:
    result = _core.LoadOptions()
    for name, value in _given(options, LoadOptions.__annotations__).items():
        _assign(result, name, value)
    if (on_progress := options.get("on_progress")) is not None:
        if not callable(on_progress):
            raise InvalidArgumentError(f"on_progress must be a function, not {on_progress!r}")
        result.on_progress = lambda *fields: on_progress(Progress(*fields))
    return result


def request(prompt: list[int], options: GenerateOptions) -> _core.Request:
    result = _core.Request()
    result.prompt = prompt
    result.raw_prompt = True
    result.logprobs = bool(options.get("top_logprobs"))
    result.split_reasoning = bool(options.get("tools"))
    for name, value in _given(options, GenerateOptions.__annotations__).items():
        if name == "images":
            value = [engine_image(image) for image in image_list(value)]
        elif name in ("json_schema", "tools"):
            value = _json_text(name, value)
        elif name == "logit_bias" and isinstance(value, Mapping):
            value = list(value.items())
        _assign(result, name, value)
    return result


def route_options(options: Mapping[str, object]) -> _core.RouteOptions:
    result = _core.RouteOptions()
    for name, value in _given(options, options).items():
        _assign(result, name, value)
    result.check()
    return result
