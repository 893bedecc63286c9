"""The flags and signals of `nybble serve`. tests/server has its routes and its transport."""

import json
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from served import serve


def send(server, path, body=None, **headers):
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as connection:
        payload = body and json.dumps(body)
        connection.request("POST" if body else "GET", path, payload, headers)
        return connection.getresponse().status


def test_flags_reach_the_guards(nybble, saved_smollm2, monkeypatch):
    monkeypatch.setenv("NYBBLE_API_KEY", "key")
    key = {"Authorization": "Bearer key"}
    flags = ["--allow-host", "desk.example", "--allow-origin", "notes://*", "--max-body", "1M"]
    with serve(nybble, f"smol={saved_smollm2}", *flags) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert send(server, "/v1/models/smol") == 401
        assert (
            send(server, "/v1/models/smol", Host="desk.example", Origin="notes://a", **key) == 200
        )
        assert send(server, "/v1/models/smol", Host="other.example", **key) == 403
        assert send(server, "/api/show", {"model": "smol", "x": "x" * 10**6}, **key) == 413


def test_a_server_for_other_machines_makes_a_key(nybble, saved_smollm2, monkeypatch):
    monkeypatch.delenv("NYBBLE_API_KEY", raising=False)
    keys = set()
    for _ in range(2):
        with serve(nybble, saved_smollm2, "--host", "0.0.0.0", "--quiet") as server:
            assert send(server, "/v1/models") == 401
            assert send(server, "/v1/models", Authorization=f"Bearer {server.key}") == 200
            assert send(server, "/") == send(server, "/health") == 200
        assert f"API key: {server.key}\n" in server.log
        keys.add(server.key)
    assert [len(key) for key in keys] == [32, 32]


def test_it_can_be_told_to_have_no_key(nybble, saved_smollm2, monkeypatch):
    monkeypatch.setenv("NYBBLE_API_KEY", "key")
    with serve(nybble, saved_smollm2, "--host", "0.0.0.0", "--no-api-key") as server:
        assert send(server, "/v1/models") == 200
    assert "anyone who can reach" in server.log


def test_sampling_flags_are_the_defaults_of_requests(nybble, saved_smollm2):
    flags = ["--temperature", 1.5, "--seed", 3]
    with (
        serve(nybble, saved_smollm2, *flags) as server,
        closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as connection,
    ):

        def reply(**fields):
            body = {"prompt": "Once", "max_tokens": 8, "cache_prompt": False, **fields}
            connection.request("POST", "/v1/completions", json.dumps(body))
            return json.load(connection.getresponse())["choices"][0]["text"]

        assert reply() == reply(temperature=1.5, seed=3) != reply(temperature=0)


def test_a_second_ctrl_c_ends_the_replies(nybble, saved_smollm2):
    body = json.dumps({"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "stream": True})
    with (
        serve(nybble, saved_smollm2, "--drain-seconds", 600) as server,
        closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as reading,
        closing(HTTPConnection(urlsplit(server.url).netloc, timeout=120)) as idle,
    ):
        idle.request("GET", "/health")
        idle.getresponse().read()
        reading.request("POST", "/v1/completions", body)
        response = reading.getresponse()
        server.process.send_signal(signal.SIGINT)
        assert idle.sock.recv(1) == b""
        server.process.send_signal(signal.SIGINT)
        last = response.read().split(b"data: ")[-1]
        assert json.loads(last)["error"]["code"] == "shutting_down"
        reading.close()
        server.process.wait(120)


def test_a_taken_port_is_named_before_any_model_loads(nybble):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in nybble("serve", "./absent", "--port", port, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--port", 70000], 2, "--port"),
        (["--max-requests", 0], 2, "--max-requests"),
        (["--api-key", ""], 2, "--api-key is empty"),
        (["--api-key", "two words"], 1, "API key"),
        (["--allow-host", "desk:80"], 1, "no port"),
        (["--allow-origin", "https://site.example/"], 1, "no path"),
    ],
)
def test_wrong_flags_are_named(nybble, flags, status, words):
    assert words in nybble("serve", "./absent", *flags, status=status).stderr
