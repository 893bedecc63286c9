"""Runs in IPEX-LLM's own environment: `python ipex_saver.py JOBS`, a JSON list.

For each job it saves a float folder as IPEX-LLM does, and quantizes each of the original's matrices
by itself, with no rewrite, into blocks.torch.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
import transformers
from ipex_llm.ggml.quantize import ggml_tensor_qtype
from ipex_llm.transformers import AutoModelForCausalLM, convert
from ipex_llm.transformers.low_bit_linear import ggml_convert_qtype
from ipex_llm.transformers.model import save_low_bit
from safetensors.torch import load_file

# The classes that IPEX-LLM looks for in the publishers' code, by the end of a module's path.
CLASSES = {
    "minicpm": {
        "self_attn": "MiniCPMAttention",
        "0": "MiniCPMDecoderLayer",
        "1": "MiniCPMDecoderLayer",
    },
    "chatglm": {"mlp": "MLP"},
    "phi3": {"mlp": "Phi3MLP"},
    "yuan": {"self_attn": "YuanAttention"},
    "baichuan": {},
}


def is_linear(name, tensor):
    return tensor.ndim == 2 and "embed" not in name


def stand_in(settings, tensors):
    """Has the modules of a model whose code is not here, and computes nothing."""
    config = transformers.PretrainedConfig(**settings)
    model = transformers.PreTrainedModel(config)
    for name, tensor in tensors.items():
        *path, leaf = name.split(".")
        module = model
        for step in path:
            if not hasattr(module, step):
                child = type(
                    CLASSES[config.model_type].get(step, "Plain"), (torch.nn.Module,), {}
                )()
                vars(child).update(
                    settings, num_heads=config.num_attention_heads, activation_fn=None
                )
                child.head_dim = config.hidden_size // config.num_attention_heads
                weight = tensors.get(f"{'.'.join(path)}.weight")
                if step == path[-1] and weight is not None and is_linear(name, weight):
                    child = torch.nn.Linear(*weight.shape[::-1], bias=False)
                module.add_module(step, child)
            module = getattr(module, step)
        setattr(module, leaf, torch.nn.Parameter(tensor.clone(), requires_grad=False))
    return model


def save(source, target, low_bit, **options):
    source, target = Path(source), Path(target)
    settings = json.loads((source / "config.json").read_text())
    # MiniCPM's config.json leaves its model_type to its class, which saves it.
    settings.setdefault("model_type", "minicpm")
    tensors = load_file(source / "model.safetensors")
    qtype = ggml_tensor_qtype[low_bit]
    if settings["model_type"] in CLASSES:
        model = convert._optimize_pre(stand_in(settings, tensors), qtype)
        model = convert.ggml_convert_low_bit(model, qtype, optimize_model=False)
        model.config.update({"bigdl_transformers_low_bit": low_bit})
        save_low_bit(model, target)
        settings["bigdl_transformers_low_bit"] = low_bit
        (target / "config.json").write_text(json.dumps(settings))
    else:
        model = AutoModelForCausalLM.from_pretrained(source, load_in_low_bit=low_bit, **options)
        model.save_low_bit(target, max_shard_size="200KB" if len(tensors) < 99 else "10GB")
        # Its CPU kernels abort on the types with blocks of 256.
        if not low_bit.endswith("_k") and not options.get("mixed_precision"):
            with torch.inference_mode():
                torch.save(model(torch.arange(3, 43)[None]).logits[0], target / "logits.torch")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            if (source / name).exists():
                shutil.copy(source / name, target)

    if settings.get("tie_word_embeddings"):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    blocks = {}
    for name, tensor in tensors.items():
        if not is_linear(name, tensor):
            continue
        weight, kind = tensor.float(), low_bit
        if name == "lm_head.weight" and options.get("mixed_precision"):
            kind = "q6_k"
        if weight.shape[1] % 256:
            kind = {"q5_k": "asym_int5", "q6_k": "sym_int8"}.get(kind, kind)
        if name == "lm_head.weight" and settings["model_type"] == "baichuan":
            weight = torch.nn.functional.normalize(weight)
        if settings["model_type"] == "qwen2" and "down_proj" in name:
            weight = torch.nn.functional.pad(weight, (0, -weight.shape[1] % 256))
        if weight.shape[1] % 64 == 0:
            qtype = ggml_tensor_qtype[kind]
            data = ggml_convert_qtype(weight.contiguous(), qtype, in_features=weight.shape[1])
            blocks[name] = (kind, data)
    torch.save(blocks, target / "blocks.torch")


if __name__ == "__main__":
    os.environ["IPEX_LLM_LAST_LM_HEAD"] = "0"  # logits for every position
    for job in json.loads(sys.argv[1]):
        save(**job)
