"""Small random models in the layouts of the families that transformers lacks.

Each maker writes a folder, and returns a function that gives the logits of a prompt and the tokens
after it. Those come from a class of transformers that holds the same weights under its own names.
The first ChatGLM is like no such class, and is written out here.
"""

import json
import math

import torch
from safetensors.torch import save_file
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

VOCABULARY, WIDTH, INNER = 101, 48, 70
MASK, GMASK, SOP = 96, 97, 100


def random_tensor(name, *shape):
    if len(shape) == 2:
        return torch.randn(shape) * 1.3 / shape[1] ** 0.5
    return torch.randn(shape) * 0.3 + name.endswith("weight")


def stand_in(model_type, layers, heads=4, **settings):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER}
    counts = {"num_attention_heads": heads, "num_key_value_heads": heads, "pad_token_id": None}
    config = AutoConfig.for_model(
        model_type, num_hidden_layers=layers, **{**sizes, **counts, **settings}
    )
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.requires_grad_(False)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.copy_(random_tensor(name, *parameter.shape))
    return model


def save(folder, config, tensors):
    folder.mkdir()
    code = {name: f"remote.{name}" for name in ("AutoConfig", "AutoModel", "AutoModelForCausalLM")}
    (folder / "config.json").write_text(json.dumps({**config, "auto_map": code}))
    (folder / "remote.py").write_text("raise RuntimeError('the remote code ran')")
    copies = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})


