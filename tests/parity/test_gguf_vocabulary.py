"""GGUF's vocabularies, against llama.cpp's own cases and the tokenizers that they come from."""

import json

import gguf
import pytest
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from test_tokenizer import LLAMA3_WORDS, QWEN2_WORDS, byte_level, random_texts
from test_tokenizer_formats import LIKE_LLAMA, assert_ids, download, reference_of, train_pieces
from tokenizers import normalizers, processors


def write_vocabulary(path, architecture, **keys):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type([] if isinstance(value, bytes) else value)
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def keys_of_pieces(model):
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    columns = zip(*((each.piece, each.score, each.type) for each in proto.pieces), strict=True)
    return dict(zip(["tokens", "scores", "token_type"], map(list, columns), strict=True)), proto


def keys_of_merges(reference):
    vocabulary = reference.get_vocab()
    added = reference.get_added_tokens_decoder()
    merges = json.loads(reference.to_str())["model"]["merges"]
    return {
        "model": "gpt2",
        "tokens": [*sorted(vocabulary, key=vocabulary.get), f"[PAD{len(vocabulary)}]"],
        "token_type": [*(3 if id in added else 1 for id in range(len(vocabulary))), 5],
        "merges": [" ".join(pair) for pair in merges],
    }


@pytest.mark.parametrize("name", ["bert-bge", "gpt-2", "llama-spm", "phi-3"])
def test_llama_cpps_cases(ask, shared_data, name):
    file = shared_data / f"tokenizers/ggml-vocab-{name}.gguf"
    texts = (
        file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    )
    lines = file.with_suffix(".gguf.out").read_text().split("\n")[:-1]
    result = ask(file, marked=[[text, []] for text in texts], encode=[""])
    assert len(texts) > 40
    assert_ids(result["marked"], [list(map(int, line.split())) for line in lines], texts)
    assert result["encode"] == [{"bert-bge": [101, 102], "gpt-2": []}.get(name, [1])]


@pytest.mark.parametrize("pre", ["llama-bpe", "qwen2", "smollm"])
def test_byte_level(ask, request, tmp_path, pre):
    if pre == "smollm":
        reference = reference_of(request.getfixturevalue("smollm2"))
    elif pre == "qwen2":
        reference = byte_level(QWEN2_WORDS)
        reference.normalizer = normalizers.NFC()
    else:
        reference = byte_level(LLAMA3_WORDS, ignore_merges=True)
        reference.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    keys = keys_of_merges(reference)
    file = write_vocabulary(tmp_path / "v.gguf", "llama", pre=pre, bos_token_id=1, **keys)
    texts = random_texts(1, 200)
    expected = [encoding.ids for encoding in reference.encode_batch(texts)]
    result = ask(file, encode=texts, decode=expected)
    assert_ids(result["encode"], expected, texts)
    assert [decoded["plain"] for decoded in result["decode"]] == reference.decode_batch(expected)
    assert result["size"] == reference.get_vocab_size()


def test_unigram(ask, tmp_path):
    model = (download("t5") / "spiece.model").read_bytes()
    keys, proto = keys_of_pieces(model)
    keys["precompiled_charsmap"] = proto.normalizer_spec.precompiled_charsmap
    settings = {"model": "t5", "add_space_prefix": True, "remove_extra_whitespaces": True}
    file = write_vocabulary(tmp_path / "v.gguf", "t5", **keys, **settings)
    texts = random_texts(2, 200, markers=["word"])
    expected = SentencePieceProcessor(model_proto=model).encode(texts, add_eos=True)
    assert_ids(ask(file, encode=texts)["encode"], expected, texts)


def test_cased_word_pieces(ask, tmp_path):
    reference = reference_of(download("bert"))
    vocabulary, added = reference.get_vocab(), reference.get_added_tokens_decoder()
    tokens = [
        token if id in added else token[2:] if token.startswith("##") else f"▁{token}"
        for id, token in enumerate(sorted(vocabulary, key=vocabulary.get))
    ]
    types = [3 if id in added else 1 for id in range(len(tokens))]
    keys = {"model": "bert", "tokens": tokens, "token_type": types}
    file = write_vocabulary(tmp_path / "v.gguf", "bert", **keys)
    pair = reference.encode("Naïve FOX, ##x", "[unused1] İstanbul")
    result = ask(file, input=[["Naïve FOX, ##x", "[unused1] İstanbul", 99]])
    assert result["input"] == [{"ids": pair.ids, "types": pair.type_ids, "truncated": 0}]


def test_an_old_files_markers_stay_text_when_quoted(ask, tmp_path):
    model = train_pieces(**LIKE_LLAMA, user_defined_symbols=["<|end|>"])
    keys, _ = keys_of_pieces(model)
    file = write_vocabulary(tmp_path / "v.gguf", "phi3", model="llama", **keys)
    own, quoted = ask(file, marked=[["<|end|>\n", []], ["<|end|>", [[0, 7]]]])["marked"]
    assert own == [3]  # Phi-3's markers strip the white space after them
    assert 3 not in quoted


def test_refusals(driver, tmp_path):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "aa"], "merges": ["a a"]}
    cases = [
        ({"pre": "new-model"}, 'tokenizer.ggml.pre is "new-model"'),
        ({"pre": None}, "tokenizer.ggml.pre is missing"),
        ({"model": "rwkv"}, '"rwkv"'),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["a b"]}, 'needs "b"'),
        ({"token_type": [1]}, "1 values for 2 tokens"),
        ({"tokens": [b"a", b"\xff"]}, "token 1"),
        ({"model": "llama"}, "scores is missing"),
    ]
    for changes, words in cases:
        changed = {key: value for key, value in (keys | changes).items() if value is not None}
        file = write_vocabulary(tmp_path / "v.gguf", "llama", **changed)
        error = driver("tokenizer_driver")(input=json.dumps([{"folder": str(file)}]), status=1)
        assert words in error.stderr
        assert "v.gguf" in error.stderr
