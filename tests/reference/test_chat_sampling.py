"""SmolLM2's files name no sampling, and greedy decoding sends it into loops."""

import json


def test_an_everyday_prompt_ends(nybble, smollm2):
    flags = ("-p", "List a few fruits.", "-n", 700, "--json")
    replies = [nybble.json("run", smollm2, *flags, "--seed", seed) for seed in (1, 2)]
    assert [reply["finish_reason"] for reply in replies] == ["stop", "stop"]
    assert replies[0]["text"] != replies[1]["text"]


def test_a_schema_gets_no_penalty_that_would_misspell_a_copy(nybble, saved_smollm2):
    schema = json.dumps({"properties": {"phone": {"type": "string"}}, "required": ["phone"]})
    prompt = "Give the phone number as JSON. The phone number is 555-0100-5500."
    flags = ("-p", prompt, "--json-schema", schema, "-n", 24, "--seed", 1, "--json")

    def reply(*more):
        return nybble.json("run", saved_smollm2, *flags, *more)["text"]

    penalized = reply("--repetition-penalty", 1.1, "--repetition-window", 64)
    assert reply() == reply("--repetition-penalty", 1) != penalized
