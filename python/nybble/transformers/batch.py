"""Padded batches, as transformers has them, and their rows, as the engine takes them."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nybble import _core
from nybble.errors import InvalidArgumentError, UnsupportedError
from nybble.options import GenerateOptions, request

EMBEDDED = -1  # the id of a position that was given as an embedding


class Tile(NamedTuple):
    """Pixels whose rows take the place of some placeholders."""

    column: int
    length: int
    image: _core.Image


Tiles = tuple[tuple[Tile, ...], ...]  # for each row, in order; or empty


@dataclass(frozen=True)
class Row:
    """One sequence without its padding."""

    tokens: list[int]
    splices: list[tuple[int, NDArray[np.float32]]]
    tiles: tuple[Tile, ...] = ()

    def request(self, options: GenerateOptions) -> _core.Request:
        tokens = [max(token, 0) for token in self.tokens] if self.splices else self.tokens
        for column, length, _ in reversed(self.tiles):
            tokens = [*tokens[:column], _core.IMAGE_TOKEN, *tokens[column + length :]]
        result = request(tokens, options)
        result.images = [tile.image for tile in self.tiles]
        for first, rows in self.splices:
            result.add_splice(first, rows)
        return result


@dataclass(frozen=True)
class Batch:
    """Never changed, so caches share it. NumPy, since torch would wake its threads for big ones."""

    ids: NDArray[np.int64]  # size x length
    mask: NDArray[np.bool_]  # the same; false for padding
    embeddings: tuple[tuple[int, NDArray[np.float32]], ...] = ()  # column, size x count x width
    tiles: Tiles = ()

    @staticmethod
    def of(ids: torch.Tensor | None, embeddings: torch.Tensor | None, width: int) -> Batch:
        if ids is not None and embeddings is None:
            if ids.dim() != 2 or ids.is_floating_point():
                raise InvalidArgumentError(
                    f"input_ids must be integers, batch x length, not {ids.dtype} of shape "
                    f"{tuple(ids.shape)}"
                )
            values = ids.numpy(force=True).astype(np.int64)
            if values.size and not 0 <= values.min() <= values.max() < 2**31:
                raise InvalidArgumentError("input_ids has an id that is outside the vocabulary")
            return Batch(values, np.ones(values.shape, bool))
        if embeddings is None or ids is not None:
            raise InvalidArgumentError("pass exactly one of input_ids and inputs_embeds")
        if embeddings.dim() != 3 or embeddings.shape[2] != width:
            raise InvalidArgumentError(
                f"inputs_embeds must be batch x length x {width}, not {tuple(embeddings.shape)}"
            )
        rows = embeddings.float().numpy(force=True).copy()
        shape = rows.shape[:2]
        return Batch(np.full(shape, EMBEDDED, np.int64), np.ones(shape, bool), ((0, rows),))

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def length(self) -> int:
        return int(self.ids.shape[1])

    def after(self, past: Batch | None) -> Batch:
        if past is None:
            return self
        if past.size != self.size:
            raise InvalidArgumentError(
                f"past_key_values has {past.size} rows, but the input has {self.size}"
            )
        return Batch(
            np.concatenate([past.ids, self.ids], 1),
            np.concatenate([past.mask, self.mask], 1),
            past.embeddings + tuple((past.length + at, rows) for at, rows in self.embeddings),
            past.tiles,
        )

    def showing(self, tiles: Tiles | None, rows: torch.Tensor | None) -> Batch:
        """With those tiles too. `rows` says whose tiles each row has, if not its own."""
        if not tiles:
            return self
        added = tiles if rows is None else [tiles[row] for row in rows.tolist()]
        merged = (
            {tile.column: tile for tile in (*old, *new)}
            for old, new in zip(self.tiles or [()] * self.size, added, strict=True)
        )
        ordered = tuple(tuple(row[column] for column in sorted(row)) for row in merged)
        return dataclasses.replace(self, tiles=ordered)

    def masked(self, attention_mask: torch.Tensor | None) -> Batch:
        if attention_mask is None:
            return self
        if attention_mask.shape != self.ids.shape:
            raise InvalidArgumentError(
                f"attention_mask has shape {tuple(attention_mask.shape)}, but must be "
                f"{self.ids.shape}: batch x length, with any past_key_values counted"
            )
        return dataclasses.replace(self, mask=attention_mask.bool().numpy(force=True).copy())

    def first(self, length: int) -> Batch:
        parts = tuple((at, rows[:, : length - at]) for at, rows in self.embeddings if at < length)
        tiles = tuple(tuple(tile for tile in row if tile.column < length) for row in self.tiles)
        return Batch(self.ids[:, :length], self.mask[:, :length], parts, tiles)

    def select(self, indices: torch.Tensor) -> Batch:
        chosen = indices.numpy()
        parts = tuple((at, rows[chosen]) for at, rows in self.embeddings)
        tiles = tuple(self.tiles[row] for row in np.arange(self.size)[chosen] if self.tiles)
        return Batch(self.ids[chosen], self.mask[chosen], parts, tiles)

    def check_positions(
        self, position_ids: torch.Tensor | None, count: int, may_count_padding: bool
    ) -> None:
        """Of the last `count` columns."""
        if position_ids is None:
            return
        given = position_ids.numpy(force=True)[..., -count:]
        padding = ~self.mask[:, -count:]
        accepted = [self.mask.cumsum(1) - 1] + [np.arange(self.length)] * may_count_padding
        for counted in accepted:
            if given.shape[-1] == count and ((given == counted[..., -count:]) | padding).all():
                return
        raise UnsupportedError(
            "position_ids must count each row's tokens from 0 and skip its padding, as the engine "
            "does; for others, load the model with optimize_model=False"
        )

    def has_holes(self) -> bool:
        """Whether any row has padding between two of its tokens."""
        starts = np.diff(self.mask.astype(np.int8), prepend=0) > 0
        return bool((starts.sum(1) > 1).any())

    def rows(self) -> list[Row]:
        rows = []
        for index, (ids, mask) in enumerate(zip(self.ids, self.mask, strict=True)):
            splices = [
                (int(mask[:at].sum()), part[index][kept])
                for at, part in self.embeddings
                if (kept := mask[at : at + part.shape[1]]).any()
            ]
            tiles = self.tiles[index] if self.tiles else ()
            if any(mask[at : at + length].sum() != length for at, length, _ in tiles):
                raise UnsupportedError("an image's tokens must all be there, and none be masked")
            tiles = tuple(tile._replace(column=int(mask[: tile.column].sum())) for tile in tiles)
            rows.append(Row(ids[mask].tolist(), splices, tiles))
        return rows
