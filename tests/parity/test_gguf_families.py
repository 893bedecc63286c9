"""Each family gives the same logits from a GGUF file as from the folder that it was made of."""

# ruff: noqa: F811  (fixtures of other modules, taken as arguments)

import json
import re

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf_files import ORIGINAL, convert
from publisher_models import baichuan, chatglm, minicpm, qwen, variant
from test_encoders import QUERY, encode, minilm, tiny, tokenizer  # noqa: F401
from test_families import (  # noqa: F401
    LONGROPE,
    SIZES,
    one_thread_without_gradients,
    run,
    save_random_model,
)

# Published configs spell out what a converter reads.
DECODER = {**SIZES, "rms_norm_eps": 1e-3, "rope_theta": 500.0, "pad_token_id": 0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 9}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 22}
HYBRID = {
    **{"num_hidden_layers": 4, "head_dim": 32, "partial_rotary_factor": 0.25},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4},
    **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
}
GPT2 = {"n_embd": 42, "n_head": 3, "n_layer": 2, "n_positions": 64, "n_ctx": 64}


def native(model_type, base=DECODER, **settings):
    return lambda folder: save_random_model(folder, {"model_type": model_type, **base, **settings})


MAKERS = {
    "llama": native("llama", attention_bias=True, mlp_bias=True, head_dim=14),
    "llama3": native("llama", tie_word_embeddings=True, rope_scaling={**LLAMA3, ORIGINAL: 32}),
    "linear": native("llama", rope_scaling={"rope_type": "linear", "factor": 2.5}),
    "mistral": native("mistral", sliding_window=9),
    "mixtral": native("mixtral", num_local_experts=3, num_experts_per_tok=2),
    "qwen2": native("qwen2", rope_scaling={"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128}),
    "qwen3": native("qwen3", head_dim=18, tie_word_embeddings=True),
    "qwen3_moe": native("qwen3_moe", **EXPERTS, head_dim=16, norm_topk_prob=True),
    "qwen3_5": native("qwen3_5_text", **HYBRID),
    "qwen3_5_moe": native(
        "qwen3_5_moe_text", **HYBRID, **EXPERTS, shared_expert_intermediate_size=30
    ),
    "gpt2": native("gpt2", GPT2, vocab_size=101, layer_norm_epsilon=1e-3),
    "gemma2": native("gemma2", **GEMMA, attn_logit_softcapping=2.0, final_logit_softcapping=3.0),
    "gemma3": native(
        "gemma3_text",
        **GEMMA,
        num_hidden_layers=7,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "phi3": native("phi3", sliding_window=9, **{ORIGINAL: 512}),
    "phi4-mini": native(
        "phi3", hidden_size=64, partial_rotary_factor=0.75, rope_scaling=LONGROPE, **{ORIGINAL: 44}
    ),
    "smollm3": native("smollm3", num_hidden_layers=4),
    "glm": native("glm", head_dim=12, rms_norm_eps=1e-5, rope_theta=10000.0),
    "glm4": native("glm4", head_dim=20),
    "chatglm": variant(chatglm, rope_ratio=50, layernorm_epsilon=1e-5),
    "minicpm": minicpm,
    "qwen": variant(qwen, extended=False),
    "baichuan": baichuan,
}
# What these families' makers leave to the defaults.
SPELLED_OUT = {
    "minicpm": {"model_type": "minicpm", "max_position_embeddings": 2048},
    "qwen": {"layer_norm_epsilon": 1e-6},
    "baichuan": {"rms_norm_eps": 1e-6},
}
PROMPT = np.random.default_rng(0).integers(1, 96, 40).tolist()


def make(name, folder):
    MAKERS[name](folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | SPELLED_OUT.get(name, {})))
    return folder


def assert_same_logits(run, file, folder):
    tokens, logits = run(file, PROMPT, 8)
    expected_tokens, expected = run(folder, PROMPT, 8)
    assert tokens == expected_tokens
    assert expected.std() > 0.3
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", MAKERS)
def test_logits_from_the_file_and_saved_from_it(nybble, run, tmp_path, name):
    folder = make(name, tmp_path / "model")
    file = convert(folder, tmp_path / "model.gguf")
    assert_same_logits(run, file, folder)
    nybble("convert", file, tmp_path / "saved", "--low-bit", "f32")
    assert_same_logits(run, tmp_path / "saved", file)


def test_glm4_with_the_sections_of_a_vision_model(run, tmp_path):
    """The converter puts the even ones of a head's turned columns before the odd ones."""
    order = [*range(0, 10, 2), *range(1, 10, 2), *range(10, 20)]

    def as_for_sections(writer, tensors):
        writer.add_rope_dimension_sections([1, 2, 2, 0])
        for name, values in tensors.items():
            if re.search(r"\.attn_[qk]\.", name):
                heads = values.reshape(-1, 20, *values.shape[1:])
                tensors[name] = heads[:, order].reshape(values.shape)

    folder = make("glm4", tmp_path / "model")
    assert_same_logits(run, convert(folder, tmp_path / "model.gguf", edit=as_for_sections), folder)


@pytest.mark.parametrize("name", ["gemma3", "mixtral", "smollm3"])
def test_a_file_with_no_rotary_base_has_its_familys(run, tmp_path, name):
    folder = make(name, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["rope_theta"]
    (folder / "config.json").write_text(json.dumps(config))
    assert_same_logits(run, convert(folder, tmp_path / "model.gguf"), folder)


@pytest.mark.parametrize("kind", ["1B", "4B with a tower", "4B text"])
def test_gemma3_as_ollama_converts_it(run, tmp_path, kind):
    def as_ollama(writer, tensors):
        metadata = writer.kv_data[0]
        for key in [key for key in metadata if ".rope." in key]:
            del metadata[key]
        if kind == "1B":
            writer.add_float32("gemma3.rope.global.freq_base", 500)
            writer.add_float32("gemma3.rope.local.freq_base", 70)
            writer.add_final_logit_softcapping(30)
        elif kind == "4B text":
            writer.add_float32("gemma3.rope.freq_base", 500)
            writer.add_float32("gemma3.rope.local.freq_base", 70)
            pattern = [layer % 6 != 5 for layer in range(34)]
            writer.add_array("gemma3.attention.sliding_window_pattern", pattern)
        else:
            del metadata["gemma3.attention.layer_norm_rms_epsilon"]
            tensors["v.post_layernorm.weight"] = tensors["mm.mm_soft_emb_norm.weight"] = np.ones(3)

    large = {"num_hidden_layers": 34, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    settings = {
        "1B": {"num_hidden_layers": 7, "rope_local_base_freq": 70},
        "4B text": {**large, "rope_local_base_freq": 70},
        "4B with a tower": {**large, "rope_theta": 1e6, "rms_norm_eps": 1e-6},
    }
    folder = tmp_path / "model"
    native("gemma3_text", **GEMMA, **settings[kind])(folder)
    assert_same_logits(run, convert(folder, tmp_path / "model.gguf", edit=as_ollama), folder)


def test_chatglm2_32k_divides_its_positions(run, tmp_path):
    chatglm(tmp_path / "model", rope_ratio=16, padded_vocab_size=65024, layernorm_epsilon=1e-5)
    file = convert(tmp_path / "model", tmp_path / "model.gguf")
    assert_same_logits(run, file, tmp_path / "model")


FUSIONS = {
    "attn_qkv": ["attn_q", "attn_k", "attn_v"],
    "attn_qkv_gate": ["attn_qkv", "attn_gate"],
    "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"],
    "ffn_gate_up_exps": ["ffn_gate_exps", "ffn_up_exps"],
}


@pytest.mark.parametrize("name", ["llama", "qwen3_5_moe"])
def test_matrices_that_newer_converters_fuse(run, tmp_path, name):
    def fuse(writer, tensors):
        places = {re.sub(r"^(blk\.\d+)\.\w+", r"\1.{}", name) for name in tensors if "blk." in name}
        for place in places:
            for whole, parts in FUSIONS.items():
                if all(place.format(part) in tensors for part in parts):
                    values = [tensors.pop(place.format(part)) for part in parts]
                    tensors[place.format(whole)] = np.concatenate(values, int("exps" in whole))
        # One more layer, for multi-token prediction.
        layers = sum(".attn_norm." in name for name in tensors)
        writer.add_block_count(layers + 1)
        writer.add_nextn_predict_layers(1)
        tensors[f"blk.{layers}.nextn.enorm.weight"] = np.ones(3)

    folder = make(name, tmp_path / "model")
    assert_same_logits(run, convert(folder, tmp_path / "model.gguf", edit=fuse), folder)


def test_a_quantized_head_of_baichuan_2_is_normalized_in_its_type(nybble, run, tmp_path):
    vocabulary = 125696
    folder = make("baichuan", tmp_path / "model")
    rng = np.random.default_rng(0)

    def widen(writer, tensors):
        """To rows of one block. The layers add nothing, so the head alone decides."""
        writer.add_embedding_length(32)
        writer.add_rope_dimension_count(8)
        for name, values in tensors.items():
            shape = [32 if side == 48 else side for side in values.shape]
            tensors[name] = np.ones(shape) if len(shape) == 1 else np.zeros(shape)
        tensors["token_embd.weight"] = np.ones((vocabulary, 32))
        tensors["output.weight"] = head

    def store(name, values):
        return (
            (gguf.quantize(values, Type.Q4_1), Type.Q4_1)
            if name == "output.weight"
            else (values, None)
        )

    head = (rng.normal(size=(vocabulary, 32)) * rng.uniform(0.1, 3, (vocabulary, 1))).astype("f")
    file = convert(folder, tmp_path / "model.gguf", store, edit=widen)
    rounded = gguf.dequantize(gguf.quantize(head, Type.Q4_1), Type.Q4_1)
    expected = rounded.sum(1) / np.linalg.norm(rounded, axis=1)
    np.testing.assert_allclose(run(file, [1], 1, low_bit="auto")[1][0], expected, atol=0.02)
    assert nybble.json("info", file, "--json")["bits_per_weight"] < (32 + 6) / 2


def convert_encoder(folder, file, pooling):
    def finish(writer, _):
        vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
        special = [re.fullmatch(r"\[\w+\]", token) is not None for token in vocabulary]
        writer.add_tokenizer_model("bert")
        writer.add_token_list(
            [
                token if kept else token[2:] if token.startswith("##") else "▁" + token
                for token, kept in zip(vocabulary, special, strict=True)
            ]
        )
        writer.add_token_types([3 if kept else 1 for kept in special])
        writer.add_bos_token_id(vocabulary["[CLS]"])
        writer.add_sep_token_id(vocabulary["[SEP]"])
        writer.add_unk_token_id(vocabulary["[UNK]"])
        writer.add_pooling_type(pooling)

    return convert(folder, file, edit=finish)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_embeddings(nybble, tiny, tmp_path, family):
    _, folder = tiny(family)
    file = convert_encoder(folder, tmp_path / "model.gguf", gguf.PoolingType.MEAN)
    expected = encode(nybble, "embed", folder, "--low-bit", "f32")
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        encode(nybble, "embed", file, "--low-bit", "f32"), expected, atol=1e-5
    )


def test_rerankers(nybble, tiny, tmp_path):
    options = ["--query", QUERY, "--low-bit", "f32"]
    _, folder = tiny("xlm-roberta", "AutoModelForSequenceClassification", num_labels=1)
    file = convert_encoder(folder, tmp_path / "model.gguf", gguf.PoolingType.RANK)
    expected = encode(nybble, "rerank", folder, *options)
    np.testing.assert_allclose(encode(nybble, "rerank", file, *options), expected, atol=1e-5)

    _, folder = tiny("bert", "AutoModelForSequenceClassification", num_labels=1)
    file = convert_encoder(folder, tmp_path / "model.gguf", gguf.PoolingType.RANK)
    assert "only one of its classifier's two layers" in nybble("info", file, status=1).stderr
