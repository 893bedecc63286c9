"""Writes a model's folder as llama.cpp would have it. The gguf package supplies names and keys."""

import json
import math
import re
from collections import defaultdict

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file

ARCHITECTURES = {
    **dict.fromkeys(["mistral", "mixtral"], "llama"),
    **dict.fromkeys(["roberta", "xlm-roberta"], "bert"),
    "gemma3_text": "gemma3",
    "glm": "chatglm",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_moe": "qwen3moe",
}
INTERLEAVED = ("llama", "smollm3", "minicpm", "baichuan")
ORIGINAL = "original_max_position_embeddings"

# The writer's method, and the keys of config.json that feed it.
SETTINGS = {
    "block_count": ["num_hidden_layers", "n_layer", "num_layers"],
    "context_length": ["max_position_embeddings", "n_positions", "model_max_length", "seq_length"],
    "embedding_length": ["hidden_size", "n_embd"],
    "feed_forward_length": ["intermediate_size", "ffn_hidden_size", "n_inner"],
    "head_count": ["num_attention_heads", "n_head"],
    "head_count_kv": ["num_key_value_heads", "multi_query_group_num"],
    "key_length": ["head_dim", "kv_channels"],
    "value_length": ["head_dim"],
    "layer_norm_rms_eps": ["rms_norm_eps", "layernorm_epsilon"],
    "layer_norm_eps": ["layer_norm_eps", "layer_norm_epsilon"],
    "rope_freq_base": ["rope_theta", "rotary_emb_base"],
    "expert_count": ["num_local_experts", "num_experts"],
    "expert_used_count": ["num_experts_per_tok"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": ["shared_expert_intermediate_size"],
    "sliding_window": ["sliding_window"],
    "attn_logit_softcapping": ["attn_logit_softcapping"],
    "final_logit_softcapping": ["final_logit_softcapping"],
    "ssm_conv_kernel": ["linear_conv_kernel_dim"],
    "ssm_state_size": ["linear_key_head_dim"],
    "ssm_group_count": ["linear_num_key_heads"],
    "ssm_time_step_rank": ["linear_num_value_heads"],
}


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(kind, shape, rng, scale, variety=math.inf):
    """Any bytes, as long as each block is finite and no weight is beyond `scale`.

    Such blocks may be rare, so `variety` of them, drawn over and over, can be enough.
    """
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = math.prod(shape) // weights
    blocks = np.empty((0, size), np.uint8)
    while len(blocks) < min(count, variety):
        drawn = rng.integers(0, 256, (500, size), np.uint8)
        with np.errstate(all="ignore"):
            largest = np.abs(gguf.dequantize(drawn, kind)).max(axis=1)
        blocks = np.concatenate([blocks, drawn[largest <= scale]])
    return blocks[rng.permutation(count) % len(blocks)].reshape(*shape[:-1], -1)


def _add_rotation(writer, config, head_size):
    """Returns the tensors that stand for settings."""
    scaling = config.get("rope_scaling") or {}
    kind = scaling.get("rope_type", scaling.get("type"))
    original = config.get(ORIGINAL, scaling.get(ORIGINAL))
    glm = "glm" in config["model_type"]
    turned = int(head_size * config.get("partial_rotary_factor", 0.5 if glm else 1))
    writer.add_rope_dimension_count(turned)
    if "rope_ratio" in config:
        writer.add_rope_freq_base(10000 * config["rope_ratio"])
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))
        return {f"rope_factors_{end}.weight": scaling[f"{end}_factor"] for end in ("long", "short")}
    if kind == "llama3":
        turns = (
            original / (2 * math.pi) / config["rope_theta"] ** (np.arange(0, turned, 2) / turned)
        )
        few, many = scaling["low_freq_factor"], scaling["high_freq_factor"]
        kept = np.clip((turns - few) / (many - few), 0, 1)
        return {"rope_freqs.weight": 1 / (kept + (1 - kept) / scaling["factor"])}
    return {}


def _swap(values, axis, outer, first, second):
    """Along `axis`, seen as [outer, first, second, rest], swaps the middle two."""
    moved = np.moveaxis(values, axis, 0)
    swapped = moved.reshape(outer, first, second, -1).swapaxes(1, 2).reshape(moved.shape)
    return np.moveaxis(swapped, 0, axis)


