"""The families with experts or a recurrent state."""

# ruff: noqa: F811  (fixtures of other modules, taken as arguments)

import json

import numpy as np
import pytest
import torch
from publisher_models import INNER, VOCABULARY, WIDTH, logits_of, random_prompt, save, stand_in
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_devices import environment  # noqa: F401
from test_families import (  # noqa: F401
    NEW_TOKENS,
    PROMPT_TOKENS,
    SIZES,
    assert_matches_transformers,
    one_thread_without_gradients,
    run,
)
from test_publisher_families import assert_matches
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

MIXTRAL = {"model_type": "mixtral", **SIZES, "intermediate_size": 68}  # torch wants fours
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 20}
QWEN3_MOE = {"model_type": "qwen3_moe", **SIZES, **EXPERTS}
QWEN3_5 = {
    **SIZES,
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 20,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
QWEN3_5_MOE = {
    **QWEN3_5,
    **EXPERTS,
    "model_type": "qwen3_5_moe_text",
    "shared_expert_intermediate_size": 30,
}
TOWER = {
    **{"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 2},
    **{"out_hidden_size": SIZES["hidden_size"], "num_position_embeddings": 4},
}

CONFIGS = {
    "mixtral": MIXTRAL,
    "mixtral-window": {**MIXTRAL, "sliding_window": 37, "num_local_experts": 3, "head_dim": 20},
    "qwen3_moe": {**QWEN3_MOE, "norm_topk_prob": True, "head_dim": 16, "sliding_window": 37},
    "qwen3_moe-some-dense": {
        **QWEN3_MOE,
        **{"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        **{"use_sliding_window": True, "sliding_window": 37, "attention_bias": True},
    },
    "qwen3_5_text": QWEN3_5,
    "qwen3_5_text-ends-linear": {
        **QWEN3_5,
        **{"num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"]},
        **{"linear_conv_kernel_dim": 3, "attention_bias": True, "rope_parameters": None},
    },
    "qwen3_5": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": {**QWEN3_5, "tie_word_embeddings": True},
        "vision_config": TOWER,
    },
    "qwen3_5_moe_text": {**QWEN3_5_MOE, "num_hidden_layers": 2, "full_attention_interval": 2},
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe",
        "text_config": QWEN3_5_MOE,
        "vision_config": TOWER,
    },
}


