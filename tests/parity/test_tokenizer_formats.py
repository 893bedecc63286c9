"""WordPiece, Unigram and the other vocabulary files, against the libraries that own them."""

import base64
import functools
import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
from test_tokenizer import BLOCKS, LLAMA3_WORDS, byte_level, random_texts, save
from tokenizers import Tokenizer, models, pre_tokenizers

# Without the blocks that have gained marks and punctuation since the Unicode of `tokenizers`.
SETTLED = [block for block in BLOCKS if block[0] != 0x900] + [(0x4E00, 0x4E40), (0xFF00, 0xFFF0)]
MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-cased",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
}
XLMR = pytest.param("xlmr", marks=pytest.mark.slow)
RUNS = [character * 200_000 for character in "a \n▁"] + [" " * 200_000 + "a"]


def download(name):
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer*.json", "special*.json", "vocab.*", "merges.txt", "*.model"]
    return Path(snapshot_download(MODELS[name], allow_patterns=files))


def reference_of(folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    return reference


def write(folder, files):
    """Names that end in .json take any JSON value, and the others bytes."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        is_json = name.endswith(".json")
        (folder / name).write_bytes(json.dumps(content).encode() if is_json else content)
    return folder


def assert_ids(got, expected, texts):
    for text, ours, theirs in zip(texts, got, expected, strict=True):
        same = ours == theirs
        assert same, f"{text[:300]!a}\n{ours[:80]}\n{theirs[:80]}"


def train_pieces(**settings):
    return _train_pieces(json.dumps(settings))


@functools.cache
def _train_pieces(settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(0, 300, BLOCKS[:2], ["word", "sop"])),
        model_writer=model,
        **{"vocab_size": 1100, "hard_vocab_limit": False, "minloglevel": 2, **json.loads(settings)},
        num_threads=1,
    )
    return model.getvalue()


LIKE_LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}


@functools.cache
def train_ranks():
    """The merges of a trained byte-level BPE, as tiktoken's ranks."""
    vocabulary = json.loads(byte_level(LLAMA3_WORDS).to_str())["model"]["vocab"]
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(b): b for b in visible} | {chr(0x100 + i): b for i, b in enumerate(hidden)}
    tokens = sorted(vocabulary, key=vocabulary.get)[3:]
    return {bytes(map(byte_of.get, token)): rank for rank, token in enumerate(tokens)}


def ranks_file(ranks):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())


@pytest.mark.parametrize("name", ["minilm", "bert", "roberta", "t5", XLMR])
def test_real_tokenizer_json(ask, name):
    folder = download(name)
    reference = reference_of(folder)
    markers = ["[SEP]", "[MASK]", "<mask>", "</s>", "<extra_id_1>", "don't", ".", "x" * 101]
    texts = random_texts(1, 300, SETTLED, markers)
    expected = [encoding.ids for encoding in reference.encode_batch(texts)]
    inputs = [[texts[i], texts[i + 1] if i % 4 else None, 4 + i % 61] for i in range(200)]
    result = ask(folder, encode=texts, decode=expected, input=inputs)
    assert_ids(result["encode"], expected, texts)
    for ids, decoded in zip(expected, result["decode"], strict=True):
        assert decoded["all"] == reference.decode(ids, skip_special_tokens=False)
        assert decoded["plain"] == "".join(decoded["pieces"]) == reference.decode(ids)

    reference.encode_special_tokens = True
    special = {i for i, token in reference.get_added_tokens_decoder().items() if token.special}
    special -= {reference.token_to_id(name) for name in ["[UNK]", "<unk>"]}
    for (first, second, length), got in zip(inputs, result["input"], strict=True):
        reference.no_truncation()
        whole = reference.encode(first, second)
        added = sum(whole.special_tokens_mask)
        assert sum(i in special for i in got["ids"]) == added
        if sum(i in special for i in whole.ids) > added:
            continue  # its Unigram model reaches a quoted special token by itself
        reference.enable_truncation(length)
        cut = reference.encode(first, second)
        assert got == {"ids": cut.ids, "types": cut.type_ids, "truncated": len(whole) - len(cut)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "t5"])
