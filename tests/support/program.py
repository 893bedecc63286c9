"""Runs the built programs, and downloads the real models that tests give them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODEL_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
]


class Program:
    """Runs a built program: `nybble("run", folder, "-p", "Hi").stdout`."""

    def __init__(self, path):
        if not path.is_file():
            pytest.fail(f"{path} is not built; run `make test`", pytrace=False)
        self.path = path

    def __call__(self, *args, input="", status=0, env=None, timeout=600):
        """Asserts the exit status, unless `status` is None. `env` adds to the environment.

        Input is text or bytes. Output must be UTF-8, and keeps its line ends.
        """
        result = subprocess.run(
            [self.path, *map(str, args)],
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            timeout=timeout,
        )
        result.stderr = result.stderr.decode(errors="replace")
        assert result.returncode >= 0, f"killed by signal {-result.returncode}: {result.stderr}"
        assert status in (None, result.returncode), f"status {result.returncode}: {result.stderr}"
        result.stdout = result.stdout.decode()
        return result

    def json(self, *args, **options):
        """Standard output as one JSON value. The caller passes `--json` where it is needed."""
        return json.loads(self(*args, **options).stdout)


def nybble_path():
    return Path(os.environ.get("NYBBLE_BIN", ROOT / "build/release/bin/nybble")).resolve()


def download(model_id):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model_id, allow_patterns=MODEL_FILES))
