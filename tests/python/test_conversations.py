"""Dropping old turns, and saved chats."""

import json
import random
import shutil
import string

import numpy as np
import nybble
import pytest
from core_support import ROOT, tiny_folder

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"
GREEDY = {"temperature": 0, "max_tokens": 6}


def with_letters(folder):
    letters = string.ascii_lowercase + " :;" + string.ascii_uppercase[:21]
    model = {"type": "BPE", "vocab": {c: i for i, c in enumerate(letters)}, "merges": []}
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": model, "decoder": {"type": "Fuse"}})
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_letters(tiny_folder(tmp_path_factory.mktemp("model")))


def said(role, content):
    return {"role": role, "content": content}


def test_a_program_gets_an_error_unless_it_asks_for_dropping(folder):
    model = nybble.load(folder, threads=1)
    messages = [said("system", "be brief")]
    messages += [said(role, "x" * 20) for _ in range(9) for role in ("user", "assistant")]
    messages += [said("user", "and now")]
    with pytest.raises(nybble.InvalidArgumentError, match="256"):
        model.chat(messages, **GREEDY)
    reply = model.chat(messages, drop_old_turns=True, **GREEDY)
    assert reply.dropped_messages > 0
    rest = [messages[0], *messages[1 + reply.dropped_messages :]]
    assert model.chat(rest, **GREEDY).token_ids == reply.token_ids
    with pytest.raises(nybble.InvalidArgumentError, match="even without earlier turns"):
        model.chat([*messages[:-1], said("user", "x" * 300)], drop_old_turns=True)


def test_a_huge_message_is_refused_unless_it_can_be_dropped(folder):
    model, huge = nybble.load(folder, threads=1), "word " * 500_000
    messages = [said("user", huge), said("assistant", "well"), said("user", "and now")]
    assert model.chat(messages, drop_old_turns=True, max_tokens=1).dropped_messages == 2
    for attempt in (model.generate, model.chat, lambda x: model.chat(x, drop_old_turns=True)):
        with pytest.raises(nybble.InvalidArgumentError, match="more than the 256 tokens"):
            attempt(huge)
    assert len(model.tokenize(huge)) > 256


def test_whole_turns_go_and_only_when_they_must(folder):
    model, draw = nybble.load(folder, threads=1), random.Random(0)
    for _ in range(200):
        messages = [said("system", "s" * draw.randint(0, 60)) for _ in range(draw.randint(0, 2))]
        head = len(messages)
        for _ in range(draw.randint(0, 12)):
            roles = ["user", *["assistant", "tool"] * draw.randint(0, 1), "assistant"]
            messages += [said(role, "x" * draw.choice([1, 9, 40, 300])) for role in roles]
        messages.append(said("user", "y" * draw.randint(1, 100)))
        reply = model.chat(messages, drop_old_turns=True, max_tokens=1)
        rest = messages[:head] + messages[head + reply.dropped_messages :]
        assert rest[head]["role"] == "user"
        assert reply.prompt_tokens == len(model.chat_prompt(rest)) < 256
        assert (reply.dropped_messages > 0) == (len(model.chat_prompt(messages)) >= 256)


def test_save_and_resume(folder, tmp_path):
    model = nybble.load(folder, threads=1)
    messages = [said("user", "hello " * 15), said("assistant", "well then")]
    model.save_chat(tmp_path / "chat", messages)
    expected = model.chat([*messages, said("user", "more")], **GREEDY)

    fresh = nybble.load(folder, threads=1)
    assert fresh.resume_chat(tmp_path / "chat") == messages
    assert fresh.activity.used_cache_tokens == 0
    reply = fresh.chat([*messages, said("user", "more")], **GREEDY)
    assert reply.token_ids == expected.token_ids
    assert reply.prompt_tokens - reply.cached_tokens == len("more;a:")
    with pytest.raises(nybble.NotFoundError, match="absent"):
        fresh.resume_chat(tmp_path / "absent")
    with pytest.warns(nybble.NybbleWarning, match="without its cache"):
        assert nybble.load(folder, threads=1, context=64).resume_chat(tmp_path / "chat") == messages


@pytest.mark.parametrize(
    ("options", "why"), [({"low_bit": "sym_int8"}, "another model"), ({"kv_cache": "int8"}, "f16")]
)
def test_a_chat_outlasts_other_weights_and_cache_types(folder, tmp_path, options, why):
    messages = [said("user", "hello " * 15), said("assistant", "well then")]
    nybble.load(folder, threads=1).save_chat(tmp_path / "chat", messages)
    model = nybble.load(folder, threads=1, **options)
    with pytest.warns(nybble.NybbleWarning, match=f"without its cache.*{why}"):
        assert model.resume_chat(tmp_path / "chat") == messages
    assert model.chat([*messages, said("user", "more")], **GREEDY).cached_tokens == 0


