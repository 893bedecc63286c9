"""The package's own API, on SmolLM2 and on a tiny random model."""

import ast
import json
import math
import os
import shutil
import warnings

import numpy as np
import nybble
import pytest
from core_support import IDS, ROOT, SMOLLM2, run_python, run_script, tiny_folder
from nybble import _core
from tokenizers import Tokenizer

PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def model():
    return nybble.load(SMOLLM2, context=512)


@pytest.fixture
def tiny(tmp_path):
    return tiny_folder(tmp_path / "tiny")


def test_chat_answers_and_says_where_it_ran():
    # In 4 bits it is a near tie whether the answer stops after one sentence.
    model = nybble.load(SMOLLM2, low_bit="sym_int8", context=512)
    reply = model.chat("What is the capital of France?", max_tokens=20, temperature=0)
    assert "Paris" in str(reply)
    assert (reply.finish_reason, reply.token_ids[-1]) == ("stop", model.info.stop_tokens[0])
    usable = [device.name for device in nybble.devices() if device.usable]
    assert model.info.decode_device in usable
    assert model.info.decode_device in repr(model)
    assert "family='llama'" in repr(model.info)


def test_the_placement_names_each_phases_device(tiny):
    now = nybble.load(tiny, prefill_device="reference", decode_device="cpu", threads=1).placement
    assert (now.prefill_device, now.decode_device, now.settled) == ("reference", "cpu", True)
    assert "reason=''" in repr(now)


def test_the_command_gives_the_same_tokens(model):
    flags = ["-n", "8", "--temperature", "0.9", "--top-k", "20", "--top-p", "0.9", "--seed", "7"]
    flags += ["--min-p", "0.01", "--repetition-penalty", "1.3", "--raw", "--json"]
    theirs = json.loads(run_python("-m", "nybble", "run", SMOLLM2, "-p", PROMPT, *flags).stdout)
    sampling = {"temperature": 0.9, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "seed": 7}
    ours = model.generate(PROMPT, max_tokens=8, repetition_penalty=1.3, logprobs=True, **sampling)
    assert (ours.token_ids, ours.text) == (theirs["token_ids"], theirs["text"])
    assert ours.logprobs == pytest.approx(theirs["logprobs"], abs=1e-4)
    assert "no-such-flag" in run_python("-m", "nybble", "--no-such-flag", status=2).stderr


def test_several_prompts_give_what_each_gives_alone(model):
    prompts = [PROMPT, model.tokenize("One, two,"), np.array(model.tokenize("def f("))]
    together = model.generate(prompts, max_tokens=6)
    alone = [model.generate(prompt, max_tokens=6) for prompt in prompts]
    assert [reply.token_ids for reply in together] == [reply.token_ids for reply in alone]
    assert len(model.generate(np.array([IDS, IDS]), max_tokens=1)) == 2
    assert model.generate([]) == []


def test_a_stream_joins_to_the_reply_and_stops_at_a_string(model):
    stream = model.stream("1, 2, 3, 4, 5,", max_tokens=20, stop=", 8")
    assert "".join(stream) == stream.reply().text == " 6, 7"
    with model.stream(PROMPT, ignore_eos=True) as stream:
        next(stream)
    assert list(stream) == []
    with pytest.raises(nybble.CancelledError):
        stream.reply()


def test_a_conversation_reuses_its_earlier_turns(model):
    messages = [{"role": "user", "content": "Say hello to Zoë."}]
    first = model.stream_chat(messages, max_tokens=4).reply()
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Hi"}]
    assert model.chat(messages, max_tokens=1).cached_tokens >= first.prompt_tokens
    assert model.chat(messages, max_tokens=1, reuse_prefix=False).cached_tokens == 0


def test_tokens_are_those_of_tokenizers(model):
    reference = Tokenizer.from_file(str(model.info.folder / "tokenizer.json"))
    text = "Grüße, 世界 🙂\0\n<|im_end|>"
    ids = model.tokenize(text)
    assert ids == reference.encode(text).ids
    assert model.detokenize(ids, skip_special=False) == text
    assert model.detokenize(np.array(ids)) == reference.decode(ids)
    assert model.detokenize(ids[-8:-6]) == reference.decode(ids[-8:-6])


def test_perplexity_follows_from_the_logits(model):
    text = "Paris is the capital of France, and Berlin is the capital of Germany."
    ids = model.tokenize(text)
    logits = model.logits(text).astype(np.float64)
    losses = np.logaddexp.reduce(logits, axis=1)[:-1] - logits[range(len(ids) - 1), ids[1:]]
    result = model.perplexity(text, against=model)
    assert result.perplexity == pytest.approx(math.exp(losses.mean()), rel=1e-4)
    assert (result.scored_tokens, result.top1_agreement) == (len(ids) - 1, 1)
    assert np.array_equal(model.logits(ids, start=-2), logits[-2:])


