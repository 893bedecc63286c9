"""Chat templates render byte for byte as in transformers."""

import json
import random
from pathlib import Path

import pytest

MARKER = "<|im_end|>"
AWKWARD = f"  Où est 東京? 😀 <&> \"q\" 'r' \\ {{{{ x }}}}\r\n\t{MARKER} \n"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Météo <now> & 'later'",
            "parameters": {
                "type": "object",
                "properties": {
                    "place": {"type": "string", "description": f' A "city" {MARKER}\n'},
                    "unit": {"type": "string", "description": "Unit", "enum": ["°C", "°F"]},
                    "days": {"type": "array", "description": "Days", "items": {"type": "integer"}},
                    "gap": {"type": ["number", "string"], "description": "Gap", "default": 1e-05},
                },
                "required": ["place"],
                "additionalProperties": False,
            },
            "return": {"type": "string", "description": "A forecast"},
        },
    },
    {
        "type": "function",
        "function": {
            "name": "time",
            "description": "The time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, id):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


WEATHER = call("weather", {"place": AWKWARD, "days": [1, 2], "gap": 2.0, "x": None}, "call00001")
TIME = call("time", {}, "call00002")
ASK = say("user", "Weather?")
RESULT = say("tool", '{"sky": "<clear>"}', tool_call_id="call00001", name="weather")
CONVERSATIONS = [
    [ASK],
    [say("user", "")],
    [say("system", AWKWARD), say("user", AWKWARD)],
    [say("system", "Be brief. /no_think"), ASK, say("assistant", AWKWARD), ASK],
    [ASK, say("assistant", "<think>\nHmm.\n</think>\n\nSun."), ASK, say("assistant", "Rain.")],
    [ASK, say("assistant", "Sun.", reasoning_content="\nHmm.\n")],
    [ASK, say("assistant", "Sun.", reasoning="Hmm.", tool_calls=None)],
    [ASK, say("assistant", "", tool_calls=[WEATHER]), RESULT, say("assistant", "Sun."), ASK],
    [ASK, say("assistant", None, tool_calls=[WEATHER]), RESULT],
    [ASK, say("assistant", "Wait.", tool_calls=[WEATHER, TIME]), RESULT, RESULT],
    [ASK, say("assistant", "", tool_calls=[call("time", '{"a": 1}', "x")]), say("tool", {"a": 1})],
    [say("user", [{"type": "text", "text": AWKWARD}, {"type": "image"}])],
    [say("developer", "Be brief."), ASK, ASK],
    [say("assistant", "Hello."), say("system", "Late.")],
]
OPTIONS = [
    {},
    {"add_generation_prompt": False},
    {"enable_thinking": False, "date_string": "1 May 2025"},
    {"enable_thinking": True, "thinking": True, "documents": [{"doc_id": 1, "text": AWKWARD}]},
]
CHATS = [
    {"messages": messages, **tools, **options}
    for messages in CONVERSATIONS
    for tools in ({}, {"tools": TOOLS}, {"tools": []})
    for options in OPTIONS
]
SNIPPET_CHAT = {
    "messages": [say("user", "a", name=None), say("assistant", "b", reasoning="c")],
    "s": "  Héllo wörld \n",
    "n": [3, 1, 2],
    "d": {"b": 1, "a": {"z": [1.5, None], "é": "<&>"}},
    "big": 2**64 - 1,
    "people": [
        {"name": "b", "age": 30},
        {"name": "c", "age": 20, "pet": {"kind": "cat"}},
        {"name": "A", "age": 30},
    ],
}


def load_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return load_tokenizer(smollm2)


@pytest.fixture(scope="module")
def render(driver):
    def render(folder, jobs):
        """`jobs` are pairs of a template file, or None for the folder's own, and a chat."""
        lines = [
            json.dumps({"folder": str(folder), "template": str(file or ""), "conversation": chat})
            for file, chat in jobs
        ]
        output = driver("chat_template_driver")(input="\n".join(lines)).stdout
        return [json.loads(line) for line in output.split("\n")[:-1]]

    return render


def reference(tokenizer, file, chat):
    options = {"add_generation_prompt": True, **chat}
    source = file.read_bytes().decode() if file else None
    try:
        text = tokenizer.apply_chat_template(
            options.pop("messages"), chat_template=source, tokenize=False, **options
        )
    except Exception as error:  # A template can raise any of Python's errors.
        return {"error": error}
    return {"text": text}


def compare(render, tokenizer, folder, jobs):
    """Asserts the same text or failure on both sides, and returns our results."""
    from jinja2 import TemplateError

    before = [reference(tokenizer, *job) for job in jobs]
    results = render(folder, jobs)
    wrong = []
    for job, ours, theirs in zip(jobs, results, before, strict=True):
        if ours.get("text") != theirs.get("text"):
            theirs = reference(tokenizer, *job)  # The date may have changed meanwhile.
        is_own_error = type(theirs.get("error")) is TemplateError
        if ours.get("text") != theirs.get("text") or (
            is_own_error and str(theirs["error"]) not in ours["error"]
        ):
            source = job[0].read_text()[:300] if job[0] else ""
            wrong.append(f"{job[0]}: {source}\n  ours:   {ours}\n  theirs: {theirs}")
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:10])
    return results


