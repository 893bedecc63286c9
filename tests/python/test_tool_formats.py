"""Tool calls as models really write them, from a model that says what it is told."""

import json

import jsonschema
import nybble
import pytest
from scripted_model import PUBLISHED, Script
from transformers.utils.chat_template_utils import render_jinja_template

LONG = 123456789012345678901234
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where."},
        "days": {"type": "integer", "description": "How long."},
        "tags": {"type": "array", "description": "Which.", "items": {"type": "string"}},
    },
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "get", "description": "The forecast.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
STRICT = [{"type": "function", "function": FUNCTION | {"strict": True}}]
ONLY_LONG = [
    {"name": "get", "strict": True, "parameters": {"properties": {"days": {"const": LONG}}}}
]


def template_of(call):
    return (
        "{{ tools | tojson }}{% for m in messages %}(Said by {{ m.role }}){{ m.content }}"
        "{% for t in m.tool_calls or [] %}{% set c = t.function %}" + call + "{% endfor %}"
        "{% endfor %}"
    )


EACH = "{% for k, v in c.arguments | items %}"
TEMPLATES = {
    "qwen": "<tool_call>\n<function={{ c.name }}>\n" + EACH + "<parameter={{ k }}>\n{{ v }}\n"
    "</parameter>\n{% endfor %}</function>\n</tool_call>",
    "glm": "<tool_call>{{ c.name }}" + EACH + "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}"
    "</arg_value>{% endfor %}</tool_call>",
    "hermes": "<tool_call>\n{{ c | tojson }}\n</tool_call>",
    "list": "[TOOL_CALLS][{{ c | tojson }}]",
    "named": "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}",
    "llama": '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}',
}
OPENINGS = {"qwen": "<tool_call>\n", "hermes": "<tool_call>\n", "glm": "<tool_call>"}
OPENINGS |= {"list": "[TOOL_CALLS]", "named": "[TOOL_CALLS]"}


def written(format, **arguments):
    """A call as the format's template prints it."""
    call = {"function": {"name": "get", "arguments": arguments}}
    messages = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    source = template_of(TEMPLATES[format])
    return render_jinja_template([messages], chat_template=source)[0][0].split(")", 1)[1]


def case(format, reply=None, options=None, *, text="", reasoning="", **arguments):
    calls = [arguments] if arguments else []
    return format, reply or written(format, **arguments), options or {}, (text, reasoning, calls)


REQUIRED = {"require_tool_call": True}
ENFORCED = [REQUIRED, {"tools": STRICT}]
OSLO = {"city": "Oslo", "days": 3}
CLOSERS = {"qwen": "</parameter>\n", "glm": "</arg_value>"}
INLINE = [
    "a </parameter> b </arg_value> c",
    "use <parameter=days> or <arg_key>days</arg_key> here",
    "<tool_call> and </tool_call> and </function>",
    "x <parameter=y>1</parameter>",
]
WHOLE_LINES = [
    written("qwen", city="Lima", days=2),
    "Like so:\n" + written("qwen", days=2) + "\nand so:\n" + written("qwen", tags=["a"]) + "\n",
    "a\n</parameter>\n</function>\n</tool_call>\nb",
    "a\n</parameter>\nb\n<parameter=unknown>\nc",
    "</parameter><parameter=days></function></tool_call><tool_call><function=get>",
]


def without_closer(format, which):
    head, *rest = written(format, **OSLO).split(CLOSERS[format])
    gaps = [CLOSERS[format] * (index != which) for index in range(2)]
    return head + gaps[0] + rest[0] + gaps[1] + rest[1]


def unopened(format, **arguments):
    return written(format, **arguments or OSLO).removeprefix(OPENINGS[format])


def as_text(format, reply, options=None):
    return case(format, reply, options, text=reply)


