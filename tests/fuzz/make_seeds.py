"""Writes the good-* files of corpus/: the smallest valid file of each kind that a reader takes.

Run it with `scripts/python.sh test` after adding a kind.
"""

import base64
import io
import json
import struct
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from sentencepiece import sentencepiece_model_pb2

CORPUS = Path(__file__).with_name("corpus")
RANDOM = np.random.default_rng(0)
PIECES = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("[L]", 4), ("<0x0A>", 6), ("ab", 5)]
PIECES += [(piece, 1) for piece in ["▁", "a", "b", "aa", "▁a", "▁aa", "s"]]


def keep(target, name, content):
    (CORPUS / target).mkdir(exist_ok=True)
    (CORPUS / target / f"good-{name}").write_bytes(content)


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def folder(target, name, files):
    """As folder.h reads it."""
    parts = {
        file: each if isinstance(each, bytes) else compact(each) for file, each in files.items()
    }
    keep(target, name, b"".join(b"\n=== %s\n%s" % (n.encode(), part) for n, part in parts.items()))


def charsmap():
    """Two rules: a tab becomes a space, and A becomes aa."""
    units = [0] * 68
    units[0] = 2 << 10
    for byte, leaf, replacement in [(9, 4, 0), (65, 5, 2)]:
        units[2 ^ byte] = byte | 0x100 | (2 ^ byte ^ leaf) << 10
        units[leaf] = 1 << 31 | replacement
    return struct.pack("<I68I", 4 * len(units), *units) + b" \0aa\0"


def pieces(kind, user_defined=(), **normalizer):
    model = sentencepiece_model_pb2.ModelProto(
        trainer_spec={"model_type": kind, "byte_fallback": True, "bos_piece": "<s>"},
        normalizer_spec={"name": "", **normalizer},
    )
    for index, (piece, use) in enumerate([*PIECES, *((piece, 4) for piece in user_defined)]):
        model.pieces.add(piece=piece, score=-index, type=use)
    return model.SerializeToString()


def step(kind, **settings):
    return {"type": kind, **settings}


def tokenizer_json_seeds():
    added = [
        {"content": "<s>", "special": True, "rstrip": True},
        {"content": "[L]", "lstrip": True, "single_word": True, "normalized": True},
    ]
    first, second = {"Sequence": {"id": "A"}}, {"Sequence": {"id": "B", "type_id": 1}}
    normalizers = [step("NFKC"), step("Strip"), step("Prepend", prepend="▁")]
    normalizers += [step("Replace", pattern={"Regex": r"(?i:b){1,2}+|[\s\p{N}]\b"}, content="a")]
    splits = [step("Digits"), step("Split", pattern={"String": "a"}, behavior="MergedWithNext")]
    splits += [step("Metaspace", replacement="▁", prepend_scheme="first")]
    decoders = [step("Replace", pattern={"String": "▁"}, content=" "), step("ByteFallback")]
    decoders += [step("Fuse"), step("Strip", content=" ", start=1, stop=0)]
    vocabulary = {"<unk>": 0, "<s>": 1, "a": 2, "▁": 3, "▁a": 4, "aa": 5, "<0x0A>": 6}
    fallback = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    bpe = {
        "added_tokens": added,
        "normalizer": step("Sequence", normalizers=normalizers),
        "pre_tokenizer": step("Sequence", pretokenizers=splits),
        "post_processor": step(
            "TemplateProcessing",
            single=[{"SpecialToken": {"id": "<s>"}}, first],
            pair=[first, second],
            special_tokens={"<s>": {"ids": [1]}},
        ),
        "decoder": step("Sequence", decoders=decoders),
        "model": step("BPE", **fallback, vocab=vocabulary, merges=["▁ a", ["a", "a"]]),
    }
    config = {
        "eos_token": {"content": "</s>"},
        "added_tokens_decoder": {"9": {"content": "ab"}},
        "chat_template": [{"name": "default", "template": "{{ x }}"}],
    }
    folder("tokenizer", "bpe", {"tokenizer.json": bpe, "tokenizer_config.json": config})

    normalizers = [step("Precompiled", precompiled_charsmap=base64.b64encode(charsmap()).decode())]
    normalizers += [step("NFD"), step("StripAccents"), step("Lowercase")]
    splits = [step("WhitespaceSplit"), step("Punctuation"), step("Metaspace", replacement="▁")]
    scored = [["<unk>", 0], ["<s>", 0], ["▁", -1], ["a", -2.5], ["▁a", -3], ["<0x62>", 0]]
    unigram = {
        "added_tokens": added,
        "normalizer": step("Sequence", normalizers=normalizers),
        "pre_tokenizer": step("Sequence", pretokenizers=splits),
        "post_processor": step("RobertaProcessing", cls=["", 1], sep=["", 0]),
        "decoder": step("Metaspace", replacement="▁"),
        "model": step("Unigram", unk_id=0, byte_fallback=True, vocab=scored),
    }
    folder("tokenizer", "unigram", {"tokenizer.json": unigram})

    vocabulary = {"?": 0, "a": 1, "##a": 2, "##ab": 3, "12": 4}
    word_piece = {
        "normalizer": step("BertNormalizer", lowercase=True),
        "pre_tokenizer": step("BertPreTokenizer"),
        "post_processor": step("BertProcessing", cls=["", 1], sep=["", 0]),
        "decoder": step("WordPiece", prefix="##", cleanup=True),
        "model": step("WordPiece", unk_token="?", max_input_chars_per_word=9, vocab=vocabulary),
    }
    folder("tokenizer", "word-piece", {"tokenizer.json": word_piece})


