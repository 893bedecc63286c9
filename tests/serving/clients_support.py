"""What the tests of each client share: models, questions and a tool."""

import io
import json
from typing import Literal

import openai
from PIL import Image
from pydantic import BaseModel, Field

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXTS = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose in 東京."]


def user(content):
    return {"role": "user", "content": content}


FRANCE = [user("What is the capital of France?")]
WEATHER = user("What is the weather in Paris?")


class Capital(BaseModel):
    city: str = Field(max_length=20)
    continent: Literal["Europe", "Asia", "Africa"]
    on_a_river: bool


def get_weather(city: str) -> str:
    """Tells the weather in a city.

    Args:
        city: The city's name
    """
    return json.dumps({"city": city, "degrees": {"Paris": 23}[city]})


WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Tells the weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


def earlier_calls(encode=json.dumps):
    """Turns from which a model that was never trained on tools learns what they are for.

    OpenAI's API has a call's arguments as a string, and Ollama's as an object.
    """
    messages = []
    for city, degrees in (("Oslo", 4), ("Cairo", 31)):
        function = {"name": "get_weather", "arguments": encode({"city": city})}
        call = {"id": f"call_{city}", "type": "function", "function": function}
        result = json.dumps({"city": city, "degrees": degrees})
        messages += [
            user(f"What is the weather in {city}?"),
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
            {"role": "assistant", "content": f"It is {degrees} degrees in {city}."},
        ]
    return messages


def openai_client(url, key):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=direct)


def picture(colour, kind="PNG", size=(64, 64)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), kind)
    return file.getvalue()
