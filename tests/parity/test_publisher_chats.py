"""`model.chat` and its streaming forms, on tiny random models with their publishers' files."""

import threading

import publisher_models
import pytest
import torch
from publisher_tokenizers import MAKERS, update
from transformers import GenerationConfig, LogitsProcessorList

MODELS = {
    **{"qwen": "qwen", "baichuan2": "baichuan", "minicpm": "minicpm", "chatglm1": "chatglm1"},
    **{"chatglm2": "chatglm", "chatglm3": "chatglm", "glm4": "chatglm"},
}
GREEDY = {"do_sample": False, "max_new_tokens": 6}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


@pytest.fixture
def load(tmp_path, monkeypatch):
    from nybble.transformers import AutoModel, AutoModelForCausalLM

    def load(family):
        size = MAKERS[family](tmp_path / "sized").size
        for name, value in {"VOCABULARY": size, "MASK": 3, "GMASK": 4, "SOP": 6}.items():
            monkeypatch.setattr(publisher_models, name, value)
        folder = tmp_path / family
        getattr(publisher_models, MODELS[family])(folder, layers=1)
        publisher = MAKERS[family](folder)
        update(folder, "generation_config.json", **GREEDY)
        auto = AutoModel if "glm" in family else AutoModelForCausalLM
        options = {"load_in_low_bit": "sym_int8", "trust_remote_code": True, "threads": 1}
        return auto.from_pretrained(folder, **options), publisher

    return load


class Script:
    """A logits processor that dictates the reply, and keeps the prompt."""

    def __init__(self, tokens):
        self.tokens, self.prompt = tokens, None

    def __call__(self, ids, scores):
        self.prompt = self.prompt or ids[0].tolist()
        token = self.tokens[ids.shape[1] - len(self.prompt)]
        return torch.full_like(scores, -torch.inf).index_fill(1, torch.tensor([token]), 0)


def dictate(model, text, end):
    script = Script([*model.engine.tokenize(text, add_special=False), end, end])
    return script, {"logits_processor": LogitsProcessorList([script]), "max_new_tokens": 200}


def continuation(model, prompt):
    reply = model.engine.generate(prompt, temperature=0, max_tokens=6, repetition_penalty=1)
    return model.engine.detokenize(reply.token_ids)


def test_qwen(load):
    model, publisher = load("qwen")
    history = [("a", "b"), ("the", "FOX")]
    messages = [say("system", "S"), *(say(*each) for each in [("user", "a"), ("assistant", "b")])]
    messages += [say("user", "the"), say("assistant", "FOX"), say("user", "q")]
    expected = continuation(model, publisher.chat(messages))
    response = expected.strip()
    assert model.chat(None, "q", history, "S") == (response, [*history, ("q", response)])
    assert len(history) == 2
    assert list(model.chat_stream(None, "q", history, "S"))[-1] == expected

    kept = [messages[0], *messages[3:]]
    window = len(publisher.chat(kept[:-1])) - len(publisher.encode("assistant")) - 2
    script, options = dictate(model, " 你🦊好", publisher.turn_ends[0])
    pieces = list(model.chat_stream(None, "q", history, "S", max_window_size=window, **options))
    assert script.prompt == publisher.chat(kept)
    assert pieces[-1] == " 你🦊好"
    assert all(pieces[-1].startswith(piece) for piece in pieces)
    _, options = dictate(model, "a-b x_y", publisher.eos)
    assert (
        model.chat(None, "q", None, stop_words_ids=[publisher.encode("-b")], **options)[0] == "a-b"
    )


def test_baichuan(load):
    model, publisher = load("baichuan2")
    messages = [say("system", "S"), say("user", "a" * 9), say("assistant", "b"), say("user", "q")]
    expected = continuation(model, publisher.chat(messages))
    assert model.chat(None, messages) == expected
    assert list(model.chat(None, messages, stream=True))[-1] == expected

    model.config.model_max_length = len(publisher.chat(messages)) + 5
    shortened = continuation(model, publisher.chat([messages[0], messages[-1]]))
    assert model.chat(None, messages) == shortened != expected


