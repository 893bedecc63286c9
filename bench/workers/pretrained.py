"""What the benchmark derives from a real model, with transformers in the tests' environment."""

import argparse
import difflib
import inspect
from pathlib import Path
from pydoc_data.topics import topics
from types import ModuleType
from typing import Any

import gguf
import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.common.shapes import Shape
from bench.workers.gguf_settings import BF16, start_gguf
from bench.workers.importance_file import Importance, write_importance
from bench.workers.protocol import TEXT_FILE, WINDOW, WINDOWS, serve
from bench.workers.scoring import LOGITS_FILE, SCORED, WINDOWS_FILE


def _text(topic: str, module: ModuleType) -> str:
    """Prose from Python's language reference, then source code: about half of the tokens each."""
    return topics[topic][:9_000] + inspect.getsource(module)[:12_000]


def _windows(folder: str, text: str) -> torch.Tensor:
    # The peers follow tokenizer.json, whose splitting of digits AutoTokenizer leaves out.
    tokens = torch.tensor(Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids)
    return tokens[: WINDOWS * WINDOW].reshape(WINDOWS, WINDOW)


def _original(folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def reference(folder: str, path: str) -> dict[str, float]:
    """Writes what workers/scoring.py reads."""
    text = _text("types", difflib)
    windows, model = _windows(folder, text), _original(folder)
    target = Path(path)
    target.mkdir()
    (target / TEXT_FILE).write_text(text, encoding="utf-8")
    np.save(target / WINDOWS_FILE, windows.numpy())
    np.save(target / LOGITS_FILE, [model(row[None]).logits[0, SCORED].numpy() for row in windows])
    return {}


def importance(shape_fields: dict[str, Any], folder: str, path: str) -> dict[str, float]:
    """Measures each matrix's inputs as llama-imatrix does, on another text than the scored one."""
    names = {tensor.name: tensor.gguf_name for tensor in Shape(**shape_fields).tensors()}
    model = _original(folder).model
    gguf_names = {
        module: names[f"model.{name}.weight"]
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
    }
    squares: Importance = {}

    def observe(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        name = gguf_names[module]
        squares[name] = squares.get(name, 0) + inputs[0][0].square().mean(0).numpy() / WINDOWS

    for module in gguf_names:
        module.register_forward_pre_hook(observe)
    for window in _windows(folder, _text("compound", argparse)):
        model(window[None])
    write_importance(Path(path), squares)
    return {}


def write_gguf(shape_fields: dict[str, Any], folder: str, path: str) -> dict[str, float]:
    """The weights in bf16 with the vocabulary, for a Llama with SmolLM's tokenizer."""
    shape = Shape(**shape_fields)
    writer = start_gguf(shape, Path(path))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = range(shape.vocabulary)
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    added = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(tokens)))
    writer.add_token_types([control if token in added else normal for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    weights = load_file(Path(folder) / "model.safetensors")
    for tensor in shape.tensors():
        values = weights[tensor.name]
        if tensor.name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring channels, and transformers the two halves of a head.
            halves = values.reshape(-1, 2, shape.head_size // 2, shape.width)
            values = halves.transpose(1, 2).reshape(tensor.size)
        if tensor.is_quantized():
            writer.add_tensor(tensor.gguf_name, values.view(torch.uint8).numpy(), raw_dtype=BF16)
        else:
            writer.add_tensor(tensor.gguf_name, values.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {}


if __name__ == "__main__":
    serve(reference, importance, write_gguf)
