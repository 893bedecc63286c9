"""SmolLM2's files name no sampling, and greedy decoding sends it into loops."""


def test_an_everyday_prompt_ends(nybble, saved_smollm2):
    flags = ("-p", "List a few fruits.", "-n", 700, "--json")
    replies = [nybble.json("run", saved_smollm2, *flags, "--seed", seed) for seed in (1, 2)]
    assert [reply["finish_reason"] for reply in replies] == ["stop", "stop"]
    assert replies[0]["text"] != replies[1]["text"]
