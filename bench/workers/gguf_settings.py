"""A shape's dimensions as a GGUF file states them."""

from pathlib import Path

import gguf

from bench.common.shapes import NORM_EPSILON, TRAINED_CONTEXT, Shape

BF16 = gguf.GGMLQuantizationType.BF16
GGUF_ARCHITECTURES = {"qwen2": "qwen2", "qwen3_moe": "qwen3moe"}


def start_gguf(shape: Shape, path: Path, kind: gguf.GGMLQuantizationType = BF16) -> gguf.GGUFWriter:
    """A writer that still needs the tokenizer and the tensors."""
    writer = gguf.GGUFWriter(path, GGUF_ARCHITECTURES.get(shape.model_type, "llama"))
    if kind == BF16:
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen_experts)
        writer.add_expert_feed_forward_length(shape.mlp_width)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_context_length(TRAINED_CONTEXT)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    return writer
