"""SmolLM2's files name no sampling, and greedy decoding sends it into loops."""

import json


def test_an_everyday_prompt_ends(nybble, smollm2):
    flags = ("-p", "List a few fruits.", "-n", 700, "--json")
    replies = [nybble.json("run", smollm2, *flags, "--seed", seed) for seed in (1, 2)]
    assert [reply["finish_reason"] for reply in replies] == ["stop", "stop"]
    assert replies[0]["text"] != replies[1]["text"]


def test_the_default_penalty_lets_a_reply_copy_from_the_prompt(nybble, saved_smollm2):
    number = "818-455-1858"
    flags = ("-p", f"Anna's phone number is {number}. What is Anna's phone number?", "-n", 30)

    def copies(*more):
        replies = (nybble("run", saved_smollm2, *flags, "--seed", i, *more) for i in range(8))
        return sum(number in reply.stdout for reply in replies)

    assert copies() >= 6
    assert copies("--repetition-penalty", 1.1) <= 4  # one that is asked for spares nothing


def test_a_schema_gets_no_penalty_that_would_misspell_a_copy(nybble, saved_smollm2):
    schema = json.dumps({"properties": {"phone": {"type": "string"}}, "required": ["phone"]})
    prompt = "Give the phone number as JSON. The phone number is 555-0100-5500."
    flags = ("-p", prompt, "--json-schema", schema, "-n", 24, "--seed", 1, "--json")

    def reply(*more):
        return nybble.json("run", saved_smollm2, *flags, *more)["text"]

    penalized = reply("--repetition-penalty", 1.1, "--repetition-window", 64)
    assert reply() == reply("--repetition-penalty", 1) != penalized
