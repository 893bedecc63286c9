"""Runs each contender in a process of its own, offline and with telemetry off."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.common.cache import REPOSITORY, ROOT
from bench.workers.protocol import RESULT_MARK


class CannotRunError(Exception):
    """A contender cannot do what was asked. The message is the reason that the report gives."""


@dataclass(frozen=True)
class Finished:
    output: str
    log: str
    seconds: float
    # Never below this process's own peak, which a child inherits: so keep this process small.
    peak_memory: int


def _quiet_environment() -> dict[str, str]:
    # OpenVINO's packages read their consent from the home folder; the user's own is left alone.
    home = ROOT / "bench-home"
    (home / "intel").mkdir(parents=True, exist_ok=True)
    (home / "intel/openvino_telemetry").write_text("0")
    return {
        **os.environ,
        "HOME": str(home),
        "NNCF_CI": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(REPOSITORY),
    }


def run(*command: object, installs: bool = False, folder: Path | None = None) -> Finished:
    """`installs` keeps the user's environment, which says how to reach package indexes."""
    words = [str(word) for word in command]
    environment = None if installs else _quiet_environment()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env=environment,
                cwd=folder,
            )
        except OSError as error:
            raise CannotRunError(f"cannot start {words[0]}: {error.strerror}") from error
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        texts = [file.read().decode(errors="replace") for file in (output, log)]
    finished = Finished(texts[0], texts[1], seconds, usage.ru_maxrss * 1024)
    if code := child.returncode:
        print(finished.log[-2000:], file=sys.stderr)
        ending = f"signal {-code}" if code < 0 else f"status {code}"
        last_words = " ".join(finished.log.strip().splitlines()[-1:])
        raise CannotRunError(f"{Path(words[0]).name} ended with {ending}: {last_words}")
    return finished


def call(worker: str, function: str, python: Path | None = None, **arguments: object) -> Any:
    """The result of a function in workers/."""
    encoded = json.dumps(arguments, default=str)
    output = run(
        python or sys.executable, "-m", f"bench.workers.{worker}", function, encoded
    ).output
    return json.loads(output.rpartition(RESULT_MARK)[2].splitlines()[0])