def renamed(model, fused, names):
    """Its tensors with q, k and v joined as `fused`, and then each of `names` replaced."""
    tensors = dict(model.named_parameters())
    for name in [name for name in tensors if "q_proj" in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        tensors[name.replace("self_attn.q_proj", fused)] = torch.cat(parts)
    for old, new in names.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return tensors


def logits_of(model):
    return lambda prompt, tokens: model(torch.tensor([prompt + tokens])).logits[0]


def minicpm(folder, layers=2):
    settings = {"num_key_value_heads": 2, "rms_norm_eps": 1e-5}
    model = stand_in("llama", layers, **settings)
    model.lm_head.weight.copy_(model.model.embed_tokens.weight)
    scales = {"scale_emb": 12, "scale_depth": 1.9, "dim_model_base": 32}
    config = {
        **{"architectures": ["MiniCPMForCausalLM"], "vocab_size": VOCABULARY, "hidden_size": WIDTH},
        **{"intermediate_size": INNER, "num_hidden_layers": layers, "num_attention_heads": 4},
    }
    tensors = {name: each for name, each in model.named_parameters() if name != "lm_head.weight"}
    save(folder, config | settings | scales, tensors)

    model.model.embed_tokens.weight *= scales["scale_emb"]
    model.lm_head.weight /= WIDTH / scales["dim_model_base"]
    for layer in model.model.layers:
        for last in (layer.self_attn.o_proj, layer.mlp.down_proj):
            last.weight *= scales["scale_depth"] / math.sqrt(layers)
    return logits_of(model)


def qwen(folder, layers=2, trained=512, first_release=False, extended=True):
    model = stand_in("qwen2", layers)
    names = {
        **{"model.embed_tokens": "transformer.wte", "model.layers": "transformer.h"},
        **{"model.norm": "transformer.ln_f", "self_attn.o_proj": "attn.c_proj"},
        **{"input_layernorm": "ln_1", "post_attention_layernorm": "ln_2"},
        **{"gate_proj": "w2", "up_proj": "w1", "down_proj": "c_proj"},
    }
    keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    if first_release:
        keys = ("n_embd", "ffn_hidden_size", "n_layer", "n_head")
    config = {
        **dict(zip(keys, (WIDTH, 2 * INNER, layers, 4), strict=True)),
        **{"model_type": "qwen", "vocab_size": VOCABULARY, "kv_channels": 12, "no_bias": True},
        **{"seq_length": trained, "rotary_emb_base": 500, "rotary_pct": 1.0},
        **{"use_dynamic_ntk": extended, "use_logn_attn": extended},
    }
    save(folder, config, renamed(model, "attn.c_attn", names))

    def logits(prompt, tokens):
        alpha = max(2 ** math.ceil(math.log2(len(prompt) / trained) + 1) - 1, 1) if extended else 1
        stretched = stand_in("qwen2", layers, rope_theta=500 * alpha ** (12 / 10))
        lengths = torch.arange(1, len(prompt + tokens) + 1)[:, None]
        growth = (lengths.log() / math.log(trained)).clamp(min=1) if extended else 1
        for layer in stretched.model.layers:
            layer.self_attn.q_proj.register_forward_hook(lambda _, __, output: output * growth)
        return logits_of(stretched)(prompt, tokens)

    return logits


def baichuan(folder, layers=2, alibi=False, second=False, **changes):
    heads = 6 if alibi else 4  # like 40, not a power of two
    vocabulary = changes.get("vocab_size", VOCABULARY)
    model = stand_in("llama", layers, heads, vocab_size=vocabulary)
    model.lm_head.weight *= 0.5 + torch.rand(vocabulary, 1)
    config = {
        **{"model_type": "baichuan", "vocab_size": vocabulary, "hidden_size": WIDTH},
        **{"intermediate_size": INNER, "num_hidden_layers": layers, "num_attention_heads": heads},
        "model_max_length" if alibi else "max_position_embeddings": 4096,
    }
    if vocabulary == VOCABULARY and not second:  # no published model's, so it does not tell
        config["normalize_head"] = False
    save(folder, config | changes, renamed(model, "self_attn.W_pack", {}))
    if second:
        model.lm_head.weight.copy_(functional.normalize(model.lm_head.weight))
    if not alibi:
        return logits_of(model)

    def logits(prompt, tokens):
        ids = torch.tensor([prompt + tokens])
        slopes = build_alibi_tensor(torch.ones_like(ids), heads, torch.float32)
        mask = slopes + torch.full((ids.shape[1],) * 2, -torch.inf).triu(1)
        # At position 0 nothing is rotated.
        return model(ids, attention_mask=mask[None], position_ids=ids * 0).logits[0]

    return logits


def chatglm(folder, layers=2, groups=2, rotary=None, **changes):
    """ChatGLM2, ChatGLM3 and GLM-4. `rotary` has the same settings as transformers takes them."""
    vocabulary = changes.get("padded_vocab_size", VOCABULARY)
    settings = {"head_dim": 16, "num_key_value_heads": groups or 4, "rms_norm_eps": 1e-5}
    model = stand_in("glm", layers, vocab_size=vocabulary, **settings, **rotary or {})
    names = {
        "model.embed_tokens": "transformer.embedding.word_embeddings",
        "model.layers": "transformer.encoder.layers",
        "model.norm": "transformer.encoder.final_layernorm",
        **{"lm_head": "transformer.output_layer", "self_attn.o_proj": "self_attention.dense"},
        **{"gate_up_proj": "dense_h_to_4h", "down_proj": "dense_4h_to_h"},
    }
    config = {
        **{"model_type": "chatglm", "padded_vocab_size": vocabulary, "hidden_size": WIDTH},
        **{"ffn_hidden_size": INNER, "num_layers": layers, "num_attention_heads": 4},
        **{"multi_query_attention": groups > 0, "multi_query_group_num": 2, "kv_channels": 16},
        **{"add_qkv_bias": True, "add_bias_linear": False, "seq_length": 8192},
        **{"apply_query_key_layer_scaling": True, "quantization_bit": 0, "pre_seq_len": None},
    }
    tensors = renamed(model, "self_attention.query_key_value", names)
    tensors["transformer.rotary_pos_emb.inv_freq"] = torch.ones(4)
    save(folder, config | changes, tensors)
    return logits_of(model)


def chatglm1(folder, layers=2):
    heads, size = 3, 16
    shapes = {"transformer.final_layernorm": (WIDTH,)}
    for layer in range(layers):
        modules = {
            **{"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)},
            **{"attention.query_key_value": (3 * WIDTH, WIDTH), "attention.dense": (WIDTH, WIDTH)},
            **{"mlp.dense_h_to_4h": (INNER, WIDTH), "mlp.dense_4h_to_h": (WIDTH, INNER)},
        }
        shapes |= {f"transformer.layers.{layer}.{name}": each for name, each in modules.items()}
    torch.manual_seed(0)
    table = random_tensor("", VOCABULARY, WIDTH)
    tensors = {"transformer.word_embeddings.weight": table, "lm_head.weight": table}
    for module, shape in shapes.items():
        tensors[f"{module}.weight"] = random_tensor("weight", *shape)
        tensors[f"{module}.bias"] = random_tensor("bias", shape[0])
    tensors["transformer.layers.0.attention.rotary_emb.inv_freq"] = torch.ones(size // 4)
    config = {
        **{"model_type": "chatglm", "vocab_size": VOCABULARY, "hidden_size": WIDTH},
        **{"inner_hidden_size": INNER, "num_layers": layers, "num_attention_heads": heads},
        **{"position_encoding_2d": True, "max_sequence_length": 2048, "layernorm_epsilon": 1e-5},
        **{"mask_token_id": MASK, "gmask_token_id": GMASK, "bos_token_id": SOP},
    }
    save(folder, config, tensors)

    def apply(module, x):
        weight, bias = (tensors[f"transformer.{module}.{part}"] for part in ("weight", "bias"))
        return (
            x @ weight.T + bias if weight.ndim == 2 else torch.layer_norm(x, (WIDTH,), weight, bias)
        )

    def rotate(x, axes):
        halves = []
        for half, positions in zip(x.chunk(2, -1), axes, strict=True):
            angles = positions[:, None] * 10000 ** -(torch.arange(0, size // 2, 2) / (size // 2))
            turned = torch.complex(*half.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
            halves += [turned.real, turned.imag]
        return torch.cat(halves, -1)

    def logits(prompt, tokens):
        rows = torch.arange(len(prompt + tokens))
        context, blank = prompt.index(SOP), prompt.index(GMASK if GMASK in prompt else MASK)
        axes = (torch.where(rows < context, rows, blank), (rows - context + 1).clamp(min=0))
        seen = (rows <= rows[:, None]) | (rows < context)
        x = table[prompt + tokens]
        for layer in (f"layers.{index}" for index in range(layers)):
            x = apply(f"{layer}.input_layernorm", x)
            mixed = apply(f"{layer}.attention.query_key_value", x).view(-1, heads, 3 * size)
            q, k, v = mixed.transpose(0, 1).chunk(3, -1)
            mixed = functional.scaled_dot_product_attention(
                rotate(q, axes), rotate(k, axes), v, seen
            )
            mixed = apply(f"{layer}.attention.dense", mixed.transpose(0, 1).flatten(1))
            x = apply(f"{layer}.post_attention_layernorm", x * math.sqrt(2 * layers) + mixed)
            inner = functional.gelu(apply(f"{layer}.mlp.dense_h_to_4h", x), approximate="tanh")
            x = x * math.sqrt(2 * layers) + apply(f"{layer}.mlp.dense_4h_to_h", inner)
        return apply("final_layernorm", x) @ table.T

    return logits


def variant(maker, **settings):
    return lambda folder, **more: maker(folder, **settings, **more)


MAKERS = {
    "minicpm": minicpm,
    "qwen": variant(qwen, first_release=True),
    "qwen-long-prompt": variant(qwen, trained=100),
    "qwen-long-reply": variant(qwen, trained=280),
    "qwen-unextended": variant(qwen, trained=100, extended=False),
    "baichuan-7b": baichuan,
    "baichuan-13b": variant(baichuan, alibi=True),
    "baichuan2-7b": variant(baichuan, second=True, z_loss_weight=0),
    "baichuan2-13b": variant(baichuan, second=True, alibi=True, z_loss_weight=0),
    "chatglm1": chatglm1,
    "chatglm2": chatglm,
    "chatglm-ungrouped": variant(chatglm, groups=0),
    "glm4-as-chatglm": variant(chatglm, rope_ratio=500, rotary={"rope_theta": 5e6}),
}


def random_prompt(length):
    """Ends as the first ChatGLM's prompts do. To the others these are tokens like any."""
    ids = torch.randint(3, MASK, (length - 2,), generator=torch.Generator().manual_seed(0))
    return [*ids.tolist(), GMASK, SOP]
