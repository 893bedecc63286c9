"""The coarse head against the whole one, on real models and real text."""

import numpy as np
import nybble as package
import pytest

WINDOW = 256


def compare(folder, text, tokens):
    """For each position: whether the top token is the same, and how far the distribution moved."""
    whole, coarse = (
        package.load(folder, context=WINDOW, threads=1, coarse_head=flag) for flag in (False, True)
    )
    assert coarse.info.weight_bytes > whole.info.weight_bytes
    ids = whole.tokenize(text)
    same, moved = [], []
    for first in np.linspace(0, len(ids) - WINDOW, -(-tokens // WINDOW), dtype=int):
        window = ids[first : first + min(tokens, WINDOW - 1)]
        expected, actual = whole.logits(window), coarse.logits(window)
        assert (expected == actual).mean() < 0.1
        same += list(expected.argmax(1) == actual.argmax(1))
        moved += list(np.abs(softmax(expected) - softmax(actual)).sum(1) / 2)
    return np.array(same), np.array(moved)


def softmax(logits):
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def test_a_short_text(saved_smollm2, python_manual):
    same, moved = compare(saved_smollm2, python_manual[:4000], 64)
    assert same.all()
    assert moved.mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("model", "tokens"), [("smollm2", 6144), ("gpt2", 2048)])
def test_the_top_token_stays(request, python_manual, model, tokens):
    """With -s, it prints the figures that docs/speculation.md has."""
    same, moved = compare(request.getfixturevalue(model), python_manual, tokens)
    print(f"{model}: {same.sum()} of {same.size} the same, {moved.mean():.2%} of probability moved")
    assert same.mean() >= 0.999