def _linear_attention(name, values, config):
    keys = config["linear_num_key_heads"]
    ratio = config["linear_num_value_heads"] // keys
    if name.endswith("A_log"):
        values = -np.exp(values)
    if ".conv1d." in name or ".in_proj_qkv." in name:
        plain, values = np.split(values.squeeze(), [2 * keys * config["linear_key_head_dim"]])
        values = np.concatenate([plain, _swap(values, 0, 1, keys, ratio)])
    elif ".norm." not in name:
        values = _swap(values, 1 if ".out_proj." in name else 0, 1, keys, ratio)
    return name.replace("dt_bias", "dt_proj.bias"), values


def _converted(tensors, config, architecture, head_size):
    """Still under Hugging Face's names."""
    experts = defaultdict(dict)
    for name in [name for name in tensors if ".W_pack." in name]:
        for part, values in zip("qkv", np.split(tensors.pop(name), 3), strict=True):
            tensors[name.replace("W_pack", f"{part}_proj")] = values
    for name, values in tensors.items():
        if architecture in INTERLEAVED and re.search(r"\.[qk]_proj\.", name):
            values = _swap(values, 0, len(values) // head_size, 2, head_size // 2)
        elif ".linear_attn." in name:
            name, values = _linear_attention(name, values, config)
        elif architecture.startswith(("gemma", "qwen35")) and name.endswith("norm.weight"):
            values = values + 1
        elif architecture == "gpt2" and ".c_" in name:
            values = values.T
        elif "roberta" in config["model_type"] and ".position_embeddings." in name:
            values = values[2:]
        elif architecture == "chatglm":
            name = name.removeprefix("transformer.")
        name = re.sub(r"^(bert|roberta)\.", "", name)
        if found := re.fullmatch(r"(.*)\.\w+\.experts\.(\d+)\.(\w+)\.weight", name):
            part = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}.get(found[3], found[3])
            experts[f"{found[1]}.mlp.experts.{part}.weight"][int(found[2])] = values
        elif name.endswith(".experts.gate_up_proj"):
            for part, stack in zip(("gate", "up"), np.split(values, 2, 1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), stack
        elif name.endswith(".experts.down_proj"):
            yield f"{name}.weight", values
        elif not re.search(r"^pooler\.|\.attn\.bias$|position_ids|inv_freq", name):
            yield name, values
    for name, stack in experts.items():
        yield name, np.stack([stack[index] for index in range(len(stack))])


def _add_vocabulary(writer, folder, config, pre):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = {index: text for text, index in tokenizer["model"]["vocab"].items()}
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    tokens |= {index: token["content"] for index, token in added.items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([tokens[index] for index in range(config["vocab_size"])])
    kinds = {index: 3 if token["special"] else 4 for index, token in added.items()}
    writer.add_token_types([kinds.get(index, 1) for index in range(config["vocab_size"])])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder, path, store=Type.F32, pre=None, edit=None, **writer_options):
    """`store` is the matrices' type, or gives (bytes, type) for a name and its values.

    With `pre`, the name of its pre-tokenizer, the folder's BPE tokenizer goes in too.
    `edit(writer, tensors)` has the last word.
    """
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    if architecture == "gpt2":
        config["n_inner"] = config.get("n_inner") or 4 * config["n_embd"]
    if "roberta" in config["model_type"]:
        config["max_position_embeddings"] -= 2
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    given = {}
    for setting, keys in SETTINGS.items():
        if value := next((config[key] for key in keys if config.get(key)), None):
            given[setting] = value
            getattr(writer, f"add_{setting}")(value)
    head_size = given.get("key_length", given["embedding_length"] // given["head_count"])
    if architecture == "minicpm":
        writer.add_embedding_scale(config["scale_emb"])
        writer.add_residual_scale(config["scale_depth"] / math.sqrt(given["block_count"]))
        writer.add_logit_scale(config["hidden_size"] / config["dim_model_base"])
    if architecture.startswith("qwen35"):
        writer.add_ssm_inner_size(given["ssm_time_step_rank"] * config["linear_value_head_dim"])
    if pre:
        _add_vocabulary(writer, folder, config, pre)

    tensors = _add_rotation(writer, config, head_size)
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, given["block_count"])
    stored = {k: v.float().numpy() for k, v in load_file(folder / "model.safetensors").items()}
    for name, values in _converted(stored, config, architecture, head_size):
        tensors[names.get_name(name, (".weight", ".bias")) or name] = values
    if edit:
        edit(writer, tensors)
    for name, values in tensors.items():
        values, kind = np.ascontiguousarray(values, np.float32), None
        if values.ndim > 1 and not re.search("position_embd|token_types|gate_inp|conv1d", name):
            values, kind = (
                store(name, values) if callable(store) else (gguf.quantize(values, store), store)
            )
        writer.add_tensor(name, values, raw_dtype=kind)
    finish(writer)
    return path
