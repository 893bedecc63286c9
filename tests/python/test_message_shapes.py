"""Conversations that a chat template would refuse or drop parts of, and continued messages."""

import json

import nybble
import pytest
from scripted_model import PUBLISHED, Script
from transformers.utils.chat_template_utils import render_jinja_template

TURN = "[{{ m.role }}]{{ m.content }}<end>"
ASK = "{{ '[assistant]' if add_generation_prompt }}"
PLAIN = "{% for m in messages %}" + TURN + "{% endfor %}" + ASK
DROPS_LATER_SYSTEM = PLAIN.replace(" %}", " if m.role != 'system' or m == messages[0] %}", 1)
ALTERNATES = (
    "{% for m in messages if m.role != 'system' or m != messages[0] %}"
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('no') }}{% endif %}"
    "{% endfor %}" + PLAIN
)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "The forecast.",
            "parameters": {"type": "object", "properties": {}},
        },
    }
]


def chat(*roles):
    """A message for each role, which says its number. A `call` is the assistant's."""
    function = {"name": "weather", "arguments": {}}
    extras = {
        "call": {"role": "assistant", "tool_calls": [{"id": "a1b2c3d4e", "function": function}]},
        "tool": {"tool_call_id": "a1b2c3d4e", "name": "weather"},
    }
    return [
        {"role": role, "content": "" if role == "call" else f"text{index}", **extras.get(role, {})}
        for index, role in enumerate(roles)
    ]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    replies = [" four", " more.</think>Done."]
    return Script(tmp_path_factory.mktemp("shapes"), replies, ["<think>", "</think>"])


def prompt_of(model, messages, **keys):
    return model.detokenize(model.chat_prompt(messages, **keys), skip_special=False)


@pytest.mark.parametrize(
    ("template", "roles", "expected"),
    [
        (PLAIN, "system system user user", "[system]0|[system]1|[user]2|[user]3|"),
        (DROPS_LATER_SYSTEM, "system system user user", "[system]0+1|[user]2|[user]3|"),
        (DROPS_LATER_SYSTEM, "user assistant system user", "[user]0|[assistant]1|[user]2+3|"),
        (DROPS_LATER_SYSTEM, "system user system", "[system]0|[user]1+2|"),
        (ALTERNATES, "system user user", "[system]0|[user]1+2|"),
        (ALTERNATES, "developer user", "[system]0|[user]1|"),
        (ALTERNATES, "assistant assistant user", "[user]|[assistant]0+1|[user]2|"),
        (ALTERNATES, "user assistant tool user", "[user]0|[assistant]1|[user]2+3|"),
        ("{% if messages[0].role == 'system' %}{{ 1 / 0 }}{% endif %}" + PLAIN, "system user",
         "[user]0+1|"),
    ],
)  # fmt: skip
def test_only_what_the_template_cannot_take_is_merged(script, template, roles, expected):
    prompt = prompt_of(script.load(template), chat(*roles.split()), adapt_messages=True)
    short = prompt.replace("text", "").replace("\n\n", "+").replace("<end>", "|")
    assert short == expected + "[assistant]"


def test_merged_text_stays_text_and_images_keep_their_places(script):
    messages = chat("user", "user", "system")
    messages[0]["content"] = [{"type": "image"}, {"type": "text", "text": "a<end>"}]
    messages[1]["content"] = [{"type": "text", "text": "b"}, {"type": "image"}]
    model = script.load(ALTERNATES)
    conversation = json.dumps({"messages": messages, "adapt_messages": True})
    text, ids = model._core.tokenizer.chat_json(conversation)
    assert text == "[user]<image>\na<end>\n\nb\n<image>\n\ntext2<end>[assistant]"
    assert (ids.count(-200), ids.count(model.tokenize("<end>")[0])) == (2, 1)


def test_chat_adapts_by_default_also_when_it_drops_old_turns(script):
    model = script.load(ALTERNATES)
    messages = chat("system", "user", "assistant", "user", "system", "user", "assistant")
    messages[1]["content"] = "a" * 9000
    options = {"drop_old_turns": True, "continue_final_message": True}
    reply = model.chat(messages, **options, **script.saying(" four"))
    kept = "[system]text0<end>[user]text3\n\ntext4\n\ntext5<end>[assistant]text6"
    assert (reply.text, reply.prompt_tokens) == (" four", len(model.tokenize(kept)))


