"""Each family's logits against those of transformers."""

import inspect
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

PROMPT_TOKENS = 260
NEW_TOKENS = 50
TOLERANCE = 1e-3

SIZES = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
LLAMA = {"model_type": "llama", **SIZES}
MISTRAL = {"model_type": "mistral", **SIZES}
QWEN2 = {"model_type": "qwen2", **SIZES}
QWEN3 = {"model_type": "qwen3", **SIZES}
GPT2 = {"model_type": "gpt2", "vocab_size": 101, "n_embd": 42, "n_head": 3, "n_layer": 2}
GEMMA = {**SIZES, "head_dim": 16, "query_pre_attn_scalar": 10, "sliding_window": 37}
GEMMA3 = {"model_type": "gemma3_text", **GEMMA}
PHI3 = {"model_type": "phi3", **SIZES, "pad_token_id": 0}
SMOLLM3 = {"model_type": "smollm3", **SIZES, "pad_token_id": 0}
GLM = {**SIZES, "head_dim": 20, "pad_token_id": 0}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
WINDOW = {"use_sliding_window": True, "sliding_window": 37}
ORIGINAL = "original_max_position_embeddings"
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1, 1.1, 1.2, 1.5, 2, 3],
    "long_factor": [1.5, 2, 3, 5, 8, 13],
}


def scaled(**scaling):
    return {**LLAMA, "rope_theta": 500, "rope_scaling": scaling}


# As config.json has them: both sides fill in the defaults for themselves.
CONFIGS = {
    "llama": LLAMA,
    "llama-biases": {**LLAMA, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01},
    "llama-tied-head-14": {**LLAMA, "head_dim": 14, "tie_word_embeddings": True},
    "llama-288": {
        **LLAMA,
        "hidden_size": 288,
        "num_attention_heads": 6,
        "num_key_value_heads": None,
    },
    "llama-gelu": {**LLAMA, "hidden_act": "gelu", "num_key_value_heads": 1},
    "mistral-window": {**MISTRAL, "sliding_window": 37, "head_dim": 20},
    "mistral-default-heads": {
        **{key: value for key, value in MISTRAL.items() if key != "num_key_value_heads"},
        "num_attention_heads": 16,
        "head_dim": 4,
        "sliding_window": None,
    },
    "qwen2-unused-window": {**QWEN2, "sliding_window": 37, "max_window_layers": 0},
    "qwen2-late-window": {**QWEN2, **WINDOW, "max_window_layers": 1, "rope_theta": 1e6},
    "qwen3-default-head": {**QWEN3, "tie_word_embeddings": True},
    "qwen3-layer-types": {
        **QWEN3,
        **WINDOW,
        "head_dim": 18,
        "attention_bias": True,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gemma2": {"model_type": "gemma2", **GEMMA},
    "gemma2-low-caps": {
        **{"model_type": "gemma2", **GEMMA, "attention_bias": True},
        **{"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    },
    "gemma3": {
        **{**GEMMA3, "sliding_window_pattern": 2, "rope_local_base_freq": 100},
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma3-by-layer-type": {
        **{**GEMMA3, "layer_types": ["full_attention", "sliding_attention"]},
        "final_logit_softcapping": 3.0,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900},
            "sliding_attention": {"rope_type": "default", "rope_theta": 70},
        },
    },
    "gemma3-with-tower": {
        "model_type": "gemma3",
        "text_config": {**GEMMA3, "num_hidden_layers": 6, "query_pre_attn_scalar": 256},
        "vision_config": {"model_type": "siglip_vision_model", **TOWER},
    },
    "phi3": {**PHI3, "sliding_window": 37},
    "phi3-su": {**PHI3, ORIGINAL: 128, "rope_scaling": {**LONGROPE, "rope_type": "su"}},
    "phi4-mini": {
        **{**PHI3, "hidden_size": 64, "partial_rotary_factor": 0.75, "tie_word_embeddings": True},
        **{ORIGINAL: 128, "rope_scaling": LONGROPE},
    },
    "smollm3": {**SMOLLM3, "num_hidden_layers": 4},
    "smollm3-window": {**SMOLLM3, **WINDOW, "no_rope_layers": [0, 1], "mlp_bias": True},
    "glm": {"model_type": "glm", **GLM},
    "glm-whole-heads": {"model_type": "glm", **GLM, "partial_rotary_factor": 1.0},
    "glm4": {"model_type": "glm4", **GLM, "attention_bias": False},
    "gpt2": GPT2,
    "gpt2-variant": {
        **GPT2,
        "n_inner": 50,
        "activation_function": "relu",
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
    },
    "gpt2-unscaled": {**GPT2, "scale_attn_weights": False},
    "linear": scaled(type="linear", factor=2.5),
    "dynamic-in-prefill": {**scaled(type="dynamic", factor=4.0), "max_position_embeddings": 100},
    "dynamic-in-decode": {**scaled(type="dynamic", factor=4.0), "max_position_embeddings": 280},
    "llama3": scaled(
        rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **{ORIGINAL: 128}
    ),
    "yarn": {
        **QWEN2,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 300, "factor": 4.0, ORIGINAL: 128},
    },
    "yarn-tuned": scaled(
        type="yarn",
        factor=4.0,
        beta_fast=8.0,
        beta_slow=2.0,
        mscale=1.5,
        mscale_all_dim=0.5,
        truncate=False,
    ),
    "yarn-given-magnitude": scaled(type="yarn", factor=4.0, attention_factor=0.8),
    "longrope-in-prefill": {**scaled(**LONGROPE), ORIGINAL: 128},
    "longrope-in-decode": scaled(**LONGROPE, factor=3.0, **{ORIGINAL: 280}),
}


