"""Seeded JSON schemas, each of which some value fits."""

import json
import random

import jsonschema

NAMES = ["a", "id", "name", "naïve", 'q"t', "x y", "$ref", "type", "", "列"]
PATTERNS = [
    r"^[a-f]{2,5}$",
    r"^\d{3}-\d{2}$",
    r"^(cat|dog)s?$",
    r"^[^a-z]é?$",
    r'^["\\/]\w$',
    r"^(?!0)[0-9]{1,3}$",
]
FORMATS = ["date", "date-time", "time", "uuid", "email", "ipv4", "ipv6"]
VALUES = [None, True, False, 0, -7, 2.5, "", "red", "é\n", [1, "a"], {"k": None}]


def _number(rng):
    schema = {"type": rng.choice(["integer", "number"])}
    low = rng.choice([-1000, -3.5, 0, 0.25, 7, 10**12])
    if rng.random() < 0.7:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.7:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = low + rng.choice([8, 12.5, 999])
    if rng.random() < 0.15:
        schema["multipleOf"] = rng.choice([3, 0.5])
    return schema


def _string(rng):
    least = rng.randint(0, 3)
    extra = rng.choice(
        [
            {},
            {"minLength": least, "maxLength": least + rng.randint(0, 6)},
            {"pattern": rng.choice(PATTERNS), "maxLength": 6},
            {"format": rng.choice(FORMATS)},
        ]
    )
    return {"type": "string", **extra}


def _array(rng, depth):
    least = rng.randint(0, 2)
    schema = {"type": "array", "minItems": least}
    if rng.random() < 0.15:
        return {**schema, "items": {"enum": rng.sample(VALUES, 4)}, "uniqueItems": True}
    if rng.random() < 0.3:
        schema["prefixItems"] = [_schema(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.7:
        schema["maxItems"] = least + rng.randint(0, 2)
    return {**schema, "items": _schema(rng, depth + 1)}


def _object(rng, depth):
    names = rng.sample(NAMES, rng.randint(0, 4))
    schema = {
        "type": "object",
        "properties": {name: _schema(rng, depth + 1) for name in names},
        "required": [name for name in names if rng.random() < 0.6],
    }
    if rng.random() < 0.2:
        schema["properties"]["again"] = {"$ref": "#"}
    if rng.random() < 0.6:
        schema["additionalProperties"] = rng.choice([False, True, _number(rng)])
    if rng.random() < 0.2:
        schema["maxProperties"] = len(schema["required"]) + 1
    return schema


def _tagged(rng, depth, tag):
    properties = {"kind": {"const": tag}, "value": _schema(rng, depth + 1)}
    return {"type": "object", "properties": properties, "required": ["kind"]}


def _schema(rng, depth):
    leaves = [
        lambda: _number(rng),
        lambda: _string(rng),
        lambda: {"enum": rng.sample(VALUES, 3)},
        lambda: {"const": rng.choice(VALUES), "description": "Fixed."},
        lambda: {"type": rng.sample(["null", "boolean", "integer", "string"], 2)},
        lambda: {"$ref": "#/$defs/shared"},
    ]
    branches = [
        lambda: _array(rng, depth),
        lambda: _object(rng, depth),
        lambda: _object(rng, depth),
        lambda: {"anyOf": [_schema(rng, depth + 1) for _ in range(2)]},
        lambda: {"oneOf": [_tagged(rng, depth, "a"), _tagged(rng, depth, "b"), _number(rng)]},
        lambda: {"allOf": [_schema(rng, depth + 1), {"title": "More", "maxLength": 40}]},
    ]
    return rng.choice(branches if depth == 0 else leaves if depth > 2 else leaves + branches)()


def random_schema(seed):
    rng = random.Random(seed)
    return {**_schema(rng, 0), "$defs": {"shared": rng.choice([_number, _string])(rng)}}


def count_finished(schemas, replies):
    """Each reply that is finished must fit its schema."""
    for schema, reply in zip(schemas, replies, strict=True):
        if reply.finish_reason == "stop":
            checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
            jsonschema.validate(json.loads(reply.text), schema, format_checker=checker)
    finished = sum(reply.finish_reason == "stop" for reply in replies)
    print(f"{finished} of {len(replies)} finished")
    return finished
