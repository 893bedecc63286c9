"""IPEX-LLM's ways to decode faster or in less memory, as options of the engine.

They are speculation and a smaller cache, asked for by arguments of `generate` or by variables of
the environment.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from nybble import _core
from nybble.optimize.settings import COMPRESS_CACHE, PERFORMANCE_MODE, is_set, warn
from nybble.options import GenerateOptions

# SnapKV's budget in IPEX-LLM: the best 992 tokens, and the last 32.
_KEPT_TOKENS = 1024
_PERFORMANCE_LOOKAHEAD = 2

# The first that is given counts.
_LOOKAHEADS = ("lookahead", "prompt_lookup_num_tokens", "max_step_draft")
# They tuned when IPEX-LLM stopped drafting, which the engine works out for itself.
_MEANINGLESS = (
    *("min_step_draft", "th_stop_draft", "auto_th_stop_draft", "auto_parameters"),
    *("hf_adjust", "th_batch_num"),
)


@dataclass
class _Shortcuts:
    options: GenerateOptions = field(default_factory=GenerateOptions)
    names: list[str] = field(default_factory=list)  # as the user asked for them
    taken: bool = False


_CURRENT: ContextVar[_Shortcuts | None] = ContextVar("shortcuts", default=None)


@contextmanager
def requested(arguments: dict[str, Any], device: _core.Device) -> Iterator[None]:
    """Around one call of `generate`, whose `arguments` lose those that are handled here."""
    wanted = _Shortcuts()
    for name in _MEANINGLESS:
        arguments.pop(name, None)
    for name in _LOOKAHEADS:
        if (value := arguments.pop(name, None)) is not None and "lookahead" not in wanted.options:
            wanted.options["lookahead"] = value
            wanted.names += [name] if value else []
    wanted.options["lookup_ngram"] = arguments.pop("max_matching_ngram_size", None)

    # The CPU guesses anyway. As in IPEX-LLM, this mode turns compression off.
    if is_set(PERFORMANCE_MODE):
        if device.guesses_only_if_asked:
            wanted.options.setdefault("lookahead", _PERFORMANCE_LOOKAHEAD)
    elif is_set(COMPRESS_CACHE) and not device.compresses_cache:
        warn(f"{COMPRESS_CACHE} is not applied: only the CPU compresses its cache")
    elif is_set(COMPRESS_CACHE):
        wanted.options["compress_cache"] = _KEPT_TOKENS
        wanted.names.append(COMPRESS_CACHE)

    token = _CURRENT.set(wanted)
    try:
        yield
    finally:
        _CURRENT.reset(token)
    if not wanted.taken:
        for name in wanted.names:
            warn(f"{name} is not applied: this call ran in the loop of transformers")


def take() -> GenerateOptions:
    """For a call that runs in the engine."""
    if (wanted := _CURRENT.get()) is None:
        return {}
    wanted.taken = True
    return wanted.options
