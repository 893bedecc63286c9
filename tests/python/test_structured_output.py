"""Schemas, tools and reasoning, checked with jsonschema and pydantic."""

import collections
import datetime
import decimal
import enum
import json
import math
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import numpy as np
import nybble
import pydantic
import pytest
from core_support import CONFIG, ROOT, SMOLLM2, tiny_tensors
from random_schemas import count_finished, random_schema
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = ROOT / "tests/templates/chatml_tools.jinja"
PUBLISHED = ROOT.parent / "shared/data/chat-templates"
WORDS = ['",', '"}', '"]', '":', '{"', "},", "true", "null", "word", "12", "</parameter>"]
MARKERS = ["<end>", "<think>", "</think>", "[TOOL_CALLS]", "<|tool_call|>", "</arg_value>"]
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where.", "maxLength": 12},
        "days": {"type": "integer", "description": "How long.", "minimum": 1, "maximum": 7},
    },
    "required": ["city", "days"],
}
FUNCTION = {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A random model whose tokens are the bytes and a few words."""
    folder = tmp_path_factory.mktemp("bytes")
    spellings = sorted(pre_tokenizers.ByteLevel.alphabet()) + WORDS
    tokenizer = Tokenizer(models.BPE({word: id for id, word in enumerate(spellings)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<end>", "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    size = tokenizer.get_vocab_size()
    config = {**CONFIG, "vocab_size": size, "max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps({**config, "eos_token_id": len(spellings)}))
    tensors = tiny_tensors()
    for seed, name in enumerate(("model.embed_tokens.weight", "lm_head.weight")):
        tensors[name] = np.random.default_rng(seed).normal(0, 0.1, (size, 64)).astype(np.float32)
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def tiny(folder):
    return nybble.load(folder, threads=1, chat_template=TEMPLATE)


def hurried(model, seed):
    """Options under which a random model closes its strings and lists before long."""
    size = model.info.vocabulary
    closers = [id for id in range(size) if model.token_bytes(id)[:1] in (b'"', b"]", b"}", b"<")]
    return {"temperature": 1, "seed": seed, "logit_bias": dict.fromkeys(closers, 1.5)}


def test_every_finished_reply_to_200_random_schemas_validates(tiny):
    schemas = [random_schema(seed) for seed in range(200)]
    cuts = [{}, {"top_k": 20}, {"top_p": 0.9}]
    replies = [
        tiny.generate("x", json_schema=schema, max_tokens=400, **hurried(tiny, at), **cuts[at % 3])
        for at, schema in enumerate(schemas)
    ]
    assert count_finished(schemas, replies) >= 180


@pytest.mark.slow
def test_so_does_smollm2s():
    model = nybble.load(SMOLLM2, threads=1, context=2048, low_bit="sym_int4")
    schemas = [random_schema(seed) for seed in range(200)]
    streams = [
        model.stream_chat(
            "Give short JSON.", json_schema=schema, max_tokens=96, temperature=0.7, seed=at
        )
        for at, schema in enumerate(schemas)
    ]
    assert count_finished(schemas, [stream.reply() for stream in streams]) >= 150


class Colour(enum.Enum):
    red = "red"
    green = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, gt=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friend: "Dog | None" = None


class Owner(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    id: uuid.UUID
    born: datetime.datetime
    waits: datetime.timedelta
    pair: tuple[bool, Annotated[float, pydantic.Field(ge=0, lt=1)]]
    colours: set[Colour]
    counts: dict[Colour, int]
    codes: dict[Annotated[str, pydantic.StringConstraints(pattern="^[A-C]$")], None]
    price: Annotated[decimal.Decimal, pydantic.WithJsonSchema({"type": "number"})]
    site: pydantic.AnyUrl | None


def test_pydantic_reads_what_its_class_asks_for(tiny):
    replies = [
        tiny.generate("x", json_schema=Owner, max_tokens=900, **hurried(tiny, at))
        for at in range(8)
    ]
    owners = [
        Owner.model_validate_json(each.text) for each in replies if each.finish_reason == "stop"
    ]
    assert len(owners) >= 6
    tiny.generate(
        "x", json_schema=pydantic.TypeAdapter(decimal.Decimal).json_schema(), max_tokens=1
    )


def test_what_zod_writes(tiny):
    safe = {"minimum": -9007199254740991, "maximum": 9007199254740991}
    mail = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"  # noqa: E501
    properties = {
        "n": {"type": "integer", **safe},
        "mail": {"type": "string", "format": "email", "pattern": mail},
        "record": {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {},
        },
        "maybe": {"anyOf": [{"not": {}}, {"$ref": "#/properties/n"}]},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    replies = [
        tiny.generate("x", json_schema=schema, max_tokens=900, **hurried(tiny, at))
        for at in range(4)
    ]
    assert count_finished([schema] * 4, replies) >= 3


@pytest.mark.parametrize("top_k", [0, 2])
def test_a_constraint_keeps_the_odds_among_the_allowed_tokens(tiny, top_k):
    digits = [tiny.tokenize(digit)[0] for digit in "345"]
    bias = dict.fromkeys(tiny.tokenize(" \n"), -100) | dict.fromkeys(digits, 3)
    weights = np.exp(tiny.logits("x")[-1][digits].astype(np.float64))
    if top_k:
        weights[weights.argmin()] = 0
    options = {"json_schema": {"enum": [3, 4, 5]}, "temperature": 1, "top_k": top_k}
    counts = collections.Counter(
        tiny.generate("x", seed=seed, logit_bias=bias, **options).text for seed in range(600)
    )
    for digit, share in zip("345", weights / weights.sum(), strict=True):
        assert abs(counts[digit] - 600 * share) <= 4 * math.sqrt(600 * share * (1 - share))


def test_penalties_bias_and_top_logprobs(tiny):
    a, b = tiny.tokenize("ab")
    options = {"max_tokens": 60, "logit_bias": {a: 20, b: 10}}
    assert tiny.generate("x", **options).text == "a" * 60
    reply = tiny.generate("x", frequency_penalty=2, presence_penalty=1, top_logprobs=3, **options)
    assert reply.text.startswith("a")
    assert "b" in reply.text
    assert set(reply.text) > {"a", "b"}
    logits = tiny.logits("x")[-1]
    assert list(reply.top_logprobs[0]) == list(np.argsort(-logits)[:3])
    assert len(reply.top_logprobs) == len(reply.logprobs) == len(reply.token_ids)
    assert b"".join(map(tiny.token_bytes, tiny.tokenize("é你"))) == "é你".encode()


def test_thinking_that_the_prompt_began_comes_before_the_constrained_answer(tiny):
    close = tiny.tokenize("</think>")[0]
    options = {"temperature": 1, "seed": 1, "logit_bias": {close: 3}}
    reply = tiny.generate("x<think>\n", json_schema={"const": [1]}, **options)
    assert reply.reasoning
    assert reply.text == "[1]"


def test_stop_strings_leave_calls_alone(tiny):
    options = {
        "require_tool_call": True,
        "parallel_tool_calls": False,
        "stop": '"',
        "temperature": 0,
    }
    reply = tiny.chat("Hi", tools=TOOLS, **options)
    assert (reply.finish_reason, reply.text, len(reply.tool_calls)) == ("tool_calls", "", 1)
    cut = tiny.chat("Hi", tools=TOOLS, require_tool_call=True, max_tokens=20, temperature=0)
    assert (cut.finish_reason, cut.tool_calls) == ("length", [])
    assert "<tool_call>" in cut.text


WITH_TOOLS = [
    "GLM",
    "Nous",
    "Qwen-Qwen2.5",
    "Qwen-Qwen3",
    "Qwen3-Coder",
    "ibm",
    "meta",
    "mistralai",
]


def with_published(folder, name):
    if not PUBLISHED.is_dir():
        pytest.skip("the optional data folder ../shared/data is absent")
    return nybble.load(folder, threads=1, chat_template=next(PUBLISHED.glob(f"{name}*")))


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_round_trip_through_a_published_template(folder, name):
    model = with_published(folder, name)
    ask = [{"role": "user", "content": "Rain?"}]
    options = {"require_tool_call": True, "parallel_tool_calls": False}
    reply = model.chat(ask, tools=TOOLS, **options, **hurried(model, 1))
    assert (reply.finish_reason, reply.text) == ("tool_calls", "")
    [call] = reply.tool_calls
    jsonschema.validate(call.arguments, PARAMETERS)
    model.chat([*ask, reply.message, {"role": "tool", "content": "dry"}], tools=TOOLS, max_tokens=0)

    def prompt(spell):
        cities = {"call_first": "Oslo", "call_second": "Lima"}
        calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": "weather", "arguments": spell({"city": city})},
            }
            for id, city in cities.items()
        ]
        results = [{"role": "tool", "tool_call_id": id, "content": f"{id}!"} for id in cities]
        turn = {"role": "assistant", "content": None, "tool_calls": calls}
        ids = model.chat_prompt([*ask, turn, *results], tools=TOOLS, adapt_tools=True)
        return model.detokenize(ids, skip_special=False)

    assert prompt(json.dumps) == prompt(dict)
    assert all(word in prompt(dict) for word in ("Oslo", "Lima", "call_first!", "call_second!"))


@pytest.mark.parametrize("name", ["google", "microsoft", "HuggingFaceTB", "deepseek"])
def test_a_template_without_tools_refuses_calls(folder, name):
    model = with_published(folder, name)
    assert model.chat_prompt("Hi", tools=TOOLS, adapt_messages=False) == model.chat_prompt("Hi")
    for attempt in (model.chat, model.generate, model.chat_prompt):
        with pytest.raises(nybble.UnsupportedError, match="no place for tools"):
            attempt("Hi", tools=TOOLS)


def test_refusals(tiny):
    for options, words in [
        ({"json_schema": ""}, "must be an object"),
        ({"json_schema": {"$dynamicRef": "#a"}}, "dynamicRef cannot be enforced"),
        ({"json_schema": {"const": object()}}, "cannot be written as JSON"),
        ({"tools": [{"type": "web_search"}]}, r"tools\[0\]"),
        ({"require_tool_call": True}, "needs tools"),
    ]:
        with pytest.raises(nybble.Error, match=words):
            tiny.generate("x", **options)


def tangle(rng, depth=0):
    """Keywords at random, which may contradict one another."""
    if depth > 2 or rng.random() < 0.1:
        return rng.choice([True, False, {}, {"type": "integer"}, {"const": "a"}])

    def some(count):
        return [tangle(rng, depth + 1) for _ in range(count)]

    types = ["null", "integer", "number", "string", "array", "object", "object"]
    values = [1, 1.0, 2.5, "a", "ab", None, [], [1, 1], {}, {"a": 1}]
    keywords = {
        "type": lambda: rng.choice(types),
        "enum": lambda: rng.sample(values, 4),
        "pattern": lambda: rng.choice(["^a", "b$", "^.?$"]),
        "required": lambda: rng.sample("abc", rng.randint(1, 2)),
        "properties": lambda: dict(zip(rng.sample("abc", 2), some(2), strict=True)),
        "patternProperties": lambda: {rng.choice(["^a", "c$"]): some(1)[0]},
        "uniqueItems": lambda: True,
        "multipleOf": lambda: rng.choice([2, 0.5]),
    }
    for name in ("anyOf", "oneOf", "allOf", "prefixItems"):
        keywords[name] = lambda: some(2)
    for name in ("items", "additionalProperties", "propertyNames"):
        keywords[name] = lambda: some(1)[0]
    for name in ("imum", "Length", "Items", "Properties"):
        keywords["min" + name] = keywords["max" + name] = lambda: rng.randint(0, 2)
    return {name: keywords[name]() for name in rng.sample(list(keywords), rng.randint(1, 5))}


def test_a_tangled_schema_is_refused_or_met(tiny):
    schemas, replies = [], []
    for seed in range(300):
        schema = tangle(random.Random(seed))
        try:
            stream = tiny.stream("x", json_schema=schema, max_tokens=60, **hurried(tiny, seed))
        except (nybble.UnsupportedError, nybble.InvalidArgumentError):
            continue
        schemas.append(schema)
        replies.append(stream.reply())
    assert count_finished(schemas, replies) >= 150


def test_a_large_schema_is_not_refused(tiny):
    properties = {f"field{at}": {"type": ["string", "null"]} for at in range(2000)}
    reply = tiny.generate("x", json_schema={"properties": properties}, max_tokens=4)
    assert reply.text.lstrip().startswith("{")
