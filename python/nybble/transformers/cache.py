"""`past_key_values` for a model in the engine."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NoReturn, cast

import torch
from transformers import Cache, DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast

from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.transformers.batch import Batch

# What this version of transformers calls the cache, in arguments and in outputs.
CACHE_NAME = next(
    field.name
    for field in dataclasses.fields(CausalLMOutputWithPast)
    if field.name in ("cache", "past_key_values")
)


@functools.cache
def _crop_to_zero_keeps_all() -> bool:
    """Early versions of transformers read 0 as the length to keep, later ones as that to remove."""
    cache = DynamicCache()
    cache.update(torch.zeros(1, 1, 1, 1), torch.zeros(1, 1, 1, 1), 0)
    cache.crop(0)
    return bool(cache.get_seq_length())


class TokenCache(DynamicCache):
    """Holds the inputs so far. The engine keeps their keys and values, and finds them by content.

    So a copy is cheap, and a cache whose rows the engine has evicted is slower but still right.
    """

    def __init__(self, layer_count: int) -> None:
        Cache.__init__(self, layers=[])
        self.layer_count = layer_count
        self.batch: Batch | None = None

    @classmethod
    def adopt(cls, cache: object, layer_count: int) -> TokenCache:
        """An empty cache of transformers becomes one of ours in place, as callers expect."""
        if isinstance(cache, cls):
            return cache
        if cache is None:
            return cls(layer_count)
        if not isinstance(cache, Cache) or cache.get_seq_length() > 0:
            raise InvalidArgumentError(
                "past_key_values must be an empty Cache, or one that a Nybble model returned"
            )
        cache.__dict__.clear()
        cache.__class__ = cls
        cls.__init__(cache, layer_count)
        return cast(TokenCache, cache)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return 0 if self.batch is None else self.batch.length

    def reset(self) -> None:
        self.batch = None

    def crop(self, length: int) -> None:
        """A negative number removes that many positions, and a positive one keeps that many."""
        if self.batch is not None and not (length == 0 and _crop_to_zero_keeps_all()):
            kept = max(self.batch.length + length, 0) if length < 0 else length
            self.batch = self.batch.first(int(kept)) if kept else None

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        if self.batch is not None:
            self.batch = self.batch.select(torch.as_tensor(indices).cpu())

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.batch is not None:
            self.batch_select_indices(torch.arange(self.batch.size).repeat_interleave(repeats))

    def __len__(self) -> int:
        return 0 if self.batch is None else self.layer_count

    def __repr__(self) -> str:
        return f"TokenCache(length={self.get_seq_length()})"

    def _no_tensors(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(
            "the engine does not hand out keys and values; get_seq_length() gives their number, "
            "and a model loaded with optimize_model=False has the tensors"
        )

    __getitem__ = __iter__ = update = to_legacy_cache = _no_tensors