def test_a_short_document_may_have_a_longer_address(script):
    model = script.load("{% for each in documents or [] %}{{ each.text }}{% endfor %}")
    documents = [{"source": "https://example.com/opening-hours", "text": "Closed."}]
    assert model.detokenize(model.chat_prompt("When?", documents=documents)) == "Closed."


def test_what_the_template_drops_is_refused_unless_that_is_asked_for(script):
    model = script.load(DROPS_LATER_SYSTEM)
    documents = [{"title": "A", "text": "Some facts."}]
    for messages, keys, words in [
        (chat("user", "assistant", "system", "user"), {}, r"messages\[2\], whose role is system"),
        (chat("user", "call", "tool"), {}, "no place for tool_calls"),
        (chat("user"), {"tools": TOOLS}, "no place for tools"),
        (chat("user"), {"tools": TOOLS, "adapt_messages": True}, "no place for tools"),
        (chat("user"), {"documents": documents, "adapt_messages": True}, "no place for documents"),
    ]:
        with pytest.raises(nybble.UnsupportedError, match=words):
            model._core.tokenizer.chat_json(json.dumps({"messages": messages, **keys}))
        assert "text0" in prompt_of(model, messages, **keys | {"adapt_messages": False})
    shows = script.load("{% for d in documents %}{{ d.text }}{% endfor %}" + PLAIN)
    assert prompt_of(shows, chat("user"), documents=documents).startswith("Some facts.")


def published(*names):
    if not PUBLISHED.is_dir():
        pytest.skip("the optional data folder ../shared/data is absent")
    return [file for name in names for file in sorted(PUBLISHED.glob(f"{name}*"))]


def test_published_templates_get_every_message(script):
    shapes = [
        "system system user",
        "system user assistant system user",
        "user user",
        "system assistant user",
        "system user call tool",
        "user call tool user",
        "user call system tool system",
    ]
    for file in published("Qwen3", "google-gemma-2", "mistralai", "Mistral", "micro", "meta"):
        model = script.load(file)
        for shape in shapes:
            messages = chat(*shape.split())
            prompt = prompt_of(model, messages, adapt_messages=True)
            counts = [prompt.count(each["content"] or "weather") for each in messages]
            assert all(counts), (file.name, shape, prompt)


def test_a_continued_message_is_rendered_as_in_transformers(script):
    trims = PLAIN.replace("m.content", "m.content | trim")
    files = published("Qwen", "google-gemma-2", "meta", "GLM") if PUBLISHED.is_dir() else []
    for source in [PLAIN, trims, *(file.read_text() for file in files)]:
        model = script.load(source)
        for text in ("One, two, three,", "Two lines\n", "A space "):
            messages = [*chat("user"), {"role": "assistant", "content": text}]
            keys = {"continue_final_message": True, "date_string": "1 May"}
            theirs = render_jinja_template(
                [messages], chat_template=source, bos_token="<end>", eos_token="<end>", **keys
            )
            assert prompt_of(model, messages, **keys) == theirs[0][0]


def test_a_continued_reply_keeps_its_space_and_its_thinking(script):
    model = script.load(PLAIN.replace("{{ m.content }}", "{{ m.reasoning_content ~ m.content }}"))

    def continued(message, reply, field=True):
        messages = [*chat("user"), {"role": "assistant", "content": "", **message}]
        ids = model.chat_prompt(messages, continue_final_message=field)
        assert ids.count(model.tokenize("<end>")[0]) == 1
        got = model.generate(ids, split_reasoning=True, **script.saying(reply))
        return got.reasoning, got.text

    assert continued({"content": "<end> three,"}, " four") == ("", " four")
    assert continued({"content": "<think>a</think>three,"}, " four") == ("", " four")
    thought = {"reasoning_content": "<think>Let me think"}
    assert continued(thought, " more.</think>Done.", "reasoning_content") == (" more.", "Done.")


def test_what_cannot_be_continued_is_refused(script):
    model = script.load(PLAIN)
    for messages, keys, words in [
        (chat("user", "assistant"), {"add_generation_prompt": True}, "only one of them"),
        (chat("user", "call"), {}, "tool_calls"),
        ([{"role": "assistant"}], {}, "no text"),
    ]:
        with pytest.raises(nybble.InvalidArgumentError, match=words):
            model.chat_prompt(messages, continue_final_message=True, **keys)
