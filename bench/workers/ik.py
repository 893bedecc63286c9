"""Reads the logits that ik_llama.cpp's llama-perplexity saves with --kl-divergence-base."""

from pathlib import Path

import numpy as np

from bench.workers.protocol import serve
from bench.workers.scoring import SCORED, Logits, divergence


def score(path: str, reference: str) -> dict[str, float]:
    with Path(path).open("rb") as file:
        file.seek(len("_logits_"))
        length, vocabulary, count = np.fromfile(file, "<i4", 3).tolist()
        windows = iter(np.fromfile(file, "<i4", count * length).reshape(count, length).tolist())
        # A position has a scale, an offset that softmax cancels, and 16 bits for each token.
        position = np.dtype(
            [("scale", "<f4"), ("offset", "<f4"), ("steps", "<u2", vocabulary + vocabulary % 2)]
        )

        def scored_logits(window: list[int]) -> Logits:
            if next(windows) != window:
                raise RuntimeError("llama-perplexity cut the text into other tokens")
            rows = np.fromfile(file, position, SCORED.stop - SCORED.start)
            return np.asarray(rows["scale"][:, None] * rows["steps"][:, :vocabulary])

        return divergence(reference, scored_logits)


if __name__ == "__main__":
    serve(score)