CASES = {
    "a_missing_closing_tag": [
        *(case(each, without_closer(each, at), **OSLO) for each in CLOSERS for at in (0, 1)),
        *(
            case(each, without_closer(each, 0), options, **OSLO)
            for each in CLOSERS
            for options in ENFORCED
        ),
        case("glm", written("glm", **OSLO).replace("</arg_value>", "\n", 1), REQUIRED, **OSLO),
        case("qwen", written("qwen", **OSLO).replace("\n</par", "</par", 1), REQUIRED, **OSLO),
    ],
    "python_literals": [
        *(case(each, city="['x']", tags=["x", "it's", 'a "b"\n\x01']) for each in CLOSERS),
        case("hermes", f"<tool_call>{ {'name': 'get', 'arguments': OSLO} }</tool_call>", **OSLO),
    ],
    "markers_in_values": [
        *(case(each, city=value, days=3) for each in TEMPLATES for value in INLINE),
        *(case(each, None, REQUIRED, city=value, days=3) for each in CLOSERS for value in INLINE),
        *(case(each, days=3, city=value) for each in CLOSERS for value in WHOLE_LINES),
        *(case("qwen", city=value, days=3) for value in WHOLE_LINES),
        case("glm", city=written("glm", city="Lima", days=2), days=3),
    ],
    "arguments_in_any_order": [
        case(each, None, options, days=3, city="Oslo") for each in TEMPLATES for options in ENFORCED
    ],
    "long_integers": [
        case(each, None, options, city="Oslo", days=-LONG)
        for each in TEMPLATES
        for options in ({}, REQUIRED)
    ],
    "long_integers_against_a_strict_schema": [
        case("hermes", unopened("hermes", days=LONG), {"tools": ONLY_LONG}, days=LONG),
        as_text("hermes", unopened("hermes", days=LONG + 1), {"tools": ONLY_LONG}),
    ],
    "no_opening_tag": [
        *(case(each, unopened(each), **OSLO) for each in OPENINGS),
        *(
            case(each, "Let me see.\n" + unopened(each), text="Let me see.", **OSLO)
            for each in ("qwen", "glm", "hermes", "named")
        ),
        as_text("hermes", 'Send this:\n{"name": "get", "arguments": {}}\n'),
        as_text("hermes", '{"name": "get", "arguments": {}} would do'),
        as_text("named", "forget[ARGS]{}"),
        as_text("qwen", "Write <function=get> first."),
    ],
    "unclosed_thinking": [
        *(
            case(each, f"<think>Hm.\n{written(each, **OSLO)}\n", reasoning="Hm.", **OSLO)
            for each in OPENINGS
        ),
        *(
            case(each, f"<think>{thought}", reasoning=thought)
            for each in OPENINGS
            for thought in [written(each, **OSLO) + " Or not."]
        ),
    ],
    "strict_tools_leave_text_free": [
        *(as_text(each, "It is {dry} <here>.", {"tools": STRICT}) for each in TEMPLATES),
        *(
            case(each, "So.\n" + written(each, **OSLO), {"tools": STRICT}, text="So.", **OSLO)
            for each in OPENINGS
        ),
    ],
}
UNFIT = [
    (each, prefix + written(each, **arguments).removeprefix(cut))
    for each in TEMPLATES
    for arguments in ({"days": 3}, {"city": "Oslo", "days": "many"}, {"city": "Oslo", "x": 1})
    for prefix, cut in [("", ""), ("", OPENINGS.get(each, "")), ("<think>", "")]
]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    replies = [each[1] for cases in [*CASES.values(), UNFIT] for each in cases]
    return Script(tmp_path_factory.mktemp("calls"), replies)


@pytest.fixture(scope="module")
def models(script):
    return {name: script.load(template_of(call)) for name, call in TEMPLATES.items()}


@pytest.mark.parametrize("kind", CASES)
def test_a_call_is_read_as_it_was_meant(script, models, kind):
    for format, reply, options, expected in CASES[kind]:
        options = {"tools": TOOLS, "split_reasoning": True} | options | script.saying(reply)
        got = models[format].generate("x", **options)
        calls = [call.arguments for call in got.tool_calls]
        assert (got.text, got.reasoning, calls) == expected, (format, reply, options)


def test_a_strict_tool_gets_no_call_that_breaks_its_schema(script, models):
    for format, reply in UNFIT:
        strict = models[format].generate("x", tools=STRICT, **script.saying(reply))
        assert not strict.tool_calls, (format, reply)
        if not reply.startswith("<think>{"):
            assert models[format].generate("x", tools=TOOLS, **script.saying(reply)).tool_calls


