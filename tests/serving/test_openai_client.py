"""The official `openai` client against real models."""

import base64
import json
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import openai
import pytest
from clients_support import (
    FRANCE,
    SMOLVLM,
    TEXTS,
    WEATHER,
    WEATHER_TOOL,
    Capital,
    earlier_calls,
    get_weather,
    openai_client,
    picture,
    user,
)
from openai.lib.streaming.chat import ChatCompletionStreamState
from random_schemas import count_finished, random_schema
from served import wait_until

GREEDY = {"model": "smol", "temperature": 0, "max_tokens": 24}


@pytest.fixture(scope="module")
def client(api):
    with openai_client(api.url, api.key) as opened:
        yield opened


def chat(client, messages, **options):
    return client.chat.completions.create(messages=messages, **GREEDY | options)


def gathered(client, messages, **options):
    """A streamed reply, as the client's own helper puts it together."""
    state = ChatCompletionStreamState()
    for chunk in chat(client, messages, stream=True, **options):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


both_ways = pytest.mark.parametrize("ask", [chat, gathered], ids=["whole", "streamed"])


def test_models(client):
    assert [model.id for model in client.models.list()] == ["smol", "tools", "minilm"]
    assert client.models.retrieve("minilm").id == "minilm"


def test_a_reply_is_the_command_lines(client, nybble, saved_smollm2):
    flags = "--temperature", 0, "-n", 24, "--threads", 1, "--json"
    expected = nybble.json("run", saved_smollm2, "-p", FRANCE[0]["content"], *flags)
    reply = chat(client, FRANCE, logprobs=True)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert "Paris" in choice.message.content
    assert (choice.message.content, choice.finish_reason) == (expected["text"], "stop")
    assert reply.usage.prompt_tokens == len(expected["prompt_token_ids"])
    assert reply.usage.completion_tokens == len(expected["token_ids"])
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    found = [token.logprob for token in choice.logprobs.content]
    assert len(found) >= len(expected["logprobs"]) - 1  # the stop token has no text
    assert found == pytest.approx(expected["logprobs"][: len(found)], abs=1e-4)


