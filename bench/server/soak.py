"""Sends a server of its own many mixed requests, and checks that it survives them, holds no page
afterwards and returns to the size of its memory plan."""

import argparse
import base64
import io
import json
import os
import random
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPException, HTTPResponse
from typing import Any

from PIL import Image

from bench.common.arguments import add_program, at_least
from bench.common.processes import CannotRunError
from bench.server.server_process import PATIENCE_SECONDS, metrics, serving

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
]
# A small cache, which the first requests fill and all the others fight over.
FLAGS = ("--context", 512, "--cache-tokens", 2048, "--max-requests", 60, "--image-tokens", 64)
WORDS = ["sky", "sea", "tree", "stone", "river", "cloud", "night", "bread", "lamp", "é", "猫"]
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
STAGES = 10
# From the second stage on: by then the cache and the allocator's pools are full.
MOST_GROWTH = 0.02
MOST_BYTES_OVER_PLAN = 100e6
# glibc has 8 arenas for each core, and each can keep what its threads have freed.
ARENAS_OF_16_CORES = "128"
REQUESTS_PER_LARGE_ONE = 10
BUSY = "got 429 or 503, and tried again"
ANSWERED = "answered"
PHOTO = "answered about a photo"
CUT = "cut and embedded"
MALFORMED = "refused as malformed"
TOO_LONG = "refused as too large"
HELD = (
    "requests_in_flight",
    "sequences_running",
    "sequences_waiting",
    "cache_used_tokens",
    "request_memory_bytes",
)


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def ordinary_request(rng: random.Random, tokens: int, **more: object) -> bytes:
    text = " ".join(rng.choices(WORDS, k=rng.randint(1, 12)))
    messages = [{"role": "user", "content": text}]
    usual = {"stream": rng.random() < 0.5, "max_tokens": tokens, "temperature": 1, **more}
    ollama = {"stream": usual["stream"], "options": {"num_predict": tokens, **more}}
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}
    requests: list[tuple[str, dict[str, Any]]] = [
        ("/v1/chat/completions", {"messages": messages, **usual}),
        ("/v1/chat/completions", {"messages": messages, "n": 2, "logprobs": True, **usual}),
        ("/v1/chat/completions", {"messages": messages, "response_format": schema, **usual}),
        ("/v1/completions", {"prompt": text, "stop": ".", **usual}),
        ("/v1/embeddings", {"input": [text], **more}),
        ("/api/chat", {"messages": messages, **ollama}),
        ("/api/generate", {"prompt": text, **ollama}),
    ]
    path, body = rng.choice(requests)
    return post(path, json.dumps(body).encode())


def malformed_request(rng: random.Random) -> bytes:
    return rng.choice(
        [
            rng.randbytes(200) + b"\r\n\r\n",
            post("/v1/chat/completions", b'{"messages": [{"role": "user", "con'),
            post("/v1/completions", b'{"prompt": "a", "max_tokens": -5}'),
            post("/v1/completions", json.dumps({"prompt": "a b " * 600}).encode()),
            post("/api/chat", b"[" * 5000),
            post("/api/generate", b'{"model": "absent", "prompt": "a"}'),
            post("/api/chat", b"").replace(b": 0", b": 99999999999"),
            b"GET / HTTP/1.1\r\nA: " + b"b" * 40_000,
        ]
    )


def photo_request(seed: int) -> bytes:
    """About a JPEG of 4 MB."""
    size = (3000, 2200)
    noise = Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))
    noise.save(file := io.BytesIO(), "JPEG")
    image = base64.b64encode(file.getvalue()).decode()
    message = {"role": "user", "content": "What is this?", "images": [image]}
    body = {"model": "vision", "messages": [message], "options": {"num_predict": 2}}
    return post("/api/chat", json.dumps(body).encode())


