"""`embed` and `rerank` against transformers and sentence-transformers."""

import ctypes
import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has about 3.7 million registered inhabitants.",
    "Berlin is well known for its museums.",
    "",
    "Die Einwohnerzahl von München stieg; 東京 is larger, naïvely counted.",
    "New York City is the most populous city in the United States.",
    "def area(r): return 3.14159 * r ** 2",
    "The population of Berlin fell after the war and has grown since. " * 18,
]
LINES = "".join(f"{text}\n" for text in TEXTS)
TINY = {
    "vocab_size": 30522,
    "hidden_size": 42,
    "num_attention_heads": 3,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,
}


@pytest.fixture(scope="module")
def minilm():
    return snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"])


@pytest.fixture(scope="module")
def tokenizer(minilm):
    return transformers.AutoTokenizer.from_pretrained(minilm)


@pytest.fixture
def tiny(tokenizer, tmp_path):
    def make(family, task="AutoModel", **settings):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **TINY, **settings)
        model = getattr(transformers, task).from_config(config).eval()
        for parameter in model.parameters():  # biases and gains start out trivial
            parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(tmp_path / "tiny")
        tokenizer.save_pretrained(tmp_path / "tiny")
        return model, tmp_path / "tiny"

    return make


def encode(nybble, command, folder, *options, lines=LINES):
    output = nybble(command, folder, "--threads", 2, *options, input=lines).stdout
    return np.array([json.loads(line) for line in output.splitlines()])


@torch.inference_mode()
def mean_states(model, tokenizer):
    inputs = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    return np.stack([model(**one).last_hidden_state[0].mean(0) for one in inputs])


@torch.inference_mode()
def scores(model, tokenizer):
    pairs = [tokenizer([QUERY], [text], return_tensors="pt") for text in TEXTS]
    if model.config.type_vocab_size == 1:
        pairs = [{"input_ids": pair["input_ids"]} for pair in pairs]
    return np.stack([model(**pair).logits[0] for pair in pairs])


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_a_family_embeds_under_a_masked_lm_head(nybble, tiny, tokenizer, family):
    model, folder = tiny(family, "AutoModelForMaskedLM")
    found = encode(nybble, "embed", folder, "--low-bit", "f32")
    np.testing.assert_allclose(found, mean_states(model.base_model, tokenizer), atol=1e-3)


@pytest.mark.parametrize(("family", "types", "labels"), [("bert", 2, 3), ("xlm-roberta", 1, 1)])
def test_a_classifier_scores_pairs(nybble, tiny, tokenizer, family, types, labels):
    task = "AutoModelForSequenceClassification"
    model, folder = tiny(family, task, type_vocab_size=types, num_labels=labels)
    found = encode(nybble, "rerank", folder, "--query", QUERY, "--low-bit", "f32")
    np.testing.assert_allclose(found, scores(model, tokenizer).squeeze(), atol=1e-3)
    assert "use rerank" in nybble("embed", folder, input="a", status=1).stderr


def test_tensorflow_names_are_read(nybble, tiny, tokenizer):
    model, folder = tiny("bert")
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    found = encode(nybble, "embed", folder, "--low-bit", "f32")
    np.testing.assert_allclose(found, mean_states(model, tokenizer), atol=1e-3)


@pytest.mark.parametrize(
    "device", ["reference", "openvino-cpu", pytest.param("npu-emulated", marks=pytest.mark.slow)]
)
def test_other_devices_agree(nybble, tiny, tokenizer, device, tmp_path):
    model, folder = tiny("bert")
    env = {"NYBBLE_OPENVINO": sys.prefix, "XDG_CACHE_HOME": tmp_path}
    result = nybble(
        "embed", folder, "--low-bit", "f32", "--device", device, "--json", input=LINES, env=env
    )
    assert f"on {device}" in result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), mean_states(model, tokenizer), atol=1e-3)