def test_a_resumed_cache_stays_in_its_scope(folder, tmp_path):
    messages = [said("user", "hello " * 15), said("assistant", "well then")]
    model = nybble.load(folder, threads=1)
    model.save_chat(tmp_path / "chat", messages, cache_scope="ada")
    fresh = nybble.load(folder, threads=1)
    fresh.resume_chat(tmp_path / "chat", cache_scope="ada")
    for each in (model, fresh):
        assert each.chat([*messages, said("user", "more")], **GREEDY).cached_tokens == 0
        reply = each.chat([*messages, said("user", "more")], cache_scope="ada", **GREEDY)
        assert reply.prompt_tokens - reply.cached_tokens == len("more;a:")


def test_a_chat_continues_its_last_message(folder):
    model, messages = (
        nybble.load(folder, threads=1),
        [said("user", "count"), said("assistant", "one")],
    )
    reply = model.chat(messages, continue_final_message=True, **GREEDY)
    assert reply.prompt_tokens == len("u:count;a:one")
    assert reply.token_ids == model.generate("u:count;a:one", **GREEDY).token_ids


def test_a_chat_merges_what_its_template_refuses(folder, tmp_path):
    (strict := tmp_path / "template").write_text(
        "{% for m in messages %}{% if (m.role == 'user') != loop.index is odd %}"
        "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + TEMPLATE
    )
    model = nybble.load(folder, threads=1, chat_template=strict)
    messages = [said("user", "one"), said("user", "two")]
    assert model.chat(messages, **GREEDY).prompt_tokens == len("u:onetwo;a:")
    model.save_chat(tmp_path / "chat", messages)
    assert model.resume_chat(tmp_path / "chat") == messages
    with pytest.raises(nybble.InvalidArgumentError, match="must alternate"):
        model.chat(messages, adapt_messages=False, **GREEDY)


def test_only_a_chat_takes_the_chat_defaults(folder):
    model, options = nybble.load(folder, threads=1), {"max_tokens": 30, "seed": 1}
    greedy = model.generate("u:hi;a:", temperature=0, **options).token_ids
    assert model.generate("u:hi;a:", **options).token_ids == greedy
    sampled = model.chat("hi", **options).token_ids
    assert model.generate("u:hi;a:", raw_prompt=False, **options).token_ids == sampled != greedy


def test_a_text_model_keeps_the_images_of_a_chat(folder, tmp_path):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    model = nybble.load(folder, threads=1)
    model.save_chat(tmp_path / "first", [said("user", [{"type": "image", "image": pixels}])])
    with pytest.warns(nybble.NybbleWarning, match="has images, and this model reads only text"):
        messages = model.resume_chat(tmp_path / "first")
    with pytest.raises(nybble.InvalidArgumentError, match="reads only text"):
        model.chat(messages)
    model.save_chat(tmp_path / "second", messages)
    assert pixels.tobytes() in (tmp_path / "second").read_bytes()


def test_saving_without_the_cache_computes_nothing(folder, tmp_path):
    model, messages = nybble.load(folder, threads=1), [said("user", "hello " * 15)]
    model.save_chat(tmp_path / "chat", messages, without_cache=True)
    with pytest.warns(nybble.NybbleWarning, match="saved without one"):
        assert model.resume_chat(tmp_path / "chat") == messages
    assert model.chat(messages, **GREEDY).cached_tokens == 0


@pytest.mark.parametrize(("kind", "other"), [("f16", "int8"), ("int8", "f16")])
def test_a_chat_of_version_1_opens_with_another_cache_type(tmp_path, kind, other):
    folder = with_letters(shutil.copytree(ROOT / "tests/api/saved-v1", tmp_path / "model"))
    model = nybble.load(folder, threads=1, kv_cache=other)
    with pytest.warns(nybble.NybbleWarning, match=f"cache type {kind}"):
        messages = model.resume_chat(ROOT / f"tests/api/chat-v1-{kind}")
    assert messages == [said("user", "h"), said("assistant", "s")]


@pytest.mark.parametrize("kind", ["f16", "int8"])
def test_a_chat_of_version_1_opens(tmp_path, kind):
    """If this fails after a change to the cache's bytes, raise kStoredLayout: the messages must
    still open, with nothing cached."""
    folder = with_letters(shutil.copytree(ROOT / "tests/api/saved-v1", tmp_path / "model"))
    model = nybble.load(folder, threads=1, kv_cache=kind)
    messages = model.resume_chat(ROOT / f"tests/api/chat-v1-{kind}")
    assert messages == [said("user", "h"), said("assistant", "s")]
    messages.append(said("user", "m"))
    options = {"temperature": 0, "max_tokens": 1, "logprobs": True}
    reply = model.chat(messages, **options)
    assert reply.cached_tokens == len("u:h;a:s;u:")
    expected = model.chat(messages, reuse_prefix=False, **options)
    assert reply.logprobs == pytest.approx(expected.logprobs, abs=0.02)
