"""How far an engine's predictions are from those of the original model in f32.

A reference is a folder with a text, its tokens in windows, and the original's logits.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.workers.protocol import WINDOW

# ik_llama.cpp's tool saves only these positions of a window, so every engine is scored on them.
SCORED = slice(WINDOW // 2, WINDOW - 1)
WINDOWS_FILE, LOGITS_FILE = "windows.npy", "logits.npy"

Logits = NDArray[np.float32]


def log_softmax(logits: Logits) -> Logits:
    """Changes its argument."""
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def divergence(reference: str, scored_logits: Callable[[list[int]], Logits]) -> dict[str, float]:
    """KL(original || engine) in nats per token. `scored_logits` is called for each window."""
    windows = np.load(Path(reference) / WINDOWS_FILE)
    originals = np.load(Path(reference) / LOGITS_FILE, mmap_mode="r")
    means = []
    for window, original in zip(windows.tolist(), originals, strict=True):
        expected = log_softmax(np.array(original))
        actual = log_softmax(np.array(scored_logits(window), np.float32))
        means.append((np.exp(expected) * (expected - actual)).sum(axis=1).mean())
    return {"divergence": float(np.mean(means))}
