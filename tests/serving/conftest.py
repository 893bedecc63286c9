"""One server for the tests of all the clients."""

import json

import pytest
from clients_support import MINILM, SMOLVLM, TEXTS
from program import ROOT
from served import serve, with_template

TOOLS_TEMPLATE = ROOT / "tests/templates/chatml_tools.jinja"


@pytest.fixture(scope="session")
def api(nybble, saved_smollm2, tmp_path_factory):
    """`smol` chats, `tools` is the same with a template that has tools, and `minilm` embeds."""
    tools = with_template(
        saved_smollm2, TOOLS_TEMPLATE.read_text(), tmp_path_factory.mktemp("tools")
    )
    models = f"smol={saved_smollm2}", f"tools={tools}", f"minilm={MINILM}"
    with serve(nybble, *models, key="sesame") as server:
        yield server


@pytest.fixture(scope="session")
def vision_api(nybble):
    with serve(nybble, SMOLVLM, "--image-tokens", 64, key="sesame") as server:
        yield server


@pytest.fixture(scope="session")
def embeddings(nybble):
    """Of TEXTS, by the command line, which test_encoders.py holds to sentence-transformers."""
    lines = nybble("embed", MINILM, "--threads", 1, input="\n".join(TEXTS)).stdout.splitlines()
    return [json.loads(line) for line in lines]