def test_a_stream_has_the_same_text_and_ends_with_usage(client):
    whole = chat(client, FRANCE)
    *chunks, last = chat(client, FRANCE, stream=True, stream_options={"include_usage": True})
    for chunk in (*chunks, last):
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    choices = [chunk.choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert "".join(each.delta.content or "" for each in choices) == whole.choices[0].message.content
    assert [each.finish_reason for each in choices] == [None] * (len(choices) - 1) + ["stop"]
    assert len({chunk.id for chunk in chunks}) == 1
    assert last.choices == []
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_the_next_turn_finds_the_earlier_ones_cached(client):
    messages = [{"role": "developer", "content": "You know geography."}, *FRANCE]
    first = chat(client, messages)
    assert first.usage.prompt_tokens_details.cached_tokens < 8
    parts = [{"type": "text", "text": "And of Italy?"}]
    second = chat(client, [*messages, first.choices[0].message, user(parts)])
    assert "Rome" in second.choices[0].message.content
    cached = second.usage.prompt_tokens_details.cached_tokens
    assert first.usage.total_tokens - 1 <= cached < second.usage.prompt_tokens


def test_three_choices_differ_with_default_sampling(client):
    reply = client.chat.completions.create(
        model="smol", messages=[user("Invent a story.")], n=3, max_tokens=24, seed=1
    )
    assert len({choice.message.content for choice in reply.choices}) == 3


def test_a_seed_repeats_all_of_several_choices(client):
    def stories(ask, seed):
        reply = ask(
            client, [user("Invent a story.")], temperature=1.5, max_tokens=6, n=3, seed=seed
        )
        assert [choice.index for choice in reply.choices] == [0, 1, 2]
        assert {choice.finish_reason for choice in reply.choices} == {"length"}
        return [choice.message.content for choice in reply.choices]

    first = stories(chat, 7)
    assert len(set(first)) == 3
    assert stories(gathered, 7) == first
    assert stories(chat, 8) != first


@both_ways
def test_a_stop_string_that_spans_tokens(client, ask):
    (choice,) = ask(client, FRANCE, stop=["never", "f Fr"]).choices
    assert (choice.message.content, choice.finish_reason) == ("The capital o", "stop")


@both_ways
def test_top_logprobs(client, ask):
    (choice,) = ask(client, FRANCE, max_tokens=4, logprobs=True, top_logprobs=3).choices
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    for token in tokens:
        values = [other.logprob for other in token.top_logprobs]
        assert len(values) == 3
        assert values == sorted(values, reverse=True)
        assert sum(map(math.exp, values)) <= 1 + 1e-5
        assert (token.top_logprobs[0].token, values[0]) == (token.token, token.logprob)


def test_logit_bias_and_penalties(client, nybble, saved_smollm2):
    (paris,) = nybble.json("tokenize", saved_smollm2, "--no-special", input=" Paris")["ids"]
    banned = chat(client, FRANCE, max_tokens=8, logit_bias={paris: -100})
    assert " Paris" not in banned.choices[0].message.content

    def repeats(**penalty):
        reply = chat(client, FRANCE, max_tokens=16, logit_bias={paris: 25}, **penalty)
        return reply.choices[0].message.content.count("Paris")

    assert repeats(frequency_penalty=2, presence_penalty=2) < repeats() == 16


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client's, for this route
def test_text_completions(client):
    options = GREEDY | {"max_tokens": 6}
    reply = client.completions.create(prompt=["1, 2, 3,", "a, b, c,"], **options)
    openai.types.Completion.model_validate(reply.to_dict())
    assert [choice.text for choice in reply.choices] == [" 4, 5,", " d, e, f,"]
    chunks = client.completions.create(prompt="1, 2, 3,", stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 4, 5,"


def test_a_pydantic_model_as_the_schema(client):
    options = GREEDY | {"messages": FRANCE, "max_tokens": 80, "response_format": Capital}
    parsed = client.chat.completions.parse(**options).choices[0].message.parsed
    assert parsed.city == "Paris"
    with client.chat.completions.stream(**options) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**options | {"max_tokens": 3})


@pytest.mark.slow
def test_every_finished_reply_to_200_random_schemas_validates(client):
    schemas = [random_schema(seed) for seed in range(200)]

    def reply(seed):
        form = {"type": "json_schema", "json_schema": {"name": "any", "schema": schemas[seed]}}
        options = {"response_format": form, "max_tokens": 96, "temperature": 0.7, "seed": seed}
        ask = gathered if seed % 2 else chat
        (choice,) = ask(client, [user("Give short JSON.")], **options).choices
        return SimpleNamespace(text=choice.message.content, finish_reason=choice.finish_reason)

    with ThreadPoolExecutor(16) as clients:
        assert count_finished(schemas, list(clients.map(reply, range(200)))) >= 150


def test_any_json_object(client):
    question = user('Write {"city": "Paris"} as JSON.')
    reply = chat(client, [question], max_tokens=80, response_format={"type": "json_object"})
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


@both_ways
@pytest.mark.parametrize(
    "tool_choice",
    ["auto", "required", {"type": "function", "function": {"name": "get_weather"}}],
    ids=["auto", "required", "named"],
)
def test_a_tool_round_trip(client, ask, tool_choice):
    options = {"model": "tools", "tools": [WEATHER_TOOL], "max_tokens": 60}
    messages = [*earlier_calls(), WEATHER]
    (choice,) = ask(client, messages, tool_choice=tool_choice, **options).choices
    assert choice.finish_reason == "tool_calls"
    assert not choice.message.content
    (call,) = choice.message.tool_calls
    assert (call.type, call.function.name) == ("function", "get_weather")
    assert call.id

    result = get_weather(**json.loads(call.function.arguments))
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    (choice,) = ask(client, messages, **options).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert "23" in choice.message.content


def test_tool_choice_overrules_the_model(client):
    options = {"model": "tools", "tools": [openai.pydantic_function_tool(Capital)]}
    options = GREEDY | options | {"messages": FRANCE, "max_tokens": 100}
    assert not client.chat.completions.parse(**options).choices[0].message.tool_calls
    forced = client.chat.completions.parse(
        tool_choice="required", parallel_tool_calls=False, **options
    )
    (call,) = forced.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Capital)

    options = {"model": "tools", "tools": [WEATHER_TOOL], "tool_choice": "none", "max_tokens": 30}
    assert not chat(client, [*earlier_calls(), WEATHER], **options).choices[0].message.tool_calls


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings(client, embeddings, encoding):
    reply = client.embeddings.create(model="minilm", input=TEXTS, **encoding)
    assert [each.index for each in reply.data] == [0, 1, 2]
    cat, kitten, rates = found = np.array([each.embedding for each in reply.data])
    np.testing.assert_allclose(found, embeddings, atol=1e-5)
    assert cat @ kitten > 0.5 > cat @ rates
    assert reply.usage.prompt_tokens == reply.usage.total_tokens > 20


@pytest.mark.parametrize(
    ("options", "kind", "named"),
    [
        ({"model": "absent"}, openai.NotFoundError, "absent"),
        ({"model": "minilm"}, openai.BadRequestError, "minilm"),
        ({"temperature": -1}, openai.BadRequestError, "temperature"),
        ({"max_tokens": -5, "stream": True}, openai.BadRequestError, "max_tokens"),
        ({"n": 10**9}, openai.BadRequestError, "n"),
        ({"tools": [WEATHER_TOOL]}, openai.BadRequestError, "tools"),  # its template has none
    ],
)
def test_errors_are_raised_in_the_clients_classes(client, options, kind, named):
    with pytest.raises(kind) as raised:
        chat(client, FRANCE, **options)
    assert named in raised.value.body["message"]
    assert raised.value.type == "invalid_request_error"


def test_a_prompt_past_the_context_has_openais_code(client):
    with pytest.raises(openai.BadRequestError) as raised:
        chat(client, [user("word " * 9000)], stream=True)
    assert raised.value.code == "context_length_exceeded"


def test_a_wrong_key(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="guess").models.list()


def test_closing_a_stream_ends_its_work(api, client):
    before = api.metric("nybble_output_tokens_total")
    with chat(
        client, FRANCE, max_tokens=8000, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)
        assert api.metric("nybble_requests_in_flight") == 1
    wait_until(lambda: api.metric("nybble_requests_in_flight") == 0)
    assert api.metric("nybble_output_tokens_total") - before < 4000


@pytest.mark.slow
def test_an_image(vision_api):
    def colour(url):
        parts = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": "What colour is this? Answer in one word."},
        ]
        return chat(client, [user(parts)], model=SMOLVLM).choices[0].message.content.lower()

    with openai_client(vision_api.url, vision_api.key) as client:
        for name in ("red", "blue"):
            assert name in colour(
                f"data:image/png;base64,{base64.b64encode(picture(name)).decode()}"
            )
        with pytest.raises(openai.BadRequestError, match="data"):
            colour(f"{vision_api.url}/red.png")