def test_long_runs(ask, name):
    folder = download(name)
    expected = [encoding.ids for encoding in reference_of(folder).encode_batch_fast(RUNS)]
    assert_ids(ask(folder, encode=RUNS)["encode"], expected, RUNS)


def test_unigram_with_byte_fallback(ask, tmp_path):
    pieces = sentencepiece.SentencePieceProcessor(model_proto=train_pieces(byte_fallback=True))
    scored = [(pieces.id_to_piece(i), pieces.get_score(i)) for i in range(len(pieces))]
    reference = Tokenizer(models.Unigram(scored, unk_id=0, byte_fallback=True))
    reference.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = random_texts(2, 200, markers=["word"])
    folder = save(reference, tmp_path)
    expected = [encoding.ids for encoding in reference_of(folder).encode_batch(texts)]
    assert_ids(ask(folder, encode=texts)["encode"], expected, texts)


@pytest.mark.parametrize("name", ["minilm", "bert", "roberta", "gpt2", XLMR])
def test_without_tokenizer_json(ask, request, tmp_path, name):
    source = request.getfixturevalue(name) if name == "gpt2" else download(name)
    ignored = shutil.ignore_patterns("tokenizer.json", "*.safetensors")
    folder = shutil.copytree(source, tmp_path / name, ignore=ignored)
    # `tokenizers` departs from SentencePiece on marks and on a ▁ in the text.
    blocks = [(0x20, 0x7F), (0xC0, 0x250), (0x4E00, 0x4E40)] if name == "xlmr" else SETTLED
    texts = random_texts(3, 200, blocks, ["[SEP]", "</s>", "<|endoftext|>", "[MASK]"])
    if name == "xlmr":
        texts = [text.replace("▁", "").replace("\x85", "") for text in texts]
    reference = reference_of(source)
    result = ask(folder, encode=texts, input=[["a b", "c", 99]])
    assert_ids(
        result["encode"], [encoding.ids for encoding in reference.encode_batch(texts)], texts
    )
    pair = reference.encode("a b", "c")
    assert result["input"] == [{"ids": pair.ids, "types": pair.type_ids, "truncated": 0}]
    assert result["size"] == reference.get_vocab_size()


def test_qwen2_without_tokenizer_json(ask, tmp_path):
    from transformers import AutoTokenizer

    trained = byte_level(LLAMA3_WORDS)
    trained.model.save(str(tmp_path))
    added = ["<|endoftext|>", "<|im_end|>"]
    listed = {
        trained.get_vocab_size() + i: {"content": content, "special": True}
        for i, content in enumerate(added)
    }
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": listed}
    write(tmp_path, {"tokenizer_config.json": config})
    texts = random_texts(4, 200)
    expected = AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids
    assert_ids(ask(tmp_path, encode=texts)["encode"], expected, texts)


USER_DEFINED = {"user_defined_symbols": ["[L]", "[L]x", "ﬁ", "word"]}
PIECE_SETTINGS = [
    LIKE_LLAMA,
    {**LIKE_LLAMA, **USER_DEFINED, "add_dummy_prefix": False},
    {"model_type": "bpe", **USER_DEFINED},
    {"model_type": "unigram", **USER_DEFINED, "byte_fallback": True},
    {"model_type": "unigram", "add_dummy_prefix": False, "normalization_rule_name": "nfkc_cf"},
    "t5",
]