@cache
def large_requests() -> list[tuple[str, bytes]]:
    """Each with the outcome that it must have."""
    text = "word " * (8 * 2**20 // 5)
    long_chat = {"messages": [{"role": "user", "content": text}]}
    many_values = {"messages": [["a"]] * 200_000}
    return [
        (PHOTO, photo_request(0)),
        (PHOTO, photo_request(1)),
        (TOO_LONG, post("/v1/chat/completions", json.dumps(long_chat).encode())),
        (TOO_LONG, post("/api/chat", json.dumps(many_values).encode())),
        (CUT, post("/api/embed", json.dumps({"input": text, "truncate": True}).encode())),
    ]


def send(connection: socket.socket, request: bytes) -> None:
    with suppress(ConnectionError):  # a refusal may come before all is sent
        connection.sendall(request)


def leave_early(connection: socket.socket, rng: random.Random, large: bool) -> str:
    request = (
        rng.choice(large_requests())[1] if large else ordinary_request(rng, 400, ignore_eos=True)
    )
    if rng.random() < (0.5 if large else 0.15):
        send(connection, request[: rng.randrange(len(request))])
        return "left while sending"
    send(connection, request)
    connection.settimeout(rng.choice([0.01, 0.3, 1, 3]))
    try:
        connection.recv(1)
    except TimeoutError:
        return "left while waiting"
    return "left while reading"


def outcome_of(connection: socket.socket, wanted: str, request: bytes) -> str:
    send(connection, request)
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        body = response.read()
    if response.status in (429, 503) and response.getheader("Retry-After"):
        return BUSY
    failed = body.rstrip().rpartition(b"\n")[2].removeprefix(b"data: ").startswith(b'{"error"')
    if wanted in (MALFORMED, TOO_LONG):
        right = failed and 400 <= response.status < 500
    else:
        right = not failed and response.status == 200
    if right:
        return wanted
    return f"WRONG: {response.status} {body[-200:]!r}"


def stay(connection: socket.socket, rng: random.Random, large: bool) -> str:
    if large:
        return outcome_of(connection, *rng.choice(large_requests()))
    if rng.random() < 0.15:
        return outcome_of(connection, MALFORMED, malformed_request(rng))
    return outcome_of(connection, ANSWERED, ordinary_request(rng, rng.randint(1, 8)))


def one_request(port: int, seed: int) -> list[str]:
    """The outcome of each try."""
    outcomes: list[str] = []
    while not outcomes or outcomes[-1] == BUSY:
        if len(outcomes) > PATIENCE_SECONDS:
            return [*outcomes, "WRONG: the server stayed busy"]
        time.sleep(1 if outcomes else 0)  # as Retry-After says
        rng = random.Random(seed)
        large = rng.randrange(REQUESTS_PER_LARGE_ONE) == 0
        try:
            with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
                outcomes.append((stay if seed % 3 else leave_early)(connection, rng, large))
        except (OSError, HTTPException) as error:
            outcomes.append(f"WRONG: {error!r}")
    return outcomes


def settled_metrics(port: int) -> dict[str, float]:
    deadline = time.monotonic() + 30
    while True:
        now = metrics(port)
        held = {name: now[f"nybble_{name}"] for name in HELD}
        if not any(held.values()):
            return now
        if time.monotonic() > deadline:
            raise CannotRunError(f"with no client left, the server still has {held}")
        time.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=MODELS, help="a chat model, an encoder and a vision model"
    )
    parser.add_argument("--requests", type=at_least(STAGES), default=2000)
    parser.add_argument("--clients", type=at_least(1), default=64)
    parser.add_argument("--threads", type=at_least(1), default=2)
    add_program(parser)
    options = parser.parse_args()

    if len(options.models) != len(MODELS):
        parser.error("name a chat model, an encoder and a vision model, or none")
    chat, encoder, vision = options.models
    os.environ["MALLOC_ARENA_MAX"] = ARENAS_OF_16_CORES

    outcomes: Counter[str] = Counter()
    sizes = []
    with (
        serving(
            options.nybble, chat, encoder, f"vision={vision}", *FLAGS, "--threads", options.threads
        ) as port,
        ThreadPoolExecutor(options.clients) as clients,
    ):
        plan = metrics(port)["nybble_planned_memory_bytes"]
        # Each kind is sent at least once, and the first photo loads the vision tower.
        for wanted, request in large_requests():
            with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
                outcomes[outcome_of(connection, wanted, request)] += 1
        for stage in range(STAGES):
            seeds = range(stage, options.requests, STAGES)
            for tries in clients.map(lambda seed: one_request(port, seed), seeds):
                outcomes.update(tries)
            sizes.append(settled_metrics(port)["process_resident_memory_bytes"])
            print(f"stage {stage + 1}: {sizes[-1] / 1e6:.1f} MB, no page held", flush=True)
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    growth = max(sizes[1:]) / sizes[1] - 1
    print(f"resident memory grew by {growth:.2%} after the second stage")
    print(f"idle, it took at most {max(sizes) / 1e6:.1f} MB; its plan is {plan / 1e6:.1f} MB")
    wrong = any(outcome.startswith("WRONG") for outcome in outcomes)
    if wrong or growth > MOST_GROWTH or max(sizes) > plan + MOST_BYTES_OVER_PLAN:
        sys.exit("soak.py: failed")


if __name__ == "__main__":
    try:
        main()
    except (CannotRunError, OSError) as failure:
        sys.exit(f"soak.py: {failure}")
