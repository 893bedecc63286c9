"""Layers with a sliding window keep only that: in the plan, and past the end of their pool."""

import numpy as np
import nybble as package
import pytest
import torch
from test_families import CONFIGS, one_thread_without_gradients, save_random_model  # noqa: F401
from transformers import AutoModelForCausalLM

LONG = {"max_position_embeddings": 65536}
GREEDY = {"max_tokens": 70, "temperature": 0, "ignore_eos": True, "logprobs": True}


@pytest.mark.parametrize(("name", "share"), [("mistral-window", 0), ("gemma2", 0.5)])
def test_only_whole_layers_grow_with_the_context(tmp_path, name, share):
    def growth(folder, window):
        save_random_model(folder, {**CONFIGS[name], **LONG, "sliding_window": window})
        short, long = (package.info(folder, device="cpu", context=n) for n in (8192, 32768))
        return long.cache_bytes - short.cache_bytes

    whole = growth(tmp_path / "whole", 65536)
    assert whole > 0
    assert growth(tmp_path / "windowed", 100) == share * whole


def test_a_chat_that_outlasts_the_pool_follows_transformers(tmp_path):
    folder = save_random_model(tmp_path / "model", {**CONFIGS["gemma3"], **LONG})
    model = package.load(folder, device="cpu", low_bit="f32", context=8192)
    prompt = np.random.default_rng(0).integers(0, 101, 2600).tolist()
    reply = model.generate(prompt, **GREEDY).token_ids
    next_turn = prompt + reply[:-20] + [(reply[-20] + 1) % 101, 5, 6]
    result = model.generate(next_turn, **GREEDY)
    assert result.cached_tokens == len(next_turn) - 3

    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = result.token_ids
    expected = reference(torch.tensor([next_turn + tokens[:-1]])).logits[0, -len(tokens) :]
    expected = expected.log_softmax(-1)[range(len(tokens)), tokens]
    np.testing.assert_allclose(result.logprobs, expected, rtol=0, atol=2e-3)
