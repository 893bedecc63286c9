"""The forward pass: logits for a batch, from requests that generate nothing."""

import itertools
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from nybble.transformers.batch import Batch, Row
from nybble.transformers.engine import Engine

# Each row may hold a page of the cache that is partly full, and a copy of it while it runs.
_SPARE_TOKENS = 128


def logits(engine: Engine, batch: Batch, count: int, continued: bool) -> NDArray[np.float32]:
    """Size x count x vocabulary, for the last `count` columns; zeros at padding.

    `continued` says that the rows will come again, longer, and so should all stay in the cache.
    """
    rows = batch.rows()
    engine.reserve_context(max(len(row.tokens) for row in rows))
    if continued and len(rows) > 1:
        engine.reserve_cache(max(_cache_tokens(rows), engine.core.stepping_cache_tokens(len(rows))))
    result = np.zeros((batch.size, count, engine.info.vocabulary), np.float32)

    # Beams start out equal, and the engine would compute equal rows of one step side by side.
    originals: dict[tuple[object, ...], int] = {}
    copies, streams = [], []
    with ExitStack() as running:
        for index, row in enumerate(rows):
            key = (batch.ids[index], batch.mask[index], *(part for _, part in row.splices))
            original = originals.setdefault((*(array.tobytes() for array in key), row.tiles), index)
            columns = np.flatnonzero(batch.mask[index, -count:])
            if original != index:
                copies.append((index, original))
            elif len(columns):
                request = row.request({"max_tokens": 0})
                request.logits_from = len(row.tokens) - len(columns)
                stream = engine.core.submit(request)
                streams.append((index, iter(columns), running.enter_context(closing(stream))))
        for index, places, stream in streams:
            for event in stream:
                if event.kind == "logits":
                    result[index, next(places)] = event.logits
    for index, original in copies:
        result[index] = result[original]
    return result


def _cache_tokens(rows: list[Row]) -> int:
    """What the rows take together, with a shared prefix counted once."""
    total = sum(len(row.tokens) + _SPARE_TOKENS for row in rows)
    if not any(row.splices or row.tiles for row in rows):
        for one, other in itertools.pairwise(sorted(row.tokens for row in rows)):
            total -= next(
                (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one)
            )
    return total
