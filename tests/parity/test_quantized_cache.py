"""What the int8, fp8 and int4 caches cost, against transformers and against the f16 cache."""

import numpy as np
import nybble as package
import pytest
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen3Config, Qwen3ForCausalLM

SHAPE = {
    "vocab_size": 128,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rope_theta": 1e6,
    "initializer_range": 0.09,
}
IDS = np.random.default_rng(0).integers(0, 128, 300).tolist()


def plant_biases(attention):
    """As in Qwen2.5: hundreds in a few channels that turn slowly, of keys and of queries."""
    attention.k_proj.bias.view(2, 64)[0, [31, 62]] = torch.tensor([300.0, -120.0])
    attention.k_proj.bias.view(2, 64)[1, [30, 61]] = torch.tensor([-200.0, 150.0])
    attention.q_proj.bias.view(4, 64)[1, 28] = 20


def plant_gains(attention):
    """As in Qwen3, whose queries' gains make up for those of its keys."""
    attention.k_norm.weight[[5, 37]] = 100
    attention.q_norm.weight[[5, 37]] = 0.01


@pytest.mark.parametrize(
    ("config", "kind", "plant"),
    [(Qwen2Config, Qwen2ForCausalLM, plant_biases), (Qwen3Config, Qwen3ForCausalLM, plant_gains)],
)
@torch.no_grad()
def test_outlier_keys_cost_little(config, kind, plant, tmp_path):
    torch.manual_seed(0)
    model = kind(config(**SHAPE)).eval()
    for layer in model.model.layers:
        plant(layer.self_attn)
    model.save_pretrained(tmp_path)
    expected = model(torch.tensor([IDS])).logits[0].numpy()

    sizes = {}
    for cache, allowed in {"f16": 0.02, "int8": 0.04, "fp8": 0.04, "int4": 0.25}.items():
        loaded = package.load(tmp_path, low_bit="f32", kv_cache=cache, context=512, threads=1)
        error = np.linalg.norm(loaded.logits(IDS) - expected) / np.linalg.norm(expected)
        assert error < allowed, cache
        assert loaded.info.kv_cache == cache
        sizes[cache] = loaded.info.cache_bytes
    assert sizes["int4"] < sizes["int8"] == sizes["fp8"] < 0.6 * sizes["f16"]


@pytest.mark.parametrize("device", ["--device=reference", "--prefill-device=openvino-cpu"])
def test_other_devices_refuse_by_name(nybble, smollm2, device):
    message = nybble("info", smollm2, device, "--kv-cache", "int8", status=1).stderr
    assert "int8" in message
    assert f"on {device.partition('=')[2]}" in message


@pytest.mark.slow
def test_perplexity_in_the_full_context(saved_smollm2, python_manual):
    """With -s, it prints the figures."""
    perplexities = {}
    for cache in ("f16", "int8", "fp8", "int4"):
        model = package.load(saved_smollm2, kv_cache=cache, context=8192)
        text = model.detokenize(model.tokenize(python_manual)[:8192])
        result = model.perplexity(text, window=8192)
        assert result.scored_tokens == 8191
        perplexities[cache] = result.perplexity
        print(
            f"{cache}: {result.perplexity:.4f}, {result.perplexity / perplexities['f16'] - 1:+.2%}"
        )
    assert perplexities["int8"] < 1.01 * perplexities["f16"]
    assert perplexities["fp8"] < 1.01 * perplexities["f16"]
    assert perplexities["int4"] < 1.15 * perplexities["f16"]
