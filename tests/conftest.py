"""The fixtures that several folders of tests share. Helper modules are in support/."""

import json
from pydoc_data import topics

import pytest
from program import ROOT, Program, download, nybble_path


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
    """`ask(folder, encode=texts)` puts one request to tests/tokenizer/tokenizer_driver.cpp."""

    def run(folder, **request):
        requests = json.dumps([{"folder": str(folder), **request}])
        return driver("tokenizer_driver").json(input=requests)[0]

    return run
