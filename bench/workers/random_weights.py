"""Writes a shape with seeded random weights: speed does not depend on their values."""

import ctypes
import json
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.common.shapes import NORM_EPSILON, TRAINED_CONTEXT, Shape, Tensor
from bench.workers.gguf_settings import BF16, start_gguf
from bench.workers.protocol import serve

# Drawing billions of normal values takes minutes, so tensors are windows on one repeating stock.
# Its length is prime, so that no two rows of a matrix are equal.
STOCK_LENGTH = 4_194_301
BF16_ONE = 0x3F80


@cache
def _stock() -> NDArray[np.uint16]:
    values = np.random.default_rng(2024).normal(0, 0.02, STOCK_LENGTH).astype("<f4")
    return np.ascontiguousarray(values.view("<u2")[1::2])


def _values(shape: Shape) -> Iterator[NDArray[np.uint16]]:
    """The bf16 bits of each of shape.tensors()."""
    drawn = 0
    for tensor in shape.tensors():
        if tensor.name.endswith("norm.weight"):
            yield np.full(tensor.size, BF16_ONE, np.uint16)
        else:
            yield np.resize(np.roll(_stock(), -drawn), tensor.size)
            drawn = (drawn + math.prod(tensor.size)) % STOCK_LENGTH


def _write_folder(shape: Shape, folder: Path) -> None:
    folder.mkdir()
    config = {
        "model_type": shape.model_type,
        "architectures": [shape.model_type.title().replace("_", "") + "ForCausalLM"],
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.mlp_width,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
        "vocab_size": shape.vocabulary,
        "rope_theta": shape.rope_theta,
        "tie_word_embeddings": shape.tied_head,
        "max_position_embeddings": TRAINED_CONTEXT,
        "rms_norm_eps": NORM_EPSILON,
        "hidden_act": "silu",
        "sliding_window": None,
        "torch_dtype": "bfloat16",
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if shape.experts:
        config |= {
            "num_experts": shape.experts,
            "num_experts_per_tok": shape.chosen_experts,
            "moe_intermediate_size": shape.mlp_width,
            "norm_topk_prob": True,
        }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    index: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for tensor in shape.tensors():
        for name, size in tensor.in_folder().items():
            span = [offset, offset + 2 * math.prod(size)]
            index[name] = {"dtype": "BF16", "shape": size, "data_offsets": span}
            offset = span[1]
    header = json.dumps(index).encode()
    header = header.ljust(math.ceil(len(header) / 8) * 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for values in _values(shape):
            values.tofile(file)


def _stock_blocks(kind: gguf.GGMLQuantizationType) -> NDArray[np.uint8]:
    """Part of the stock, as llama.cpp's own quantizer rounds it."""
    import llama_cpp  # only this needs it

    count = 1021 * 256
    floats = (_stock()[:count].astype("<u4") << 16).view("<f4")
    blocks = np.empty(gguf.quant_shape_to_byte_shape((count,), kind), np.uint8)
    library = ctypes.CDLL(str(next(Path(llama_cpp.__file__).parent.glob("lib/libggml-base.so*"))))
    addresses = (ctypes.c_void_p(array.ctypes.data) for array in (floats, blocks))
    library.ggml_quantize_chunk(int(kind), *addresses, *map(ctypes.c_int64, (0, 1, count)), None)
    return blocks


def _write_gguf(shape: Shape, path: Path, kind: gguf.GGMLQuantizationType = BF16) -> None:
    """The rows of q and k keep Hugging Face's order: it changes the output, not the work."""
    writer = start_gguf(shape, path, kind)
    writer.add_tokenizer_model("no_vocab")

    def size_of(matrix: Tensor) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(matrix.size, kind))

    for tensor in shape.tensors():
        # llama.cpp wants its vectors and routers in f32.
        is_matrix = tensor.is_quantized()
        element = np.dtype("<u2" if is_matrix else "<f4")
        writer.add_tensor_info(
            tensor.gguf_name,
            tensor.size,
            element,
            size_of(tensor) if is_matrix else element.itemsize * math.prod(tensor.size),
            kind if is_matrix else None,
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    blocks = None if kind == BF16 else _stock_blocks(kind)
    for tensor, values in zip(shape.tensors(), _values(shape), strict=True):
        if not tensor.is_quantized():
            writer.write_tensor_data((values.astype("<u4") << 16).view("<f4"))
        elif blocks is None:
            writer.write_tensor_data(values)
        else:
            writer.write_tensor_data(np.resize(blocks, size_of(tensor)))
    writer.close()


def write(shape: dict[str, Any], path: str) -> dict[str, float]:
    (_write_gguf if path.endswith(".gguf") else _write_folder)(Shape(**shape), Path(path))
    return {}


def write_blocks(shape: dict[str, Any], path: str, kind: str) -> dict[str, float]:
    """A GGUF file with every matrix in that type. Repeating blocks spares minutes of quantizing."""
    _write_gguf(Shape(**shape), Path(path), gguf.GGMLQuantizationType[kind])
    return {}


if __name__ == "__main__":
    serve(write, write_blocks)
