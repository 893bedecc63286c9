"""The example's Ray cluster of two replicas, which stays on the loopback interface."""

import functools
import ipaddress
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import psutil
import pytest
from clients_support import FRANCE, openai_client
from served import read_metric, wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
KEY = "sesame"
REPLICA = "x-nybble-replica"

# For every Python process of the cluster: it notes, and stops, each try to reach another machine.
# Once the file "narrow" exists, it also binds to loopback what asks for all interfaces.
GUARD = """
import os, socket, sys

OWN = {None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", socket.gethostname()}

def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in OWN:
        with open(os.path.expanduser("~/outside.txt"), "a") as notes:
            print(sys.argv[0], event, host, file=notes)
        raise OSError("the test allows only the loopback interface")

sys.addaudithook(guard)

def bind(self, address, bind=socket.socket.bind):
    if os.path.exists(os.path.expanduser("~/narrow")) and address[0] == "0.0.0.0":
        address = ("127.0.0.1", address[1])
    bind(self, address)

socket.socket.bind = bind
"""


class Cluster:
    def __init__(self, home):
        self.home = home
        self.started = set()  # kept, since a driver that fails leaves them with no parent
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {KEY}"},
            trust_env=False,
            timeout=120,
        )

    def start(self, model):
        (self.home / "sitecustomize.py").write_text(GUARD)
        (self.home / "outside.txt").touch()
        self.environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "build/release/python", self.home])),
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "NYBBLE_API_KEY": KEY,
        }
        command = [sys.executable, ROOT / "examples/python/serve_on_ray.py", model, str(self.port)]
        self.driver = subprocess.Popen(command, env=self.environment)

    def processes(self):
        if self.driver.poll() is None:
            self.started.update(psutil.Process(self.driver.pid).children(recursive=True))
        return [process for process in self.started if process.is_running()]

    def replicas(self):
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if "ServeReplica" in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def address(self):
        (raylet,) = (process for process in self.processes() if process.name() == "raylet")
        return dict(word.partition("=")[::2] for word in raylet.cmdline())["--gcs-address"]

    def run_driver(self, script, model):
        """It gets the cluster's address and the model, and has no API key."""
        environment = self.environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        del environment["NYBBLE_API_KEY"]
        command = [sys.executable, "-c", script, self.address(), model]
        subprocess.run(command, env=environment, check=True, timeout=300)

    def on_both(self, path):
        """Each replica's response."""
        responses = {}

        def ask():
            assert self.driver.poll() is None, "the example has ended"
            try:
                response = self.http.get(path)
            except httpx.ConnectError:  # it is still starting
                self.processes()
                time.sleep(1)
                return False
            if REPLICA in response.headers:
                responses[response.headers[REPLICA]] = response
            return len(responses) == 2

        wait_until(ask, 300)
        return responses

    def metric(self, name):
        return sum(read_metric(each.text, name) for each in self.on_both("/metrics").values())

    def stop(self):
        self.http.close()
        processes = self.processes()
        self.driver.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.driver.wait(15)
        self.driver.kill()
        self.driver.wait()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, 10)


@pytest.fixture(scope="module")
def cluster(saved_smollm2):
    # pytest's folders are too deep for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        cluster = Cluster(Path(home))
        cluster.start(saved_smollm2)
        try:
            cluster.on_both("/health")
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture(scope="module")
def create(cluster):
    with openai_client(cluster.url, KEY) as client:
        (model,) = client.models.list()
        yield functools.partial(
            client.chat.completions.with_raw_response.create,
            model=model.id,
            messages=FRANCE,
            temperature=0,
        )


def answering_replica(create):
    response = create()
    assert "Paris" in response.parse().choices[0].message.content
    return response.headers[REPLICA]


def test_it_has_only_loopback_sockets(cluster):
    ends = []
    for process in cluster.processes():
        with suppress(psutil.NoSuchProcess):
            ends += [
                end for each in process.net_connections() for end in (each.laddr, each.raddr) if end
            ]
    assert cluster.port in [end.port for end in ends]
    assert [
        end for end in ends if not ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    ] == []


def test_it_reports_no_usage_and_asks_no_metadata_address(cluster):
    assert (cluster.home / "outside.txt").read_text() == ""
    for replica in cluster.replicas():
        assert replica.environ()["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_stream_and_the_page(cluster, create):
    pieces = [chunk.choices[0].delta.content or "" for chunk in create(stream=True).parse()]
    assert len(pieces) > 3
    assert "".join(pieces) == create().parse().choices[0].message.content
    page = cluster.http.get("/")
    assert "<title>Nybble</title>" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]