@pytest.fixture(autouse=True)
def one_thread_without_gradients():
    # Tiny matrices are far slower on several threads.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def run(driver, tmp_path):
    """Gives the greedy tokens, and the logits that each position gave."""

    def run(folder, prompt, new_tokens, device="cpu", low_bit="f32"):
        file = tmp_path / "logits"
        context = len(prompt) + new_tokens
        result = driver("logits_driver")(
            folder, low_bit, device, context, new_tokens, file, input=" ".join(map(str, prompt))
        )
        tokens = [int(token) for token in result.stdout.split()]
        assert len(tokens) == new_tokens
        return tokens, np.fromfile(file, np.float32).reshape(context - 1, -1)

    return run


def save_random_model(folder, config, dtype=torch.float32, **save_options):
    """Every matrix keeps its input's scale, so attention is sharp and positions matter."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(0 if name.endswith("bias") else 1, 0.3)
        else:
            inputs = parameter.shape[0 if ".c_" in name else 1]
            parameter.normal_(0, 1.3 / inputs**0.5)
    model.to(dtype).save_pretrained(folder, **save_options)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def reference_logits(folder, prompt, tokens):
    """One prefill, then a token at a time: with some rotary kinds, no other order is the same."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    # transformers renamed this argument within version 5.
    cache = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    output = model(torch.tensor([prompt]))
    rows = [output.logits[0]]
    for token in tokens[:-1]:
        output = model(torch.tensor([[token]]), **{cache: output[1]})
        rows.append(output.logits[0])
    return torch.cat(rows).numpy()


def assert_matches_transformers(run, folder, new_tokens=NEW_TOKENS):
    prompt = np.random.default_rng(0).integers(0, SIZES["vocab_size"], PROMPT_TOKENS).tolist()
    tokens, logits = run(folder, prompt, new_tokens)
    expected = reference_logits(folder, prompt, tokens)
    assert expected.std() > 0.5
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)

    _, scalar = run(folder, prompt, 1, device="reference")
    np.testing.assert_allclose(scalar, expected[:PROMPT_TOKENS], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits(run, tmp_path, name):
    assert_matches_transformers(run, save_random_model(tmp_path / "model", CONFIGS[name]))


def test_phi3_begins_again_when_a_reply_passes_the_short_context(run, tmp_path):
    short = 256
    folder = save_random_model(tmp_path / "model", {**CONFIGS["phi4-mini"], ORIGINAL: short})
    prompt = np.random.default_rng(0).integers(1, SIZES["vocab_size"], short - 5).tolist()
    tokens, logits = run(folder, prompt, 12)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.tensor([prompt + tokens[:-1]])
    expected = torch.cat([model(ids[:, :short]).logits[0], model(ids).logits[0, short:]])
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("published", [True, False])
def test_both_layouts_of_gemma3(run, tmp_path, published):
    folder = save_random_model(tmp_path / "model", CONFIGS["gemma3-with-tower"])
    _, expected = run(folder, [5, 6, 7], 2)
    tensors = dict(AutoModelForCausalLM.from_pretrained(folder).named_parameters())
    if published:
        tensors = {
            name.removeprefix("model.").replace("language_model.", "language_model.model."): tensor
            for name, tensor in tensors.items()
        }
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors")
    np.testing.assert_array_equal(run(folder, [5, 6, 7], 2)[1], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["llama-biases", "gpt2"])
def test_shards_in_half_precision(run, tmp_path, name, dtype):
    folder = save_random_model(tmp_path / "模型 é", CONFIGS[name], dtype, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches_transformers(run, folder, new_tokens=2)


@pytest.mark.parametrize("stored", ["head", "both", "both-different"])
def test_tied_head(run, tmp_path, stored):
    folder = save_random_model(tmp_path / "model", {**LLAMA, "tie_word_embeddings": True})
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    embedding = tensors["model.embed_tokens.weight"]
    tensors["lm_head.weight"] = embedding * (-1 if stored == "both-different" else 1)
    if stored == "head":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    assert_matches_transformers(run, folder, new_tokens=2)


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_pretrained_greedy_tokens(run, request, name):
    folder = request.getfixturevalue(name)
    text = "The history of the printing press begins in the fifteenth century, when"
    prompt = AutoTokenizer.from_pretrained(folder)(text).input_ids
    tokens, logits = run(folder, prompt, 32)

    # Each token being the likeliest after those before it is what greedy decoding means.
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model(torch.tensor([prompt + tokens[:-1]])).logits[0].numpy()
    assert tokens == expected[-32:].argmax(-1).tolist()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2 * TOLERANCE)
