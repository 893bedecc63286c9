"""LangChain's classes for OpenAI against real models."""

import functools
import operator

import numpy as np
import openai
import pytest
from clients_support import FRANCE, TEXTS, WEATHER, Capital, earlier_calls, get_weather
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings


@pytest.fixture(scope="module")
def connection(api):
    with (
        pytest.MonkeyPatch.context() as patch,
        openai.DefaultHttpxClient(trust_env=False) as direct,
    ):
        for name in ("LANGSMITH_TRACING_V2", "LANGSMITH_TRACING"):  # whatever the developer has set
            patch.setenv(name, "false")
        yield {
            "base_url": f"{api.url}/v1",
            "api_key": api.key,
            "max_retries": 0,
            "http_client": direct,
        }


@pytest.fixture(scope="module")
def chat(connection):
    return functools.partial(
        ChatOpenAI, temperature=0, max_tokens=100, stream_usage=True, **connection
    )


def gathered(model, messages):
    return functools.reduce(operator.add, model.stream(messages))


def test_invoke_stream_and_batch(chat):
    model = chat(model="smol")
    whole, streamed = model.invoke(FRANCE), gathered(model, FRANCE)
    assert "Paris" in whole.content
    assert streamed.content == whole.content
    assert streamed.response_metadata["finish_reason"] == "stop"
    usage = streamed.usage_metadata
    assert usage["total_tokens"] == whole.usage_metadata["total_tokens"]
    assert usage["input_token_details"]["cache_read"] == usage["input_tokens"] - 1

    again, other = model.batch([FRANCE, "What is the capital of Italy?"], stop=["."])
    assert again.content == whole.content.partition(".")[0]
    assert "Rome" in other.content


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output(chat, method):
    capital = chat(model="tools").with_structured_output(Capital, method=method).invoke(FRANCE)
    assert isinstance(capital, Capital)


@pytest.mark.parametrize(
    "ask", [lambda model, messages: model.invoke(messages), gathered], ids=["whole", "streamed"]
)
def test_a_tool_round_trip(chat, ask):
    weather = tool(get_weather, parse_docstring=True)
    messages = [*earlier_calls(), WEATHER]
    reply = ask(chat(model="tools").bind_tools([weather], tool_choice="any"), messages)
    (call,) = reply.tool_calls
    assert call["args"] == {"city": "Paris"}
    messages += [reply, weather.invoke(call)]
    assert "23" in ask(chat(model="tools").bind_tools([weather]), messages).content


def test_embeddings(connection, embeddings):
    # Otherwise it downloads OpenAI's tokenizer and sends that one's ids.
    model = OpenAIEmbeddings(model="minilm", check_embedding_ctx_length=False, **connection)
    np.testing.assert_allclose(model.embed_documents(TEXTS), embeddings, atol=1e-5)