def test_the_guards(cluster, create):
    def status(**headers):
        return cluster.http.get("/v1/models", headers=headers).status_code

    assert status() == status(Origin=cluster.url) == 200
    assert status(Authorization="Bearer guess") == 401
    assert status(Host="other.invalid") == status(Origin="https://other.invalid") == 403
    megabyte = b" " * 2**20
    for body in (megabyte * 33, iter([megabyte] * 33)):  # with a length, and in chunks
        assert cluster.http.post("/v1/chat/completions", content=body).status_code == 413
    with pytest.raises(openai.BadRequestError, match="temperature"):
        create(temperature=-1)


ENDLESS = {"messages": FRANCE, "max_tokens": 8000, "ignore_eos": True}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_ends_its_work(cluster, stream):
    before = cluster.metric("nybble_output_tokens_total")

    def tokens_after_leaving():
        request = {"url": "/v1/chat/completions", "json": ENDLESS | {"stream": stream}}
        with (
            suppress(httpx.ReadTimeout),
            cluster.http.stream("POST", **request, timeout=2) as reply,
        ):
            assert stream
            assert next(reply.iter_lines()).startswith("data:")
        wait_until(lambda: cluster.metric("nybble_requests_in_flight") == 0)
        return cluster.metric("nybble_output_tokens_total") - before

    assert wait_until(tokens_after_leaving) < 4000


def test_requests_reach_both_replicas_and_outlive_one(cluster, create):
    seen = set()
    wait_until(lambda: seen.add(answering_replica(create)) or len(seen) == 2)

    victim, _ = cluster.replicas()
    victim.kill()
    victim.wait(60)
    later = {answering_replica(create) for _ in range(8)}
    assert len(later & seen) == 1
    # Ray then starts another in its place.
    wait_until(lambda: any(name not in seen for name in cluster.on_both("/health")))


def test_a_prefix_default_sampling_and_a_full_replica(cluster, saved_smollm2):
    script = """if True:
        import sys, ray, ray.serve, nybble.ray_serve
        ray.init(address=sys.argv[1])
        free = {"ray_actor_options": {"num_cpus": 0}}  # the example has taken all
        options = {"max_requests": 1, "allowed_hosts": "desk.invalid", "deployment": free}
        options["sampling"] = {"temperature": 1.5, "seed": 3}
        application = nybble.ray_serve.application(sys.argv[2], **options)
        ray.serve.run(application, name="second", route_prefix="/second")"""
    cluster.run_driver(script, saved_smollm2)

    assert cluster.http.get("/second").headers["location"] == "/second/"
    assert cluster.http.get("/second/page.js", headers={"Host": "desk.invalid"}).status_code == 200

    def reply(**fields):
        body = {"prompt": "Once", "max_tokens": 8, "cache_prompt": False, **fields}
        return cluster.http.post("/second/v1/completions", json=body).json()["choices"][0]["text"]

    assert reply() == reply(temperature=1.5, seed=3) != reply(temperature=0)
    request = {"url": "/second/v1/chat/completions?a=b", "json": ENDLESS | {"stream": True}}
    with cluster.http.stream("POST", **request) as first:
        assert first.status_code == 200
        refused = cluster.http.post(**request)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")


def test_a_proxy_for_other_machines_gets_a_key(cluster, saved_smollm2):
    script = """if True:
        import sys, ray, ray.serve, nybble.ray_serve
        ray.init(address=sys.argv[1])
        ray.serve.shutdown()  # so this test comes last
        ray.serve.start(http_options={"host": "0.0.0.0", "port": %d})
        ray.serve.run(nybble.ray_serve.application(sys.argv[2], threads=1))"""
    (cluster.home / "narrow").touch()
    cluster.run_driver(script % cluster.port, saved_smollm2)
    test_it_has_only_loopback_sockets(cluster)
    logs = "".join(log.read_text() for log in cluster.home.rglob("worker-*.err"))
    key = re.search(r"API key: (\w+)", logs)[1]
    assert cluster.http.get("/v1/models").status_code == 401
    assert cluster.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).is_success


@pytest.mark.parametrize(
    "wrong",
    [
        {"max_requests": 0},
        {"threads": "two"},
        {"port": 1},
        {"sampling": {"stop": "a"}},
        {"no_api_key": True, "api_key": "a"},
    ],
)
def test_a_wrong_argument_is_refused_before_anything_starts(wrong):
    from nybble.ray_serve import application

    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        application("model", **wrong)