def other_tokenizer_seeds():
    def seed(name, files, model_type="", **config):
        settings = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
        folder("tokenizer", name, files | settings)

    words = {"vocab.txt": b"[UNK]\n[CLS]\n[SEP]\na\r\n##a\n##b\n"}
    seed("vocab-txt", words | {"special_tokens_map.json": {"pad_token": "a"}}, do_lower_case=False)
    merges = {"merges.txt": "#version\nĠ a\n".encode(), "added_tokens.json": {"[L]": 7}}
    merges["vocab.json"] = {"a": 0, "Ġ": 1, "Ġa": 2, "Ã": 3, "<|endoftext|>": 4}
    seed("vocab-json", merges, "gpt2", add_prefix_space=True, add_bos_token=True)
    bpe = {"tokenizer.model": pieces("BPE", remove_extra_whitespaces=False)}
    seed("pieces-bpe", bpe, "minicpm", legacy=False, add_eos_token=True)
    seed("chatglm3", bpe, "chatglm", name_or_path="glm3")
    unigram = pieces("UNIGRAM", precompiled_charsmap=charsmap(), add_dummy_prefix=False)
    markers = {"generation_config.json": {"user_token_id": 3, "assistant_token_id": 5}}
    seed("pieces-unigram", {"tokenizer.model": unigram, **markers}, "baichuan")
    ice = pieces("UNIGRAM", ["<n>", "<|blank_2|>", "[gMASK]", "<sop>"])
    seed("chatglm1", {"ice_text.model": ice}, num_image_tokens=2, remove_space=True)
    seed("xlmr", {"sentencepiece.bpe.model": pieces("UNIGRAM")}, "xlm-roberta")
    # The bytes of use_tokenizer.h's sample, and of Qwen's system message.
    text = "</s>\t\n12 Ab' é\u0301ﬁ你 [L] user system You are a helpful assistant.".encode()
    tokens = [*(bytes([byte]) for byte in sorted(set(text))), b"aa", b" aa"]
    ranks = b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for rank, t in enumerate(tokens))
    seed("qwen", {"qwen.tiktoken": ranks})
    seed("glm4", {"tokenizer.model": ranks}, tokenizer_class="ChatGLM4Tokenizer")


def small_bytes(count):
    """Finite and modest, whichever float type reads them."""
    return RANDOM.integers(0x20, 0x38, count, np.uint8).tobytes()


def safetensors(tensors, **metadata):
    """Each tensor is a type and a shape, and then its bytes if they matter."""
    header, data = {"__metadata__": metadata}, b""
    for name, (kind, shape, *given) in tensors.items():
        size = {"F32": 4, "I32": 4, "F16": 2, "BF16": 2}.get(kind, 1) * int(np.prod(shape))
        header[name] = {
            "dtype": kind,
            "shape": shape,
            "data_offsets": [len(data), len(data) + size],
        }
        data += given[0] if given else small_bytes(size)
    text = compact(header)
    return text + b" " * (-(len(text) + 9) % 64) + b"\n" + data


