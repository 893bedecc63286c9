"""A tiny random Llama with a chat template, made without torch. A token is one character."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

LETTERS = string.ascii_lowercase + " :;"
WIDTH = 64


def write_letters_model(folder):
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "vocab_size": len(LETTERS),
        "max_position_embeddings": 256,
    }
    layer = "model.layers.0"
    shapes = {
        **dict.fromkeys(["model.embed_tokens", "lm_head"], (len(LETTERS), WIDTH)),
        **{f"{layer}.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
        **{f"{layer}.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
        **{f"{layer}.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")},
        "model.norm": (WIDTH,),
    }
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    vocabulary = {"type": "BPE", "vocab": {c: i for i, c in enumerate(LETTERS)}, "merges": []}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": vocabulary, "decoder": {"type": "Fuse"}})
    )
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"
    )
    return folder
