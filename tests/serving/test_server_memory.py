"""The resident memory of `nybble serve`, with the malloc arenas of a 16-core PC."""

import base64
import io
import json
import re
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import vision_models
from limit_cases import MIB, make_models, post
from PIL import Image
from served import serve, wait_until


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return make_models(tmp_path_factory.mktemp("memory"))


@pytest.fixture
def server(nybble, models, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "128")
    with serve(nybble, models / "decoder", models / "encoder", "--image-tokens", 16) as server:
        assert ask(server, question(vision_models.picture(64, 64), "JPEG")) == 200
        yield server


def resident(server):
    return server.metric("process_resident_memory_bytes")


def question(picture, kind):
    picture.save(file := io.BytesIO(), kind, quality=95)
    image = base64.b64encode(file.getvalue()).decode()
    message = {"role": "user", "content": "What is this?", "images": [image]}
    return json.dumps({"messages": [message], "stream": False, "options": {"num_predict": 1}})


def ask(server, body, route="/api/chat"):
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as connection:
        connection.request("POST", route, body)
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("make_body", "status"),
    [
        (lambda: question(vision_models.picture(2400, 1800), "JPEG"), 200),
        (
            lambda: json.dumps(
                {"messages": [{"role": "user", "content": "x" * 8 * MIB}], "options": {"top_k": -5}}
            ),
            400,
        ),
        (lambda: json.dumps({"messages": [["a"]] * 100_000}), 400),
    ],
    ids=["a photo", "a long text", "many values"],
)
def test_the_idle_server_returns_to_its_size(server, make_body, status):
    before, body = resident(server), make_body()
    assert {ask(server, body) for _ in range(8)} == {status}
    wait_until(lambda: resident(server) < before + 20e6, 10)


def test_a_long_text_to_cut_takes_no_more_than_it_is_charged(server):
    before, text = resident(server), "word " * 2 * MIB
    assert ask(server, json.dumps({"input": text, "truncate": True}), "/api/embed") == 200
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])
    assert peak < before + 7 * len(text)


def test_unfinished_uploads_are_bounded(server):
    before = resident(server)
    unfinished = post(" " * 30 * MIB, "/api/chat")[:-1]
    with ExitStack() as stack:
        for _ in range(20):
            address = ("127.0.0.1", urlsplit(server.url).port)
            connection = stack.enter_context(socket.create_connection(address, timeout=120))
            with suppress(ConnectionError):  # the answer may come before all is sent
                connection.sendall(unfinished)
        assert resident(server) < before + 300e6
        with closing(HTTPResponse(connection)) as last:
            last.begin()
            assert (last.status, last.getheader("Retry-After")) == (503, "1")
        assert ask(server, question(vision_models.picture(64, 64), "JPEG")) == 200
    wait_until(lambda: resident(server) < before + 20e6, 10)


def test_a_small_file_of_many_pixels_must_fit_the_budget(nybble, models):
    with serve(nybble, models / "decoder", "--max-request-memory", "16M") as server:
        assert ask(server, question(Image.new("1", (3000, 3000)), "PNG")) == 503
        assert ask(server, question(Image.new("1", (100, 100)), "PNG")) == 200
