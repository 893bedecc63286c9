"""Texts that are longer than an encoder's context, against transformers run on each window."""

# The fixtures come from test_encoders.py.
# ruff: noqa: F401, F811

import ctypes
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from test_encoders import QUERY, encode, minilm, tiny, tokenizer, write_modules

CONTEXT = 24
OPTIONS = ("--low-bit", "f32", "--context", CONTEXT)
SHORT = "A cat sleeps."
CLASSIFIER = "AutoModelForSequenceClassification"


@pytest.fixture
def text(python_manual):
    return " ".join(python_manual[:500].split())


def ids_of(tokenizer, text):
    return tokenizer(text, add_special_tokens=False, verbose=False).input_ids


def cut(ids, size):
    return [ids[first : first + size] for first in range(0, len(ids), size)]


@torch.inference_mode()
def windows_mean(model, tokenizer, text, prefix="", context=CONTEXT):
    head = [tokenizer.cls_token_id, *ids_of(tokenizer, prefix)]
    windows = cut(ids_of(tokenizer, text), context - len(head) - 1)
    inputs = [torch.tensor([[*head, *ids, tokenizer.sep_token_id]]) for ids in windows]
    vectors = [model(ids).last_hidden_state[0].mean(0) for ids in inputs]
    return np.average(vectors, axis=0, weights=[len(ids) for ids in windows])


@pytest.mark.parametrize("prefix", ["", "search passage: "])
def test_a_long_text_is_the_weighted_mean_of_its_windows(nybble, tiny, tokenizer, text, prefix):
    model, folder = tiny("bert")
    texts = [SHORT, text, "word " * (CONTEXT - 1), SHORT]
    result = nybble("embed", folder, *OPTIONS, "--prefix", prefix, "--json", input="\n".join(texts))
    expected = [windows_mean(model, tokenizer, each, prefix) for each in texts]
    np.testing.assert_allclose(json.loads(result.stdout), expected, atol=1e-4)
    assert f"2 of the texts were longer than {CONTEXT} tokens" in result.stderr


def test_a_text_that_is_tokenized_in_slices_has_the_same_windows(
    nybble, tiny, tokenizer, python_manual
):
    model, folder = tiny("bert")
    # A word of over 100 letters is one token, so these are many bytes and little work.
    words = python_manual.split()[:1500]
    text = " ".join(f"{word} {'x' * 101}" for word in words)
    found = encode(nybble, "embed", folder, "--low-bit", "f32", "--context", 256, lines=text)
    expected = windows_mean(model, tokenizer, text, context=256)
    np.testing.assert_allclose(found[0], expected, atol=2e-5)


def test_a_normalized_mean_has_length_one(nybble, tiny, text):
    _, folder = tiny("bert")
    write_modules(folder, pooling_mode_cls_token=True)
    assert np.linalg.norm(encode(nybble, "embed", folder, *OPTIONS, lines=text)) == pytest.approx(1)


@pytest.mark.parametrize("labels", [1, 3])
def test_a_long_document_has_its_best_score(nybble, tiny, tokenizer, text, labels):
    model, folder = tiny("bert", CLASSIFIER, num_labels=labels)
    head, ids = tokenizer(QUERY).input_ids, ids_of(tokenizer, text)
    size = CONTEXT - len(head) - 1
    assert len(ids) % size
    logits = [
        model(
            torch.tensor([[*head, *window, tokenizer.sep_token_id]]),
            token_type_ids=torch.tensor([[0] * len(head) + [1] * (size + 1)]),
        ).logits[0]
        for window in [*cut(ids, size)[:-1], ids[-size:]]
    ]
    logits = torch.stack(logits).detach()
    found = encode(nybble, "rerank", folder, *OPTIONS, "--query", QUERY, lines=text)
    np.testing.assert_allclose(found[0], logits.max() if labels == 1 else logits.mean(0), atol=1e-4)

    refused = nybble("rerank", folder, *OPTIONS, "--query", text, input=SHORT, status=1)
    assert "the query leaves no room" in refused.stderr