def test_minilm_matches_transformers_and_saves(nybble, minilm, tokenizer, tmp_path):
    expected = mean_states(transformers.AutoModel.from_pretrained(minilm), tokenizer)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    for low_bit, least in (("f32", 0.9999), ("auto", 0.99)):
        found = encode(nybble, "embed", MINILM, "--low-bit", low_bit)
        np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)
        assert (found * expected).sum(1).min() >= least
    for _ in range(2):  # the second time, over the first
        nybble("convert", minilm, tmp_path / "saved")
    assert nybble.json("info", tmp_path / "saved", "--json")["low_bit"] == "sym_int8"
    # A text's bits do not depend on its neighbours, or on how the lines end.
    windows = "\ufeff" + "\r\n".join(reversed(TEXTS))
    assert (encode(nybble, "embed", tmp_path / "saved", lines=windows)[::-1] == found).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",  # with TensorFlow's names
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",  # BERT, XLM-R's tokenizer
    ],
)
def test_a_published_folder_matches_transformers(nybble, name):
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    model = transformers.AutoModel.from_pretrained(folder)
    expected = torch.tensor(mean_states(model, transformers.AutoTokenizer.from_pretrained(folder)))
    for low_bit, least in (("f32", 0.9999), ("auto", 0.99)):
        found = encode(nybble, "embed", folder, "--low-bit", low_bit, "--context", 512)
        assert torch.cosine_similarity(torch.tensor(found), expected).min() >= least, low_bit


def test_the_cross_encoder_ranks_as_transformers_does(nybble):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    expected = scores(model, transformers.AutoTokenizer.from_pretrained(RERANKER))[:, 0]
    exact = encode(nybble, "rerank", RERANKER, "--query", QUERY, "--low-bit", "f32")
    np.testing.assert_allclose(exact, expected, atol=1e-3)
    rounded = encode(nybble, "rerank", RERANKER, "--query", QUERY)
    assert rounded.argsort().tolist() == expected.argsort().tolist()


def test_the_c_api_gives_the_same_values(nybble, tiny, bin_dir):
    class Encoded(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_size_t),
            ("values", ctypes.POINTER(ctypes.c_float)),
            ("width", ctypes.c_int32),
        )

    c = ctypes.CDLL(bin_dir.parent / "lib/libnybble.so")
    texts = (ctypes.c_char_p * len(TEXTS))(*(text.encode() for text in TEXTS))
    encoder, result = ctypes.c_void_p(), ctypes.POINTER(Encoded)()
    rest = (texts, ctypes.c_size_t(len(TEXTS)), None, False, ctypes.byref(result))
    for command, task in (("embed", "AutoModel"), ("rerank", "AutoModelForSequenceClassification")):
        _, folder = tiny("bert", task)
        assert c.nybble_encoder_load(bytes(folder), None, ctypes.byref(encoder)) == 0
        statuses = {
            "embed": lambda: c.nybble_embed(encoder, *rest),
            "rerank": lambda: c.nybble_rerank(encoder, QUERY.encode(), *rest),
        }
        assert statuses.pop(command)() == 0
        found = np.ctypeslib.as_array(result.contents.values, (len(TEXTS), result.contents.width))
        query = ("--query", QUERY) if command == "rerank" else ()
        assert (found == encode(nybble, command, folder, *query).astype(np.float32)).all()
        c.nybble_encoded_free(result)
        assert statuses.popitem()[1]() == 1  # the other task is an invalid argument
        c.nybble_encoder_free(encoder)


def test_a_long_text_is_refused_or_cut_on_request(nybble, tiny):
    _, folder = tiny("bert")
    lines = "a\n" + "word " * 20 + "\n"
    refused = nybble("embed", folder, "--context", 8, "--no-truncate", input=lines, status=1)
    assert "text 2 has 22 tokens, but the context is 8" in refused.stderr
    assert refused.stdout == ""
    cut = encode(nybble, "embed", folder, "--context", 8, "--truncate", lines=lines)
    assert (cut == encode(nybble, "embed", folder, lines="a\n" + "word " * 6)).all()


