"""Fixtures shared by the tests that compare Nybble with outside references."""

import json
import os
import subprocess
from pathlib import Path
from pydoc_data import topics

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


@pytest.fixture(scope="session")
def bin_dir():
    """The folder of the program and the test drivers."""
    return nybble_path().parent


@pytest.fixture(scope="session")
def nybble():
    return Program(nybble_path())


@pytest.fixture(scope="session")
def driver(bin_dir):
    """`driver("name")` gives a runner like `nybble` for a test driver."""
    return lambda name: Program(bin_dir / name)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("the optional data folder ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def smollm2():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return download("openai-community/gpt2")


@pytest.fixture(scope="session")
def python_manual():
    """Real text that every machine has: Python's language reference, prose with some code."""
    return "\n".join(dict.fromkeys(topics.topics.values()))[:200_000]


@pytest.fixture(scope="session")
def saved_smollm2(nybble, smollm2, tmp_path_factory):
    """SmolLM2 as `nybble convert` saves it in sym_int8, which loads at once."""
    folder = tmp_path_factory.mktemp("saved") / "smollm2 é"
    nybble("convert", smollm2, folder, "--low-bit", "sym_int8")
    return folder


@pytest.fixture(scope="session")
def ask(driver):
    """`ask(folder, encode=texts)` puts one request to tests/text/tokenizer_driver.cpp."""

    def run(folder, **request):
        requests = json.dumps([{"folder": str(folder), **request}])
        return driver("tokenizer_driver").json(input=requests)[0]

    return run