@pytest.mark.parametrize("format", ["qwen", "glm", "hermes"])
def test_a_strict_call_that_the_model_starts_by_itself_fits(tmp_path, format):
    model = Script(tmp_path, markers=["<tool_call>"]).load(template_of(TEMPLATES[format]))
    parameters = PARAMETERS | {"properties": {"city": {"enum": ["Oslo"]}, "days": {"enum": [3]}}}
    tools = [{"name": "get", "strict": True, "parameters": parameters}]
    options = {"temperature": 1, "max_tokens": 200, "parallel_tool_calls": False}
    options["logit_bias"] = {model.tokenize("<tool_call>")[0]: 6}
    for seed in range(3):
        [call] = model.generate("x", tools=tools, seed=seed, **options).tool_calls
        jsonschema.validate(call.arguments, parameters)


@pytest.mark.parametrize("format", TEMPLATES)
def test_earlier_arguments_reach_the_prompt_as_they_were(models, format):
    def prompt(arguments):
        call = {"function": {"name": "get", "arguments": arguments}}
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
        return models[format].detokenize(models[format].chat_prompt(messages, adapt_tools=True))

    for spell in (dict, json.dumps):
        assert prompt(spell({"days": LONG, "tags": [-LONG]})).endswith(
            written(format, days=LONG, tags=[-LONG])
        )
    assert "Osl" in prompt('{"city": "Osl')


@pytest.mark.parametrize(
    "call",
    [
        "<tool_call>{{ c.name }}({{ c.arguments | tojson }})</tool_call>",
        '<tool_call>{"tool": "{{ c.name }}", "input": {{ c.arguments | tojson }}}</tool_call>',
        TEMPLATES["qwen"].replace("<function=", "<invoke="),
        TEMPLATES["glm"].replace("{{ v }}", "{{ v | tojson }}"),
        "[TOOL_CALLS]{{ c.name }}{{ c.arguments | tojson }}",
        "<call>" + TEMPLATES["llama"] + "</call>",
        "{% endfor %}<tool_call>name(key=value)</tool_call>{% for t in [] %}",
    ],
)
def test_a_format_that_is_nearly_a_known_one_is_refused(script, call):
    with pytest.raises(nybble.UnsupportedError, match="cannot read"):
        script.load(template_of(call)).generate("x", tools=TOOLS, max_tokens=1)


def own_call(source):
    """The assistant's turn with a call, as the template renders it. None if it has none."""
    ask = {"role": "user", "content": "Rain?"}
    call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "get", "arguments": OSLO}}
    turns = [{"content": "", "tool_calls": [call]}, {"content": "Yes."}]
    chats = [[ask, {"role": "assistant", **turn}] for turn in turns]
    try:
        called, answered = render_jinja_template(
            chats, TOOLS, chat_template=source, bos_token="", eos_token=""
        )[0]
    except Exception:  # A template can raise any of Python's errors.
        return None
    if "Oslo" not in called:
        return None
    return called[next(at for at, letter in enumerate(called) if letter != answered[at]) :]


def test_a_published_templates_own_call_is_parsed_or_its_tools_are_refused(tmp_path):
    if not PUBLISHED.is_dir():
        pytest.skip("the optional data folder ../shared/data is absent")
    replies = {file: own_call(file.read_text()) for file in sorted(PUBLISHED.glob("*.jinja"))}
    replies = {file: reply for file, reply in replies.items() if reply}
    script = Script(tmp_path, replies.values())
    parsed = []
    for file, reply in replies.items():
        try:
            got = script.load(file).generate("x", tools=TOOLS, **script.saying(reply))
        except nybble.UnsupportedError:
            continue
        assert [call.arguments for call in got.tool_calls] == [OSLO], (file.name, reply)
        parsed.append(file.name)
    families = ("Bielik", "GLM", "MiMo", "Nemotron", "Hermes", "Qwen", "Reka", "Step", "Llama-3.")
    known = [file.name for file in replies if any(word in file.name for word in families)]
    assert {name for name in known if "deepseek" not in name} <= set(parsed)
    assert sum("istral" in name for name in parsed) == 4