@pytest.mark.parametrize("settings", PIECE_SETTINGS)
def test_sentencepiece(ask, tmp_path, settings):
    if settings == "t5":
        model = (download("t5") / "spiece.model").read_bytes()
    else:
        model = train_pieces(**settings)
    reference = sentencepiece.SentencePieceProcessor(model_proto=model)
    config = {"add_bos_token": False}
    write(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": config})
    texts = random_texts(5, 300, markers=["[L]", "[L]x", "word", "<0x41>"])
    if settings in (LIKE_LLAMA, {"model_type": "bpe", **USER_DEFINED}):
        texts += [run[-50_000:] for run in RUNS]
    expected = reference.encode(texts)
    result = ask(tmp_path, encode=texts, decode=expected[:300])
    assert_ids(result["encode"], expected, texts)
    assert result["size"] == len(reference)
    assert (result["unk"], result["eos"]) == (reference.unk_id(), reference.eos_id())
    for ids, decoded in zip(expected, result["decode"], strict=False):
        if reference.unk_id() not in ids:  # for which SentencePiece prints " ⁇ "
            assert decoded["plain"].lstrip(" ") == reference.decode(ids).lstrip(" ")


@pytest.mark.parametrize("legacy", [True, False])
def test_sentencepiece_with_added_tokens(ask, tmp_path, legacy):
    from transformers import TokenizersBackend

    model = train_pieces(**LIKE_LLAMA)
    size = len(sentencepiece.SentencePieceProcessor(model_proto=model))
    listed = {
        size: {"content": "<|im_end|>", "special": True, "normalized": False},
        size + 1: {"content": "[R]", "rstrip": True, "normalized": False},
    }
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    config = {**names, "legacy": legacy, "add_bos_token": True, "added_tokens_decoder": listed}
    write(tmp_path, {"tokenizer.model": model, "tokenizer_config.json": config})
    texts = random_texts(6, 200, markers=["<s>", "</s>", "<|im_end|>", "[R]"])
    expected = TokenizersBackend.from_pretrained(tmp_path)(texts).input_ids
    assert_ids(ask(tmp_path, encode=texts)["encode"], expected, texts)


def test_tiktoken(ask, tmp_path):
    ranks = train_ranks()
    special = {"<|begin_of_text|>": len(ranks) + 2, "<|im_end|>": len(ranks) + 9}
    reference = tiktoken.Encoding(
        "test", pat_str=LLAMA3_WORDS, mergeable_ranks=ranks, special_tokens=special
    )
    listed = {id: {"content": content, "special": True} for content, id in special.items()}
    config = {"bos_token": "<|begin_of_text|>", "added_tokens_decoder": listed}
    file = ranks_file(ranks).replace(b"\n", b"\r\n")
    write(tmp_path, {"tokenizer.model": file, "tokenizer_config.json": config})
    texts = [*random_texts(7, 300), "e" * 20_000]
    expected = [[len(ranks) + 2, *reference.encode(text, allowed_special="all")] for text in texts]
    result = ask(tmp_path, encode=texts, decode=[ids[1:] for ids in expected])
    assert_ids(result["encode"], expected, texts)
    assert [decoded["all"] for decoded in result["decode"]] == texts


def test_refusals(driver, tmp_path):
    pieces = train_pieces(**LIKE_LLAMA)
    unknown = {"tokenizer_config.json": {"tokenizer_class": "CLIPTokenizer"}}
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    cases = [
        ({"tokenizer.model": pieces[:1000]}, "tokenizer.model: it is no SentencePiece model"),
        ({"tokenizer.model": b""}, "tokenizer.model"),
        ({"tokenizer.model": pointer}, "git lfs pull"),
        ({"vocab.txt": pointer}, "git lfs pull"),
        ({"tokenizer.model": train_pieces(model_type="char")}, "char models"),
        ({"qwen.tiktoken": b"YQ== 0\nYg== 0\n"}, "line 2: the rank 0 is there twice"),
        ({"qwen.tiktoken": b"YQ== 0\nYg=="}, "qwen.tiktoken: line 2"),
        ({"tokenizer.model": b"YQ== 0\n", **unknown}, '"clip"'),
        ({"vocab.json": {"a": 0}, "merges.txt": b"", **unknown}, '"clip"'),
        ({"vocab.json": {"a": 0}}, "merges.txt"),
        ({"vocab.json": {"a": 0}, "merges.txt": b"#version\na a\n"}, "merges.txt: line 2"),
        ({"vocab.txt": b"a\nb\n"}, "no cls_token"),
    ]
    for index, (files, words) in enumerate(cases):
        request = json.dumps([{"folder": str(write(tmp_path / str(index), files))}])
        assert words in driver("tokenizer_driver")(input=request, status=1).stderr
