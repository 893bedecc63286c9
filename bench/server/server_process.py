"""`nybble serve` on a free loopback port, for the benchmark and the soak."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from bench.common.processes import CannotRunError

PATIENCE_SECONDS = 600


def connect(port: int) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)


def metrics(port: int) -> dict[str, float]:
    """Each name's sum over its labels."""
    with closing(connect(port)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    sums: dict[str, float] = {}
    for name, value in re.findall(r"^(\w+)\S* (\S+)$", text, re.MULTILINE):
        sums[name] = sums.get(name, 0) + float(value)
    return sums


@contextmanager
def serving(program: Path, *arguments: object) -> Iterator[int]:
    """Gives the port. Afterwards SIGTERM must end the server with status 0."""
    command = [str(word) for word in (program, "serve", *arguments)]
    with subprocess.Popen(
        [*command, "--port", "0", "--json", "--quiet"], stdout=subprocess.PIPE
    ) as server:
        try:
            if server.stdout and (ready := server.stdout.readline()):
                yield urlsplit(json.loads(ready)["url"]).port or 0
                server.terminate()
            if status := server.wait(PATIENCE_SECONDS):
                raise CannotRunError(f"the server ended with status {status}")
        finally:
            server.kill()
