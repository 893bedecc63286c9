"""Where tokenizer_config.json and tokenizer.json disagree, against transformers."""

# The fixtures come from test_encoders.py.
# ruff: noqa: F401, F811

import json

import numpy as np
import pytest
import transformers
from test_encoders import TEXTS, encode, minilm, tiny, tokenizer, update_json
from test_tokenizer import build, save
from test_tokenizer_formats import download, write

SAMPLES = ["Hello World", "naïve Café ÉTÉ", "東京 is in 日本", " A space first", "x"]
CASED = {"lowercase": False, "strip_accents": False}


def folder_with(source, target, settings, **steps):
    """The tokenizer.json of `source` with `steps` changed, beside these settings."""
    file = json.loads((source / "tokenizer.json").read_text())
    for name, changes in steps.items():
        file[name] = changes and file[name] | changes
    return write(target, {"tokenizer.json": file, "tokenizer_config.json": settings})


def assert_as_transformers(ask, folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    expected = theirs(SAMPLES).input_ids
    assert ask(folder, encode=SAMPLES)["encode"] == expected
    return theirs, expected


@pytest.mark.parametrize(
    ("settings", "normalizer"),
    [
        ({"do_lower_case": True}, CASED),
        ({"do_lower_case": True}, None),
        ({}, CASED),
        ({"do_lower_case": False}, {"lowercase": True}),
        ({"do_lower_case": False, "strip_accents": True}, CASED),
        ({"strip_accents": False}, {"strip_accents": True}),
        ({"tokenize_chinese_chars": False}, {"handle_chinese_chars": True}),
        ({"tokenize_chinese_chars": True}, {"handle_chinese_chars": False}),
        ({"tokenizer_class": "DistilBertTokenizerFast", "do_lower_case": True}, CASED),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}, CASED),
    ],
)
def test_bert(ask, tmp_path, settings, normalizer):
    settings = {"tokenizer_class": "BertTokenizer"} | settings
    folder = folder_with(download("minilm"), tmp_path, settings, normalizer=normalizer)
    assert_as_transformers(ask, folder)


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("roberta", "RobertaTokenizer"),
        ("roberta", "GPT2Tokenizer"),
        pytest.param("xlmr", "XLMRobertaTokenizer", marks=pytest.mark.slow),
    ],
)
def test_a_space_before_the_text(ask, tmp_path, source, kind, wanted):
    settings = {"tokenizer_class": kind, "add_prefix_space": wanted}
    steps = {"pre_tokenizer": {"add_prefix_space": not wanted}} if source == "roberta" else {}
    assert_as_transformers(ask, folder_with(download(source), tmp_path, settings, **steps))


@pytest.mark.parametrize("style", ["llama2", "mistral"])
def test_llama_without_a_space_before_the_text(ask, tmp_path, style):
    settings = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}
    folder = save(build(style), tmp_path, tokenizer_config=settings)
    theirs, ids = assert_as_transformers(ask, folder)
    decoded = [each["plain"] for each in ask(folder, decode=ids)["decode"]]
    assert decoded == theirs.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.slow
def test_embeddings_match_sentence_transformers(nybble, tiny):
    from sentence_transformers import SentenceTransformer

    _, folder = tiny("bert")
    normalizer = json.loads((folder / "tokenizer.json").read_text())["normalizer"]
    update_json(folder / "tokenizer.json", normalizer=normalizer | CASED)
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    found = encode(nybble, "embed", folder, "--low-bit", "f32")
    np.testing.assert_allclose(found, expected, atol=1e-3)