def test_each_kind_of_model_names_its_own_command(nybble, tiny, smollm2):
    _, folder = tiny("bert")
    assert "embed" in nybble("run", folder, "-p", "Hi", status=1).stderr
    assert "generates" in nybble("embed", smollm2, input="Hi", status=1).stderr
    assert "cannot rerank" in nybble("rerank", folder, "--query", "a", input="b", status=1).stderr
    assert "kv_cache" in nybble("info", folder, "--kv-cache", "f16", status=1).stderr


def test_a_pooling_key_of_other_code_has_no_effect(nybble, tiny, tokenizer):
    model, folder = tiny("bert", pooling="average")  # as Contriever saves it
    found = encode(nybble, "embed", folder, "--low-bit", "f32")
    np.testing.assert_allclose(found, mean_states(model, tokenizer), atol=1e-3)


def write_modules(folder, **pooling):
    """A folder as sentence-transformers 2 to 5 write it."""
    kinds = ["Transformer", "Pooling", "Dense", "Normalize"]
    modules = [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]
    inputs = TINY["hidden_size"] * sum(
        name.startswith("pooling") and on for name, on in pooling.items()
    )
    files = {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": 300, "do_lower_case": True},
        "config_sentence_transformers.json": {
            "prompts": {"q": "query: "},
            "default_prompt_name": "q",
        },
        "1_Pooling/config.json": {
            "word_embedding_dimension": TINY["hidden_size"],
            "pooling_mode_mean_tokens": False,
            **pooling,
        },
        "2_Dense/config.json": {
            "in_features": inputs,
            "out_features": 5,
            "bias": True,
            "activation_function": "torch.nn.modules.activation.Tanh",
        },
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    dense = {"linear.weight": torch.randn(5, inputs) / inputs, "linear.bias": torch.randn(5) / 9}
    save_file(dense, folder / "2_Dense/model.safetensors")


def update_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_matches_sentence_transformers(nybble, tiny, include_prompt, tmp_path):
    from sentence_transformers import SentenceTransformer

    _, folder = tiny("bert")
    kinds = [
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
        "lasttoken",
        "cls_token",
    ]
    write_modules(
        folder, include_prompt=include_prompt, **{f"pooling_mode_{kind}": True for kind in kinds}
    )
    update_json(folder / "config_sentence_transformers.json", truncate_dim=4)
    theirs = SentenceTransformer(str(folder), device="cpu")
    theirs.save(str(tmp_path / "today"))
    nybble("convert", folder, tmp_path / "saved", "--low-bit", "f32")
    expected = theirs.encode(TEXTS)
    for source in (folder, tmp_path / "today", tmp_path / "saved"):
        found = encode(nybble, "embed", source, "--low-bit", "f32")
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert nybble.json("info", source, "--json")["context"] == theirs.max_seq_length


def test_damaged_sentence_files_are_named(nybble, tiny):
    _, folder = tiny("bert")
    write_modules(folder, pooling_mode_cls_token=True)
    assert encode(nybble, "embed", folder).shape == (len(TEXTS), 5)
    for key, value in (("module_output_name", "scores"), ("use_residual", True)):
        update_json(folder / "2_Dense/config.json", **{key: value})
        assert key in nybble("embed", folder, input="a", status=1).stderr
    shutil.rmtree(folder / "1_Pooling")
    assert "1_Pooling" in nybble("embed", folder, input="a", status=1).stderr
    for module, complaint in (
        ({"type": "a.LSTM"}, "LSTM"),
        ({"type": "Pooling", "path": "../x"}, "../x"),
    ):
        (folder / "modules.json").write_text(json.dumps([module]))
        assert complaint in nybble("embed", folder, input="a", status=1).stderr
