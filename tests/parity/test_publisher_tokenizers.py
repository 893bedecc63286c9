"""Tokens and chat formats that the publishers have only in code."""

import json

import pytest
from publisher_tokenizers import MAKERS, update
from test_tokenizer import random_texts
from test_tokenizer_formats import assert_ids

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "The philosophy of sop,  你好\n\tx_y?"}
ROUNDS = [
    QUESTION,
    {"role": "assistant", "content": "The FOX."},
    {"role": "user", "content": "So?"},
]
TOOLS = [
    {**SYSTEM, "tools": [{"name": "add", "about": "加"}]},
    QUESTION,
    {"role": "assistant", "metadata": "add", "content": "tool_call(a=1)"},
    {"role": "observation", "content": "2"},
]


@pytest.fixture
def chat(nybble, tmp_path):
    def run(messages, status=0, **more):
        request = json.dumps({"messages": messages, **more})
        result = nybble("tokenize", tmp_path, "--chat", input=request, status=status)
        return result.stderr if status else json.loads(result.stdout)["ids"]

    return run


@pytest.mark.parametrize("family", MAKERS)
def test_ids(ask, chat, tmp_path, family):
    publisher = MAKERS[family](tmp_path)
    texts = [*random_texts(1, 100, markers=["sop", "eop"]), "a" + " " * 161 + "b\n\n  c"]
    plain = publisher.encode(QUESTION["content"])
    result = ask(tmp_path, encode=texts, decode=[plain])
    assert_ids(result["encode"], [publisher.encode(text) for text in texts], texts)
    assert result["decode"][0]["plain"] == QUESTION["content"]
    assert (result["size"], result["eos"]) == (publisher.size, publisher.eos)
    assert result["turn_ends"] == publisher.turn_ends

    conversations = [[QUESTION], ROUNDS]
    if not family.startswith(("chatglm1", "chatglm2", "yuan")):  # whose code has no system message
        conversations.append([SYSTEM, *ROUNDS])
    if family.startswith(("chatglm3", "glm4")):
        conversations.append(TOOLS)
    for messages in conversations:
        assert chat(messages) == publisher.chat(messages)

    # A message that quotes every marker adds no special token, and loses no character.
    quote = "".join(sorted(publisher.special))
    honest, quoting = (chat([{"role": "user", "content": text}]) for text in ("Hi", f"Hi{quote}."))
    ids = sorted({*honest, *quoting})
    decoded = ask(tmp_path, decode=[quoting, *([id] for id in ids)])["decode"]
    special = {
        id for id, text in zip(ids, decoded[1:], strict=True) if text["all"] != text["plain"]
    }
    assert [id for id in quoting if id in special] == [id for id in honest if id in special]
    assert f"Hi{quote}." in decoded[0]["plain"]


def test_what_a_built_in_template_takes(chat, tmp_path):
    MAKERS["chatglm2"](tmp_path)
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert chat([{"role": "user", "content": parts}]) == chat([{"role": "user", "content": "ab"}])
    assert len(chat([SYSTEM, QUESTION])) > len(chat([QUESTION]))
    assert "no place for tools" in chat([QUESTION], 1, tools=[{"name": "add"}])
    assert "only the roles" in chat([{"role": "tool", "content": "2"}], 1)
    assert "only text" in chat([{"role": "user", "content": [{"type": "audio"}]}], 1)
    assert "named 'other'" in chat([QUESTION], 1, chat_template="other")


def test_the_folders_template_comes_first(chat, tmp_path):
    publisher = MAKERS["minicpm"](tmp_path)
    for template in ["{{ messages[0].content }}", "<s>{{ messages[0].content }}"]:
        update(tmp_path, "tokenizer_config.json", chat_template=template)
        assert chat([QUESTION]) == publisher.encode(QUESTION["content"])
        assert chat([QUESTION], chat_template="built_in") == publisher.chat([QUESTION])


@pytest.mark.parametrize(
    ("family", "settings"),
    [("qwen", {"chat_format": "raw"}), ("baichuan2", {"user_token_id": None})],
)
def test_a_base_model_has_no_template(chat, tmp_path, family, settings):
    MAKERS[family](tmp_path)
    update(tmp_path, "generation_config.json", **settings)
    assert "no chat template" in chat([QUESTION], 1)
