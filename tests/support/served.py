"""Runs `nybble serve` on a free port of the loopback interface."""

import json
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, seconds=120):
    """Gives the condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def read_metric(text, name):
    """The sum over all its labels."""
    values = re.findall(rf"^{re.escape(name)}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
    assert values, f"there is no {name} in:\n{text}"
    return sum(map(float, values))


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    key: str = ""
    log: str = ""  # its standard error, once it has ended

    def metric(self, name):
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        request = urllib.request.Request(f"{self.url}/metrics", headers=headers)
        with _without_proxy.open(request) as response:
            return read_metric(response.read().decode(), name)


@contextmanager
def serve(nybble, *arguments, key="", stop=signal.SIGTERM):
    """Afterwards the server must drain and exit cleanly."""
    flags = ["--port", "0", "--json", "--threads", "1", *(["--api-key", key] if key else [])]
    command = [nybble.path, "serve", *map(str, arguments), *flags]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            if line := process.stdout.readline():
                ready = json.loads(line)
                url = ready["url"].replace("0.0.0.0", "127.0.0.1")
                yield (server := Server(url, process, ready.get("api_key", key)))
                process.send_signal(stop)
            process.wait(120)
        finally:
            process.kill()
        log.seek(0)
        assert process.returncode == 0, log.read()
        server.log = log.read()


def with_template(model, template, folder):
    """Makes `folder` the same model with another chat template."""
    for file in model.iterdir():
        if file.name != "chat_template.jinja":
            (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(template)
    return folder