def safetensors_seeds():
    def seed(name, config, tensors, **files):
        weights = {"model.safetensors": safetensors(tensors)}
        folder("safetensors", name, {"config.json": config, **weights, **files})

    floats = {"m.weight": ("F16", [2, 4]), "m.bias": ("F32", [2]), "c": ("BF16", [2, 1, 2, 2])}
    seed("floats", {}, floats)
    factors = {"lora_A": ("F16", [1, 4]), "lora_B": ("F16", [2, 1])}
    factors = {f"base_model.model.m.{name}.weight": each for name, each in factors.items()}
    lora = {"adapter_config.json": {"r": 1, "lora_alpha": 2, "alpha_pattern": {"m+": 3}}}
    seed("lora", {}, floats, **lora, **{"adapter_model.safetensors": safetensors(factors)})
    shards = {f"{name}.safetensors": safetensors({name: ("F32", [2])}) for name in "ab"}
    shards["model.safetensors.index.json"] = {"weight_map": {n: f"{n}.safetensors" for n in "ab"}}
    folder("safetensors", "shards", {"config.json": {}, **shards})

    def quantized(name, tensors, **settings):
        named = {f"m.{part}": each for part, each in tensors.items()}
        seed(name, {"quantization_config": settings}, named)

    groups = {"qzeros": ("I32", [2, 1]), "scales": ("F16", [2, 8])}
    order = {"g_idx": ("I32", [64], struct.pack("<2i", 1, 0) * 32)}
    sizes = {"bits": 4, "group_size": 32}
    gptq = {"qweight": ("I32", [8, 8]), **groups}
    quantized("gptq", gptq, quant_method="gptq", checkpoint_format="gptq_v2", **sizes)
    quantized("gptq-sorted", gptq | order, quant_method="gptq", desc_act=True, **sizes)
    quantized("awq", {"qweight": ("I32", [64, 1]), **groups}, quant_method="awq", **sizes)
    fp8 = {"weight": ("F8_E4M3", [3, 64]), "weight_scale_inv": ("F32", [2, 2])}
    quantized("fp8", fp8, quant_method="fp8", weight_block_size=[2, 32])

    for low_bit, size in {"sym_int4": 68, "asym_int4": 72, "sym_int5": 84, "sym_int8": 136}.items():
        config = {"model_type": "qwen2", "bigdl_transformers_low_bit": low_bit}
        tensors = {"a.qkv_proj.weight": 3 * size, "a.mlp.up_proj.weight": size}
        seed(f"ipex-{low_bit}", config, {name: ("U8", [count]) for name, count in tensors.items()})

    steps = {"order": "o", "scales": "v", "hadamard": True}
    order = ("I32", [32], struct.pack("<32i", *reversed(range(32))))
    for version, more in {"1": {}, "2": {"transform": steps}}.items():
        matrices = {"m": {"encoding": "sym_int4", "rows": 3, "columns": 32, **more}}
        tensors = {"m": ("U8", [320]), "v": ("F32", [32]), **({"o": order} if more else {})}
        metadata = {"format_version": version, "matrices": compact(matrices).decode()}
        saved = safetensors(tensors, format="nybble", **metadata)
        folder("safetensors", f"saved-v{version}", {"config.json": {}, "nybble.safetensors": saved})


def torch_seeds():
    whole = torch.arange(12.0).view(3, 4)
    views = {"a": whole, "t": whole.T, "row": whole[1], "p": torch.nn.Parameter(whole.half())}
    module = {"state_dict": torch.nn.Linear(2, 2, dtype=torch.bfloat16).state_dict(), "step": 1.5}
    for tensor in module["state_dict"].values():
        tensor.fill_(1)
    for name, value, settings in [
        ("zip", views, {}),
        ("zip-protocol-4", module, {"pickle_protocol": 4}),
        ("legacy", views, {"_use_new_zipfile_serialization": False}),
    ]:
        file = io.BytesIO()
        torch.save(value, file, **settings)
        keep("torch", name, file.getvalue())


