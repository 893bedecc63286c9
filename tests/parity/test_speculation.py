"""A real model gives the same tokens whichever way it guesses ahead."""

import json

import pytest
from PIL import Image

TEXT = (
    "The ferry leaves the north pier at half past six, calls at both islands, and returns before "
    "dark unless the wind turns. Bicycles travel free, but dogs need a ticket."
)
QUOTE = f"Repeat this text exactly.\n\n{TEXT}"


def answer(nybble, model, prompt, *flags):
    return nybble.json("run", model, "-p", prompt, "-n", 40, "--json", *flags)


def assert_same_with_fewer_steps(guessed, plain):
    assert guessed["token_ids"] == plain["token_ids"]
    assert guessed["logprobs"] == plain["logprobs"]
    assert plain["drafted_tokens"] == 0
    assert guessed["drafted_tokens"] >= guessed["accepted_tokens"] >= 10


def test_prompt_lookup_is_the_default(nybble, saved_smollm2):
    flags = (nybble, saved_smollm2, QUOTE, "--temperature", 0)
    assert_same_with_fewer_steps(answer(*flags), answer(*flags, "--lookahead", 0))


def test_guesses_keep_to_a_schema(nybble, saved_smollm2):
    schema = {"type": "object", "properties": {"text": {"const": TEXT}}, "required": ["text"]}
    flags = (nybble, saved_smollm2, QUOTE, "--temperature", 0, "--json-schema", json.dumps(schema))
    assert_same_with_fewer_steps(answer(*flags), answer(*flags, "--lookahead", 0))


@pytest.mark.slow
def test_a_copy_sees_the_image(nybble, tmp_path):
    Image.linear_gradient("L").save(tmp_path / "grey.png")
    flags = (nybble, "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image in detail.")
    flags += ("--image", tmp_path / "grey.png", "--image-tokens", 64, "--low-bit", "bf16")
    flags += ("--temperature", 0)
    assert_same_with_fewer_steps(answer(*flags, "--speculative"), answer(*flags, "--lookahead", 0))


@pytest.mark.parametrize(
    "sampling",
    [
        ("--temperature", 0),
        pytest.param(("--temperature", 0.7, "--seed", 1), marks=pytest.mark.slow),
    ],
)
def test_a_draft_model_and_a_copy(sampling, nybble, smollm2, saved_smollm2):
    flags = (nybble, smollm2, "Why is the sea salty?", "--low-bit", "f32", *sampling)
    plain = answer(*flags, "--lookahead", 0)
    assert_same_with_fewer_steps(answer(*flags, "--draft", saved_smollm2), plain)
    assert_same_with_fewer_steps(answer(*flags, "--speculative"), plain)


def test_a_draft_is_in_the_memory_plan(nybble, smollm2):
    flags = ("info", smollm2, "--low-bit", "bf16", "--context", 1024, "--json")
    alone, drafted = nybble.json(*flags), nybble.json(*flags, "--speculative")
    assert (alone["draft"], drafted["draft"]) == (None, "a sym_int4 copy")
    added = {part: size - alone["memory"][part] for part, size in drafted["memory"].items()}
    assert added["weight_bytes"] == pytest.approx(alone["parameters"] * 4.5 / 8, rel=0.05)
    assert added["cache_bytes"] == alone["memory"]["cache_bytes"]


def test_a_draft_that_cannot_serve_is_named(nybble, smollm2, gpt2):
    def complaint(*flags, status=1):
        return nybble("info", smollm2, *flags, status=status).stderr

    assert "tokens are others in its vocabulary" in complaint("--draft", gpt2)
    assert "the draft model ./absent cannot be used" in complaint("--draft", "./absent")
    assert "leave out one of the two" in complaint("--draft", smollm2, "--speculative")
    assert "could only slow that down" in complaint("--speculative", status=0)