def save_model(folder, config, stacked=False):
    """As transformers saves it; or `stacked`, with the experts as it holds them in memory."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    auto = AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM
    model = auto.from_config(AutoConfig.from_pretrained(folder))
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # from heads that remember the whole prompt to forgetful ones
            parameter.copy_(torch.linspace(-6, 1, len(parameter)))
        elif parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) * 0.3)
        else:
            parameter.normal_(0, 1.3 / parameter.shape[-1] ** 0.5)
    model.save_pretrained(folder, save_original_format=not stacked)
    (folder / "config.json").write_text(json.dumps(config))
    if "vision_config" in config:  # the published folders have a head for drafting
        file = folder / "model.safetensors"
        tensors = {name: each.clone() for name, each in load_file(file).items()}
        save_file({**tensors, "mtp.fc.weight": torch.ones(4, 8)}, file, metadata={"format": "pt"})
    return folder


def tensor_names(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return set(file.keys())


def yuan(folder, **changes):
    """Yuan2's layout. The reference is Llama, with the publisher's filter before q and k."""
    model = stand_in("llama", 2)
    tensors = dict(model.named_parameters())
    for index, layer in enumerate(model.model.layers):
        prefix, attention = f"model.layers.{index}.", layer.self_attn
        gate, up = prefix + "mlp.gate_proj.weight", prefix + "mlp.up_proj.weight"
        tensors[gate], tensors[up] = tensors[up], tensors[gate]
        # Side by side, q_proj and k_proj give one head's query and key, then the next head's.
        heads = [each.weight.view(4, -1, WIDTH) for each in (attention.q_proj, attention.k_proj)]
        halves = torch.cat(heads, 1).view(2, WIDTH, WIDTH)
        for letter, half in zip("qk", halves, strict=True):
            tensors[f"{prefix}self_attn.{letter}_proj.weight"] = half

        parts = torch.nn.ModuleDict(
            {
                "conv1": torch.nn.Conv2d(WIDTH, WIDTH // 2, (2, 1), padding=(1, 0)),
                "conv2": torch.nn.Conv2d(WIDTH // 2, WIDTH, (2, 1), padding=(1, 0)),
                "output_layernorm": torch.nn.RMSNorm(WIDTH, 1e-6),
            }
        )
        for name, parameter in parts.named_parameters():
            parameter.mul_(2).add_(torch.randn_like(parameter) * 0.1)
            tensors[f"{prefix}self_attn.lf_gate.{name}"] = parameter

        def filtered(_, inputs, parts=parts):
            (x,) = inputs
            narrow = parts["conv1"](x.transpose(1, 2)[..., None])[:, :, :-1]
            wide = parts["conv2"](narrow)[:, :, :-1, 0].transpose(1, 2)
            return parts["output_layernorm"](wide + x)

        for projection in (attention.q_proj, attention.k_proj):
            projection.register_forward_pre_hook(filtered)
    config = {
        **{"model_type": "yuan", "vocab_size": VOCABULARY, "hidden_size": WIDTH},
        **{"intermediate_size": INNER, "num_hidden_layers": 2, "num_attention_heads": 4},
        **{"max_position_embeddings": 8192, "causal_mask": True, "use_flash_attention": True},
    }
    save(folder, config | changes, tensors)
    return logits_of(model)


def make(folder, name):
    if name == "yuan":
        yuan(folder)
        return folder
    return save_model(folder, CONFIGS[name], stacked=name == "qwen3_5_moe")


@pytest.mark.parametrize("name", CONFIGS)
def test_logits(run, tmp_path, name):
    assert_matches_transformers(run, make(tmp_path / "model", name), new_tokens=12)


@pytest.mark.parametrize(
    ("name", "published"),
    [("mixtral", "block_sparse_moe.experts.1.w3"), ("qwen3_moe", "mlp.experts.1.up_proj")],
)
def test_stacked_experts(run, tmp_path, name, published):
    apart = save_model(tmp_path / "apart", CONFIGS[name])
    stacked = save_model(tmp_path / "stacked", CONFIGS[name], stacked=True)
    assert f"model.layers.0.{published}.weight" in tensor_names(apart)
    assert "model.layers.0.mlp.experts.gate_up_proj" in tensor_names(stacked)
    prompt = random_prompt(20)
    np.testing.assert_array_equal(run(stacked, prompt, 3)[1], run(apart, prompt, 3)[1])


def test_a_stop_token_in_the_text_config(nybble, tmp_path):
    folder = make(tmp_path / "model", "qwen3_5")
    (folder / "generation_config.json").unlink()
    arguments = ("run", folder, "--prompt-ids", "1,2", "-n", 3, "--json")
    first = nybble.json(*arguments)["token_ids"][0]
    config = {**CONFIGS["qwen3_5"], "text_config": {**QWEN3_5, "eos_token_id": first}}
    (folder / "config.json").write_text(json.dumps(config))
    assert nybble.json(*arguments)["finish_reason"] == "stop"


def test_yuan(run, tmp_path):
    folder = tmp_path / "model"
    assert_matches(run, folder, yuan(folder), random_prompt(PROMPT_TOKENS), NEW_TOKENS)


@pytest.mark.parametrize("name", ["mixtral", "qwen3_5", "qwen3_5_moe", "yuan"])
def test_saved_in_eight_bits(run, nybble, tmp_path, name):
    folder, saved = make(tmp_path / "model", name), tmp_path / "saved"
    nybble("convert", folder, saved, "--low-bit", "sym_int8")
    prompt = random_prompt(70)
    tokens, rounded = run(folder, prompt, 5, low_bit="sym_int8")
    others, reloaded = run(saved, prompt, 5, low_bit="auto")
    assert others == tokens
    np.testing.assert_array_equal(reloaded, rounded)
    # The median row, since a near tie may choose another expert. Unrelated logits give 1.4.
    exact = run(folder, prompt, 1)[1]
    assert 0 < np.median((rounded[:70] - exact).std(1)) / exact.std() < 0.2


@pytest.mark.parametrize("low_bit", ["auto", "sym_int4"])
def test_routers_stay_in_floats(nybble, tmp_path, low_bit):
    nybble("convert", make(tmp_path / "model", "mixtral"), tmp_path / "out", "--low-bit", low_bit)
    with safe_open(tmp_path / "out/nybble.safetensors", "pt") as file:
        sizes = [
            file.get_tensor(f"model.layers.0.block_sparse_moe.{name}.weight").nbytes
            for name in ("gate", "experts.0.w1")
        ]
    # Padded to 16 x 64 and 80 x 64.
    assert sizes[0] == 16 * 64 * 4
    assert sizes[1] < 80 * 64


@pytest.mark.parametrize(("name", "op"), [("mixtral", "Experts"), ("yuan", "Convolve")])
def test_openvino_names_the_op_that_it_lacks(nybble, environment, tmp_path, name, op):
    arguments = ("run", make(tmp_path / "model", name), "--prompt-ids", "1,2", "-n", 1)
    assert op in nybble(*arguments, "--device", "openvino-cpu", env=environment, status=1).stderr


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("mixtral", {"num_experts_per_tok": 9}, "num_experts_per_tok is 9"),
        ("mixtral", {"num_local_experts": 7}, "block_sparse_moe.gate.weight has shape"),
        ("qwen3_5_text", {"layer_types": ["linear_attention"]}, "layer_types has 1 entries"),
        ("qwen3_5_text", {"layer_types": ["mamba"] * 4}, 'layer_types has "mamba"'),
        ("yuan", {"moe_config": {"moe_num_experts": 32}}, "moe_config"),
        ("yuan", {"use_shareqk": True}, "use_shareqk"),
    ],
)
def test_settings_that_cannot_run(nybble, tmp_path, name, changes, complaint):
    file = make(tmp_path / "model", name) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    assert complaint in nybble("info", file.parent, status=1).stderr


def test_yuan2_refuses_a_prompt_that_its_mask_would_cut(nybble, tmp_path):
    folder = tmp_path / "model"
    yuan(folder, reset_attention_mask=True, reset_position_ids=True, eod_token=7)
    options = ["run", folder, "--max-tokens", 1, "--json", "--prompt-ids"]
    nybble(*options, "5,6,8")
    assert "set reset_attention_mask to false" in nybble(*options, "5,7,8", status=1).stderr
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"reset_attention_mask": False}))
    nybble(*options, "5,7,8")