def gguf_seed(name, architecture, keys, tensors=None):
    """A key that starts with a dot is the architecture's. A tensor is a shape, or also a type."""
    with tempfile.TemporaryDirectory() as scratch:
        writer = gguf.GGUFWriter(Path(scratch, "seed"), architecture)
        for key, value in keys.items():
            whole = architecture + key if key[0] == "." else key
            writer.add_key_value(whole, value, gguf.GGUFValueType.get_type(value))
        for tensor, shape in (tensors or {}).items():
            kind = shape[0] if isinstance(shape[0], str) else "F32"
            *rows, columns = [side for side in shape if isinstance(side, int)]
            weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
            data = small_bytes(int(np.prod(rows)) * columns // weights * size)
            array = np.frombuffer(data, np.uint8).reshape(*rows, -1)
            if tensor.endswith("ssm_a"):
                array = array | 0x80  # it holds negative rates
            writer.add_tensor(tensor, array, raw_dtype=gguf.GGMLQuantizationType[kind])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        keep("gguf", name, Path(scratch, "seed").read_bytes())


def gguf_model_seeds():
    def seed(architecture, keys=None, name=None, **tensors):
        usual = {".block_count": 1, ".context_length": 8, ".embedding_length": 4}
        usual |= {".feed_forward_length": 2, ".attention.head_count": 2}
        epsilon = "epsilon" if architecture in ("bert", "gpt2") else "rms_epsilon"
        usual[f".attention.layer_norm_{epsilon}"] = 1e-5
        named = {"token_embd.weight": ("F16", 2, 4)}
        for tensor, shape in tensors.items():
            prefix = "blk.0." if tensor.startswith(("attn", "ffn", "ssm")) else ""
            named[prefix + tensor + ("" if tensor == "ssm_a" else ".weight")] = shape
        gguf_seed(name or architecture, architecture, usual | (keys or {}), named)

    for kind in ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4", "BF16"]:
        seed("llama", name=kind, attn_q=(kind, 4, 32))
    for kind in ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]:
        seed("qwen2", name=kind, ffn_up=(kind, 2, 256))
    fused = {"attn_qkv": ("F16", 12, 4), "attn_norm": (4,)}
    experts = {".expert_count": 2, ".expert_used_count": 1, ".expert_feed_forward_length": 1}
    yarn = {".rope.scaling.type": "yarn", ".rope.scaling.factor": 2.0, "general.sampling.temp": 0.5}
    seed("llama", experts, "mixtral", ffn_up_exps=(2, 1, 4), rope_freqs=(1,))
    seed("qwen3moe", experts | yarn, ffn_gate_up_exps=(2, 2, 4))
    seed("qwen2vl", {".rope.dimension_sections": [1, 0, 0, 0]}, **fused)
    seed("phi3", {".rope.dimension_count": 2}, rope_factors_short=(1,), rope_factors_long=(1,))
    seed(
        "gemma3", {".attention.sliding_window": 2, ".attention.sliding_window_pattern": 2}, **fused
    )
    seed("minicpm", {".logit_scale": 2.0}, **fused)
    seed("bert", {".pooling_type": 1}, token_types=(4,), **fused)
    for architecture in ["baichuan", "chatglm", "glm4", "gpt2", "qwen"]:
        seed(architecture, **fused)
    sizes = {"group_count": 1, "time_step_rank": 2, "state_size": 1, "inner_size": 2}
    state = {f".ssm.{key}": size for key, size in (sizes | {"conv_kernel": 2}).items()}
    seed("qwen35", state, ssm_a=(2,), ssm_beta_alpha=(4, 4), attn_qkv_gate=(6, 4))


def gguf_tower_seeds():
    matrices = ["v.position_embd", "v.blk.0.ffn_up", "mm.2", "mm.model.fc", "resampler.proj"]
    tensors = {f"{name}.weight": (1, 2) for name in matrices} | {"v.blk.0.ln1.weight": (2,)}
    tensors |= {"v.patch_embd.weight": (2, 1, 1, 1), "v.patch_embd.weight.1": (2, 1, 1, 1)}
    keys = {".vision.attention.head_count": 1, ".vision.n_wa_pattern": 1, ".minicpmv_version": 3}
    for kind in ["mlp", "idefics3", "resampler", "qwen2.5vl_merger"]:
        attention = "resampler.attn." if kind == "resampler" else "v.blk.0.attn_"
        more = {f"{attention}{part}.bias": (2,) for part in "qkv"} | {"resampler.query": (1, 2)}
        gguf_seed(f"tower-{kind}", "clip", {**keys, ".projector_type": kind}, tensors | more)


def gguf_vocabulary_seeds():
    def seed(model, architecture, tokens, **keys):
        spellings, types = map(list, zip(*tokens, strict=True))
        keys |= {"model": model, "tokens": spellings, "token_type": types, "eos_token_id": 2}
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        keys["tokenizer.chat_template"] = "{{ x }}"
        gguf_seed(f"vocabulary-{model}", architecture, keys)

    scores = [-float(index) for index in range(len(PIECES))]
    seed("llama", "phi3", PIECES, scores=scores, add_space_prefix=True)
    seed("t5", "bert", PIECES, scores=scores, precompiled_charsmap=list(charsmap()))
    merges = ["a a", "▁ a"]
    seed("gpt2", "qwen", [*PIECES, ("<|im_end|>", 4), ("[PAD9]", 5)], pre="qwen2", merges=merges)
    seed("bert", "bert", PIECES, seperator_token_id=2)


if __name__ == "__main__":
    tokenizer_json_seeds()
    other_tokenizer_seeds()
    safetensors_seeds()
    torch_seeds()
    gguf_model_seeds()
    gguf_tower_seeds()
    gguf_vocabulary_seeds()
