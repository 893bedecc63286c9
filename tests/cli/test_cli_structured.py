"""`run` and `chat` with a schema or tools, on a real model."""

import json
from pathlib import Path

import jsonschema

TEMPLATE = Path(__file__).resolve().parents[1] / "templates/chatml_tools.jinja"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}},
    "required": ["city"],
}
ASK = "What is the capital of France?"
QUICK = ["--threads", 1, "--temperature", 0]


def test_json_schema(nybble, saved_smollm2, tmp_path):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(SCHEMA))
    run = ["run", saved_smollm2, *QUICK, "-p", ASK]
    reply = nybble.json(*run, "--json-schema", file, "--json", "--top-logprobs", 2)
    assert json.loads(reply["text"]) == {"city": "Paris"}
    assert reply["finish_reason"] == "stop"
    assert [len(place) for place in reply["top_logprobs"]] == [2] * len(reply["token_ids"])
    chat = ["chat", saved_smollm2, *QUICK, "--json-schema", json.dumps(SCHEMA)]
    assert nybble.json(*chat, input=ASK + "\n") == {"city": "Paris"}
    refused = nybble(*run, "--json-schema", '{"$dynamicRef": "#a"}', status=1)
    assert "$dynamicRef" in refused.stderr


def test_tools(nybble, saved_smollm2):
    tools = json.dumps([{"name": "weather", "parameters": SCHEMA}])
    run = ["run", saved_smollm2, *QUICK, "-p", "Is it raining in Paris?", "--tools", tools]
    assert "no place for tools" in nybble(*run, status=1).stderr
    forced = [*run, "--chat-template", TEMPLATE, "--require-tool-call", "--one-tool-call"]
    reply = nybble.json(*forced, "--json")
    assert (reply["text"], reply["finish_reason"]) == ("", "tool_calls")
    [call] = reply["tool_calls"]
    assert call["name"] == "weather"
    assert nybble.json(*forced) == call
    jsonschema.validate(call["arguments"], SCHEMA)


def test_bias_and_penalties(nybble, saved_smollm2):
    run = ["run", saved_smollm2, *QUICK, "--prompt-ids", 1, "-n", 40, "--json", "--ignore-eos"]
    biased = [*run, "--logit-bias", "500=60,501=-100"]
    assert nybble.json(*biased)["token_ids"] == [500] * 40
    penalties = ["--frequency-penalty", 2, "--presence-penalty", 2]
    assert 0 < nybble.json(*biased, *penalties)["token_ids"].count(500) < 40
    assert "--logit-bias takes" in nybble(*run, "--logit-bias", "5", status=2).stderr


def test_the_repetition_window_limits_the_penalty(nybble, saved_smollm2):
    run = ["run", saved_smollm2, *QUICK, "--prompt-ids", "500,7,8", "-n", 1, "--json"]
    penalized = [*run, "--logit-bias", "500=100", "--repetition-penalty", 100]
    assert nybble.json(*penalized, "--repetition-window", 2)["token_ids"] == [500]
    assert nybble.json(*penalized, "--repetition-window", 3)["token_ids"] != [500]


def test_a_call_keeps_a_long_integer(nybble, saved_smollm2):
    arguments = {"number": 123456789012345678901234}
    schema = {
        "type": "object",
        "properties": {"number": {"type": "integer"}},
        "required": ["number"],
    }
    tools = [
        "--tools",
        json.dumps([{"name": "store", "parameters": schema}]),
        "--require-tool-call",
    ]
    run = ["run", saved_smollm2, *QUICK, "--chat-template", TEMPLATE, *tools, "--one-tool-call"]
    call = nybble.json(*run, "-n", 80, "-p", f"Store this: {json.dumps(arguments)}")
    assert call["arguments"] == arguments