def set_sides(folder, config_side, json_side=None):
    """Names the side to cut in the tokenizer's two files, and gives transformers' tokenizer."""
    truncation = {"direction": json_side, "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    for name, key, value in (
        ("tokenizer_config.json", "truncation_side", config_side),
        ("tokenizer.json", "truncation", json_side and truncation),
    ):
        settings = json.loads((folder / name).read_bytes())
        settings.pop(key, None)
        (folder / name).write_text(json.dumps(settings | ({key: value} if value else {})))
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("sides", [("left", None), (None, "Left"), ("right", "Left")])
@torch.inference_mode()
def test_truncation_cuts_the_side_that_the_tokenizer_names(nybble, tiny, text, sides):
    model, folder = tiny("bert")
    tokenizer = set_sides(folder, *sides)
    # The last two are too long to be tokenized whole, and one of them ends in few tokens.
    texts = [SHORT, text, "é " * 70_000 + text, text * 400 + " " * 200_000 + SHORT]
    options = (*OPTIONS, "--prefix", "passage: ", "--truncate", "--json")
    result = nybble("embed", folder, *options, input="\n".join(texts))
    for each, found in zip(texts, json.loads(result.stdout), strict=True):
        ids = tokenizer(f"passage: {each}", truncation=True, max_length=CONTEXT).input_ids
        expected = model(torch.tensor([ids])).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_cuts_a_pair_as_transformers_does(nybble, tiny, text, side):
    model, folder = tiny("bert", CLASSIFIER, num_labels=1)
    tokenizer = set_sides(folder, side)
    documents = [SHORT, text[:200], text]
    pairs = [
        tokenizer(text[:300], each, truncation=True, max_length=CONTEXT, return_tensors="pt")
        for each in documents
    ]
    options = (*OPTIONS, "--query", text[:300], "--truncate")
    found = encode(nybble, "rerank", folder, *options, lines="\n".join(documents))
    np.testing.assert_allclose(found, [model(**pair).logits.item() for pair in pairs], atol=1e-4)


def test_c_names_the_choice(nybble, tiny, bin_dir, text):
    class Encoded(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_size_t),
            ("values", ctypes.POINTER(ctypes.c_float)),
            *((name, ctypes.c_int32) for name in ("width", "tokens", "truncated_texts")),
            ("windowed_texts", ctypes.c_int64),
        )

    _, folder = tiny("bert", max_position_embeddings=CONTEXT)
    c = ctypes.CDLL(bin_dir.parent / "lib/libnybble.so")
    encoder, result = ctypes.c_void_p(), ctypes.POINTER(Encoded)()
    assert c.nybble_encoder_load(bytes(folder), None, ctypes.byref(encoder)) == 0

    def embed(long_texts):
        texts = (ctypes.c_char_p * 1)(text.encode())
        count = ctypes.c_size_t(1)
        return c.nybble_embed(encoder, texts, count, None, long_texts, ctypes.byref(result))

    assert embed(False) == embed(3) == 1
    for long_texts, flags, counts in ((True, ["--truncate"], (1, 0)), (2, [], (0, 1))):
        assert embed(long_texts) == 0
        encoded = result.contents
        assert (encoded.truncated_texts, encoded.windowed_texts) == counts
        expected = encode(nybble, "embed", folder, *flags, lines=text)[0].astype(np.float32)
        assert encoded.values[: encoded.width] == expected.tolist()
        c.nybble_encoded_free(result)
    c.nybble_encoder_free(encoder)


def test_python_warns_of_windows(tiny, tokenizer, text):
    import nybble

    model, folder = tiny("bert")
    encoder = nybble.load_encoder(folder, low_bit="f32", context=CONTEXT, threads=1)
    with pytest.warns(nybble.NybbleWarning, match="read in windows"):
        found = encoder.embed(text)
    np.testing.assert_allclose(found, windows_mean(model, tokenizer, text), atol=1e-4)
    with pytest.raises(ValueError, match="text 2 has"):
        encoder.embed([SHORT, text], truncate=False)


# A process starts with the peak of the one that made it, so a small one must stand in between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak of resident memory")
@pytest.mark.parametrize(
    ("word", "flags", "size"),
    [
        ("word ", ["--truncate"], 30 << 20),
        pytest.param("x" * 999 + " ", [], 30 << 20, marks=pytest.mark.slow),
    ],
    ids=["cut", "windows"],
)
def test_a_huge_text_takes_only_the_memory_to_hold_it(nybble, tiny, word, flags, size):
    _, folder = tiny("bert")
    command = [sys.executable, "-c", PEAK, nybble.path, "embed", folder, "--threads", "1", *flags]
    small, huge = (
        int(subprocess.check_output(command, input=word * (length // len(word)), text=True))
        for length in (1 << 17, size)
    )
    # Reading standard input makes a few copies. Tokenizing it all at once would take 20 more.
    assert huge - small < 7 * size
