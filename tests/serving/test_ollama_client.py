"""The official `ollama` client against real models."""

import numpy as np
import ollama
import pytest
from clients_support import (
    FRANCE,
    SMOLVLM,
    TEXTS,
    WEATHER,
    Capital,
    earlier_calls,
    get_weather,
    picture,
    user,
)

GREEDY = {"temperature": 0, "num_predict": 80}


def connect(server, key=None):
    headers = {"Authorization": f"Bearer {key or server.key}"}
    return ollama.Client(server.url, headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def client(api):
    with connect(api) as opened:
        yield opened


def test_list_and_show(client):
    chats, _, embeds = client.list().models
    assert chats.model.removesuffix(":latest") == "smol"
    assert (chats.details.family, embeds.details.family) == ("llama", "bert")
    assert chats.size > embeds.size > 0
    assert "completion" in client.show(chats.model).capabilities
    assert "tools" not in client.show("smol").capabilities
    assert "tools" in client.show("tools:latest").capabilities
    assert client.show("minilm").capabilities == ["embedding"]
    assert client.show("smol").modelinfo["llama.context_length"] == 8192


def test_chat_whole_and_streamed(client):
    whole = client.chat("smol", FRANCE, options=GREEDY)
    assert "Paris" in whole.message.content
    assert (whole.message.role, whole.done, whole.done_reason) == ("assistant", True, "stop")
    assert whole.total_duration >= whole.eval_duration > 0

    *parts, last = client.chat("smol", FRANCE, options=GREEDY, stream=True)
    assert len(parts) > 3
    assert not any(part.done for part in parts)
    assert "".join(part.message.content for part in (*parts, last)) == whole.message.content
    assert (last.done, last.eval_count) == (True, whole.eval_count)


def test_generate(client):
    templated = client.generate("smol", FRANCE[0]["content"], system="Be brief.", options=GREEDY)
    assert "Paris" in templated.response
    raw = client.generate("smol", "1, 2, 3,", raw=True, options=GREEDY | {"num_predict": 6})
    assert (raw.response, raw.done_reason, raw.eval_count) == (" 4, 5,", "length", 6)
    parts = client.generate(
        "smol", "1, 2, 3,", raw=True, stream=True, options=GREEDY | {"stop": [", 6"]}
    )
    assert "".join(part.response for part in parts) == " 4, 5"


def test_a_last_reply_is_continued(client):
    messages = [user("Count to ten."), {"role": "assistant", "content": "One, two, three,"}]
    reply = client.chat("smol", messages, options=GREEDY | {"num_predict": 4})
    assert reply.message.content == " four, five,"


def test_a_seed(client):
    def story(seed):
        options = {"temperature": 1.5, "num_predict": 6, "seed": seed}
        return client.chat("smol", [user("Invent a story.")], options=options).message.content

    assert story(1) == story(1) != story(2)


def test_logprobs(client):
    options = GREEDY | {"num_predict": 3}
    reply = client.chat("smol", FRANCE, options=options, logprobs=True, top_logprobs=2)
    assert "".join(each.token for each in reply.logprobs) == reply.message.content
    assert all(each.logprob > each.top_logprobs[1].logprob for each in reply.logprobs)


def test_a_schema(client):
    reply = client.chat("smol", FRANCE, format=Capital.model_json_schema(), options=GREEDY)
    assert Capital.model_validate_json(reply.message.content).city == "Paris"


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_round_trip(client, stream):
    def ask():
        reply = client.chat("tools", messages, tools=[get_weather], options=GREEDY, stream=stream)
        parts = [part.message for part in (reply if stream else [reply])]
        calls = [call for part in parts for call in part.tool_calls or []]
        text = "".join(part.content for part in parts)
        return ollama.Message(role="assistant", content=text, tool_calls=calls)

    # This API cannot force a call, so the model makes it by itself.
    messages = [*earlier_calls(encode=dict), WEATHER]
    message = ask()
    (call,) = message.tool_calls
    assert (message.content, call.function.name) == ("", "get_weather")
    result = get_weather(**call.function.arguments)
    messages += [message, {"role": "tool", "tool_name": "get_weather", "content": result}]
    message = ask()
    assert not message.tool_calls
    assert "23" in message.content


def test_embed(client, embeddings):
    np.testing.assert_allclose(client.embed("minilm", TEXTS).embeddings, embeddings, atol=1e-5)
    assert len(client.embed("minilm", "word " * 600, truncate=True).embeddings) == 1
    whole = client.embed("minilm", ["a", "word " * 600])
    assert whole.prompt_eval_count == 3 + 600 + 3 * 2  # each window has two special tokens
    with pytest.raises(ollama.ResponseError) as raised:
        client.embed("minilm", "word " * 600, truncate=False)
    assert raised.value.status_code == 400


def test_errors_are_raised_with_their_status_and_cause(api, client):
    with pytest.raises(ollama.ResponseError, match="absent") as raised:
        list(client.chat("absent", FRANCE, stream=True))
    assert raised.value.status_code == 404
    with pytest.raises(ollama.ResponseError, match="top_p") as raised:
        client.chat("smol", FRANCE, options={"top_p": 7})
    assert raised.value.status_code == 400
    with connect(api, "guess") as stranger, pytest.raises(ollama.ResponseError) as raised:
        stranger.list()
    assert raised.value.status_code == 401


@pytest.mark.slow
def test_an_image(vision_api):
    question = "What colour is this? Answer in one word."
    with connect(vision_api) as client:
        reply = client.chat(
            SMOLVLM, [user(question) | {"images": [picture("red")]}], options=GREEDY
        )
        assert "red" in reply.message.content.lower()
        reply = client.generate(SMOLVLM, question, images=[picture("blue", "JPEG")], options=GREEDY)
        assert "blue" in reply.response.lower()