def test_save_writes_what_convert_writes(model, tmp_path):
    before = model.logits(PROMPT)
    model.save(tmp_path / "saved")
    stages = set()
    nybble.convert(SMOLLM2, tmp_path / "converted", on_progress=lambda at: stages.add(at.stage))
    saved, converted = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("saved", "converted")
    )
    assert [name for name in saved | converted if saved.get(name) != converted.get(name)] == []
    assert stages == {"measure", "write"}
    assert np.array_equal(model.logits(PROMPT), before)

    again = nybble.load(tmp_path / "saved", context=64)
    again.save(tmp_path / "saved")
    assert np.array_equal(again.logits(PROMPT), before)
    shutil.rmtree(tmp_path / "saved")
    with pytest.raises(FileNotFoundError, match="tokenizer's files are no longer"):
        again.save(tmp_path / "third")


def test_save_loses_nothing_and_outlives_the_source(tiny, tmp_path):
    model = nybble.load(tiny)
    with pytest.raises(ValueError, match="would be lost"):
        model.save(tiny)
    assert (tiny / "model.safetensors").exists()
    shutil.rmtree(tiny)
    model.save(tmp_path / "out")
    assert np.array_equal(nybble.load(tmp_path / "out").logits(IDS), model.logits(IDS))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"low_bit": "int3"}, nybble.InvalidArgumentError, "int3"),
        ({"threads": "2"}, nybble.InvalidArgumentError, "threads"),
        ({"context": 2**40}, nybble.InvalidArgumentError, "context"),
        ({"keep_float": [""]}, nybble.InvalidArgumentError, "empty name"),
        ({"device": "toaster"}, nybble.InvalidArgumentError, "toaster"),
        ({"on_progress": 3}, nybble.InvalidArgumentError, "on_progress"),
        ({"cache_tokens": 2**30}, (nybble.OutOfMemoryError, ValueError), "cache"),
        ({"lowbit": "f32"}, TypeError, "no option 'lowbit'"),
    ],
)
def test_a_bad_load_option_is_named(tiny, options, kind, message):
    with pytest.raises(kind, match=message):
        nybble.load(tiny, **options)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "prompt"),
        ([1, 10**6], {}, "1000000"),
        ([-1], {}, "-1"),
        ([2**70], {}, "vocabulary"),
        ([1] * 600, {}, "512"),
        ("\ud800", {}, "surrogate"),
        (["a", []], {}, "prompt"),
        ("a", {"temperature": math.nan}, "temperature"),
        ("a", {"max_tokens": -1}, "-1"),
        ("a", {"seed": -1}, "seed"),
        ("a", {"stop": [3]}, "stop"),
    ],
)
def test_a_bad_request_is_named(model, prompt, options, message):
    with pytest.raises(nybble.InvalidArgumentError, match=message):
        model.generate(prompt, **options)


def test_bad_folders_raise_by_kind(tiny, tmp_path):
    with pytest.raises(nybble.NotFoundError, match=r"caf\\xe9"):
        nybble.load(tmp_path / os.fsdecode(b"caf\xe9"))
    with pytest.raises(nybble.NotFoundError, match="tokenizer"):
        nybble.load(tiny).generate("text")
    os.truncate(tiny / "model.safetensors", 5000)
    with pytest.raises(nybble.BadFileError, match=r"model\.safetensors"):
        nybble.load(tiny)
    (tiny / "config.json").write_text('{"model_type": "mamba"}')
    with pytest.raises(nybble.UnsupportedError, match="mamba"):
        nybble.info(tiny)


def test_warnings_and_callbacks_are_pythons(tiny):
    with pytest.warns(nybble.NybbleWarning, match="trained") as caught:
        nybble.load(tiny, context=300)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(nybble.NybbleWarning):
            nybble.load(tiny, context=300)
    with pytest.raises(ZeroDivisionError):
        nybble.load(tiny, on_progress=lambda progress: 1 / 0)


def test_it_imports_no_heavy_package(tiny):
    script = """
        import sys, nybble
        nybble.load(sys.argv[1]).generate([1, 2], max_tokens=2)
        print(*{"numpy", "openvino", "torch", "transformers"} & set(sys.modules))
    """
    assert run_script(script, tiny).stdout == "\n"


def test_the_stub_lists_what_the_extension_has():
    def declared(node):
        names = {getattr(item, "name", None) or getattr(item, "target", item) for item in node.body}
        names = {getattr(name, "id", name) for name in names}
        return {name for name in names if isinstance(name, str) and name[0] != "_"}

    def public(thing):
        return {name for name in vars(thing) if name[0] != "_"}

    stub = ast.parse((ROOT / "python/nybble/_core.pyi").read_text())
    assert declared(stub) == public(_core)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            bound = getattr(_core, node.name)
            has_table = "def rows()" in ast.unparse(node)
            options = {row["name"] for row in bound.rows()} if has_table else set()
            assert declared(node) | options == public(bound), node.name


@pytest.mark.parametrize(
    ("example", "expected"),
    [("generate", "5, 6, 7"), ("chat", "Paris"), ("save_and_score", "Paris")],
)
def test_example(example, expected):
    question = "What is the capital of France?\n"
    assert expected in run_python(ROOT / f"examples/python/{example}.py", input=question).stdout
