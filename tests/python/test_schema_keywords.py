"""Sets, overlapping branches, conditions and patterns, checked with jsonschema and pydantic."""

# ruff: noqa: F811  (fixtures of other modules, taken as arguments)

import json
import random
from typing import Annotated

import nybble
import pydantic
from random_schemas import count_finished
from test_structured_output import folder, hurried, tangle, tiny  # noqa: F401


class Point(pydantic.BaseModel, frozen=True):
    x: Annotated[int, pydantic.Field(ge=0, le=1)]
    flag: bool


class Form(pydantic.BaseModel):
    tags: Annotated[
        set[Annotated[str, pydantic.Field(pattern="^[ab]{0,2}$")]], pydantic.Field(min_length=5)
    ]
    words: set[str]
    points: Annotated[frozenset[Point], pydantic.Field(min_length=3)]
    code: Annotated[str, pydantic.Field(pattern=r"(?i)^id-[a-f]{4}$")]
    name: Annotated[str, pydantic.Field(pattern=r"^\p{Lu}\p{L}{1,3}$")]


def test_pydantics_sets_and_patterns(tiny):
    codes = set()
    for seed in range(6):
        reply = tiny.generate("x", json_schema=Form, max_tokens=3000, **hurried(tiny, seed))
        form, written = Form.model_validate_json(reply.text), json.loads(reply.text)
        for name in ("tags", "words", "points"):
            assert len(getattr(form, name)) == len(written[name])
        codes.add(form.code[:2])
    assert len(codes) > 1


def conditional(rng):
    """A tangle of keywords, with some that depend on others holding or failing."""

    def some():
        return tangle(rng, 1)

    keywords = {
        "oneOf": lambda: [some() for _ in range(3)],
        "dependentRequired": lambda: {name: rng.sample("abc", 1) for name in rng.sample("abc", 2)},
        "dependentSchemas": lambda: {rng.choice("abc"): some()},
        "minContains": lambda: rng.randint(0, 2),
        "maxContains": lambda: rng.randint(1, 2),
    }
    for name in ("not", "if", "then", "else", "contains"):
        keywords[name] = some
    keywords["unevaluatedItems"] = keywords["unevaluatedProperties"] = some
    return {name: keywords[name]() for name in rng.sample(list(keywords), 4)}


def test_conditions_and_negations_are_met(tiny):
    schemas, replies = [], []
    for seed in range(150):
        rng = random.Random(seed)
        schema = rng.choice([conditional(rng), {"not": conditional(rng)}])
        try:
            stream = tiny.stream("x", json_schema=schema, max_tokens=60, **hurried(tiny, seed))
        except nybble.InvalidArgumentError:
            continue  # nothing can be written
        schemas.append(schema)
        replies.append(stream.reply())
    assert count_finished(schemas, replies) >= 90
