"""With default settings, replies to ordinary requests end by themselves and do not loop."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from openai import OpenAI
from served import serve

ROOT = Path(__file__).resolve().parents[2]
PROMPTS = (ROOT / "tests/serving/everyday_prompts.txt").read_text().splitlines()
README_MODEL = re.search(r"^MODEL = (.+)$", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("model", "allowed"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 2),
        pytest.param(README_MODEL, 0, marks=pytest.mark.slow),
    ],
)
def test_replies_end_within_700_tokens(nybble, model, allowed):
    with serve(nybble, model) as server, ThreadPoolExecutor(16) as pool:
        client = OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=1800)

        def answer(seed, prompt):
            messages = [{"role": "user", "content": prompt}]
            return client.chat.completions.create(
                model=model, messages=messages, max_tokens=700, seed=seed
            ).choices[0]

        replies = dict(zip(PROMPTS, pool.map(answer, range(40), PROMPTS), strict=True))
    unfinished = {p: r.message.content for p, r in replies.items() if r.finish_reason != "stop"}
    print(f"{len(unfinished)} of {len(replies)} replies did not end: {list(unfinished)}")
    assert len(unfinished) <= allowed, unfinished