def write_templates(folder, sources):
    files = [folder / f"{index}.jinja" for index in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        file.write_bytes(source.encode())
    return files


def unquoted(result):
    """The text with its quoted bytes blanked."""
    text = bytearray(result["text"].encode())
    for begin, end in result["quoted"]:
        text[begin:end] = bytes(end - begin)
    return text.decode()


def test_smollm2(render, tokenizer, smollm2):
    results = compare(render, tokenizer, smollm2, [(None, chat) for chat in CHATS])
    assert results[0]["text"].endswith("Weather?<|im_end|>\n<|im_start|>assistant\n")


def test_published_templates(render, tokenizer, smollm2, shared_data):
    files = sorted((shared_data / "chat-templates").glob("*.jinja"))
    assert files
    for file in files:
        results = compare(render, tokenizer, smollm2, [(file, chat) for chat in CHATS])
        # Failing on both sides must not be all that is compared.
        rendered = [chat for chat, result in zip(CHATS, results, strict=True) if "text" in result]
        assert len(rendered) > len(CHATS) / 4, file
        assert any(chat.get("tools") for chat in rendered), file


def test_only_a_templates_own_markers_are_unquoted(render, smollm2, shared_data):
    # With the users' markers misspelled, every marker left in the text is the template's own.
    chats = CHATS[:: len(OPTIONS)]
    harmless = json.loads(json.dumps(chats).replace(MARKER, "<|im_fin|>"))
    for file in sorted((shared_data / "chat-templates").glob("*.jinja")):
        results = render(smollm2, [(file, chat) for chat in chats + harmless])
        pairs = zip(results[: len(chats)], results[len(chats) :], strict=True)
        counts = [
            (unquoted(ours).count(MARKER), plain["text"].count(MARKER), ours["text"].count(MARKER))
            for ours, plain in pairs
            if "text" in ours
        ]
        assert all(free == own for free, own, _ in counts), file
        assert any(total > own for _, own, total in counts), file


def test_snippets(render, tokenizer, smollm2, tmp_path):
    lines = Path(__file__).with_name("jinja_snippets.txt").read_text(encoding="utf-8").split("\n")
    lines = [line.replace("⏎", "\n") for line in lines if line and not line.startswith("# ")]
    files = write_templates(tmp_path, [line.removeprefix("! ") for line in lines])
    results = compare(render, tokenizer, smollm2, [(file, SNIPPET_CHAT) for file in files])
    for line, result in zip(lines, results, strict=True):
        assert ("error" in result) == line.startswith("! "), (line, result)


def test_random_white_space_control(render, tokenizer, smollm2, tmp_path):
    rng = random.Random(1)

    def piece():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = [f"{{%{left} set x = 1 {right}%}}", f"{{#{left} c {right}#}}"]
        tags += [f"{{{{{left} 1 {right.strip('+')}}}}}"]
        return rng.choice([*tags, " ", "\t", "\n", "\n", "\r\n", "\r", "\u3000", "a"])

    sources = ["".join(piece() for _ in range(14)) + "{##}" * rng.randrange(2) for _ in range(300)]
    files = write_templates(tmp_path, [source for source in sources if source.strip()])
    results = compare(render, tokenizer, smollm2, [(file, SNIPPET_CHAT) for file in files])
    assert all("text" in result for result in results)


def test_random_strings_and_floats(render, tokenizer, smollm2, tmp_path):
    rng = random.Random(2)
    source = """{{ [a.split(), a.rsplit(none, i), a.split(b, i), a.rsplit(b, i), a.strip(b),
        a.splitlines(), a.replace(b, a, i), a[i:j], a[j:i:-2], a.find(b, i), a.rfind(b), a.count(b),
        a.title(), a | title, a | indent(1), a | trim, a.center(j), a < b, x, x | round(2),
        i % (j or 1), x // (j or 1)] }} {{ [a, x] | tojson }} {{ a | tojson(ensure_ascii=true) }}"""
    (file,) = write_templates(tmp_path, [source])
    letters = "aaB ,,\n\r\t'\"\\é東😀\x00\x1f\x85\xa0\u2028"
    chats = [
        {
            "messages": [ASK],
            "a": "".join(rng.choices(letters, k=rng.randrange(12))),
            "b": "".join(rng.choices(letters, k=rng.randrange(1, 3))),
            "i": rng.randrange(-4, 5),
            "j": rng.randrange(-9, 10),
            "x": rng.uniform(-1, 1) * 10 ** rng.randrange(-8, 14),
        }
        for _ in range(500)
    ]
    results = compare(render, tokenizer, smollm2, [(file, chat) for chat in chats])
    assert all("text" in result for result in results)


def test_templates_and_tokens_as_transformers_saves_them(render, smollm2, tmp_path):
    tokenizer = load_tokenizer(smollm2)
    tokenizer.chat_template = {"default": "d {{ eos_token }}", "tool_use": "t {{ tools | length }}"}
    jobs = [(None, {"messages": [ASK], "tools": tools}) for tools in (None, [], TOOLS)]
    for as_files in (True, False):
        folder = tmp_path / str(as_files)
        tokenizer.save_pretrained(folder, save_jinja_files=as_files)
        results = compare(render, load_tokenizer(folder), folder, jobs)
        assert [result["text"] for result in results] == [f"d {MARKER}", "t 0", "t 2"]


def test_a_long_conversation_is_within_the_limits(render, tokenizer, smollm2, shared_data):
    turn = [say("user", AWKWARD * 4), say("assistant", AWKWARD * 4)]
    chat = {"messages": turn * 500 + [ASK], "tools": TOOLS}
    files = sorted((shared_data / "chat-templates").glob("*.jinja"))
    results = compare(render, tokenizer, smollm2, [(file, chat) for file in files])
    assert all("text" in result for result in results)