def test_minicpm(load):
    model, publisher = load("minicpm")
    script, options = dictate(model, "FOX<用户>more", publisher.eos)
    response, history = model.chat(None, "q", **options)
    assert script.prompt == publisher.chat([say("user", "q")])
    assert (response, history) == ("FOX", [say("user", "q"), say("assistant", "FOX")])


@pytest.mark.parametrize(("family", "comma"), [("chatglm1", "\uff0c"), ("chatglm2", ",")])
def test_chatglm_with_pairs(load, family, comma):
    model, publisher = load(family)
    script, options = dictate(model, "你,a\n  b ", publisher.eos)
    response = f"你{comma}a\n  b"
    result = model.chat(None, "q", [("a", "b")], **options)
    assert result == (response, [("a", "b"), ("q", response)])
    assert script.prompt == publisher.chat(
        [say("user", "a"), say("assistant", "b"), say("user", "q")]
    )
    last = list(model.stream_chat(None, "q", do_sample=False))[-1]
    assert last == model.chat(None, "q", do_sample=False)


@pytest.mark.parametrize(
    ("family", "call"),
    [("chatglm3", "add\n```python\ntool_call(a=[1])\n```"), ("glm4", 'add\n{"a": [1]}')],
)
def test_chatglm_with_messages(load, family, call):
    model, publisher = load(family)
    user, observation = publisher.turn_ends
    _, options = dictate(model, "\n FOX ", user)
    *_, (response, history, past) = model.stream_chat(
        None, "q", return_past_key_values=True, **options
    )
    assert (response, history) == ("FOX", [say("user", "q"), say("assistant", "FOX", metadata="")])
    script, options = dictate(model, "\n a", user)
    assert (
        list(model.stream_chat(None, "r", history, past_key_values=past, **options))[-1][0] == "a"
    )
    assert script.prompt == publisher.chat([*history, say("user", "r")])

    tools = [say("system", "S", tools=[{"name": "add"}])]
    _, options = dictate(model, f"\n Wait.<|assistant|>{call}", observation)
    response, history = model.chat(None, "q", tools, **options)
    assert response == {"name": "add", "parameters": {"a": [1]}}
    assert [each.get("metadata") for each in history] == [None, None, "", "add"]
    _, options = dictate(model, "add\n```\ntool_call(a=exit())\n```", observation)
    assert model.chat(None, "q", tools, **options)[0].keys() == {"name", "content"}


def test_a_stream_ends_with_its_reader_and_reports_errors(load):
    model, _ = load("qwen")
    threads = threading.active_count()
    endless = GenerationConfig(max_new_tokens=400, min_new_tokens=400)
    stream = model.chat_stream(None, "q", generation_config=endless)
    next(stream)
    stream.close()
    assert threading.active_count() == threads
    with pytest.raises(ValueError, match="no_such_option"):
        next(model.chat_stream(None, "q", no_such_option=1))


@pytest.mark.parametrize(
    "family",
    ["qwen", *(pytest.param(name, marks=pytest.mark.slow) for name in ["chatglm1", "chatglm3"])],
)
def test_a_saved_model_chats_alike(load, nybble, tmp_path, family):
    from nybble.transformers import AutoModelForCausalLM

    model, publisher = load(family)
    model.save_low_bit(tmp_path / "saved")
    saved = AutoModelForCausalLM.load_low_bit(tmp_path / "saved", threads=1)
    assert saved.chat(None, "q", None, **GREEDY) == model.chat(None, "q", None, **GREEDY)
    assert {publisher.eos, *publisher.turn_ends} == set(saved.engine.info.stop_tokens)
    ran = nybble.json("run", tmp_path / "saved", "-p", "q", "-n", 1, "--json", "--threads", 1)
    assert ran["prompt_token_ids"] == publisher.chat([say("user", "q")])
