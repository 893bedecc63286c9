"""Embeddings and reranking."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nybble import _core
from nybble._core import ModelInfo
from nybble.options import LoadOptions, StrPath, load_options

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack


class Encoder:
    """A model such as BERT; `nybble.load_encoder` makes one. Calls from threads take turns.

    A text that is longer than the context is read whole, in windows, with a NybbleWarning that
    says so. `truncate=True` cuts it, and `truncate=False` refuses it. `prefix` goes before each
    text, or before the query; None takes the model's default prompt, if it has one.
    """

    def __init__(self, core: _core.Encoder) -> None:
        self._core = core

    @property
    def info(self) -> ModelInfo:
        return self._core.info

    def embed(
        self, texts: str | Iterable[str], *, truncate: bool | None = None, prefix: str | None = None
    ) -> NDArray[np.float32]:
        """A row for each text; for a lone string, one vector."""
        rows = self._core.encode(None, _listed(texts), truncate, prefix)
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool | None = None,
        prefix: str | None = None,
    ) -> NDArray[np.float32]:
        """A score for each document, highest for the most relevant; or a row, of several labels."""
        rows = self._core.encode(query, _listed(documents), truncate, prefix)
        return rows.reshape(-1) if rows.shape[1] == 1 else rows


def _listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def load_encoder(model: StrPath, **options: Unpack[LoadOptions]) -> Encoder:
    """Loads an embedding model or a reranker, from a folder, a GGUF file or a Hugging Face id."""
    return Encoder(_core.Encoder.load(model, load_options(options)))
