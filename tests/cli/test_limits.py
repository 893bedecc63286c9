"""Input past each stated limit is refused, under a cap on memory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from limit_cases import CASES, DATA_CAP, capped, make_models


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return make_models(tmp_path_factory.mktemp("limits"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.row)
def test_it_is_refused_by_name(nybble, models, tmp_path, case):
    with case.prepared(nybble.path, models, tmp_path) as attempt:
        said = attempt()
    assert re.search(case.message, said.replace(str(tmp_path), "")), said[-500:]


def test_each_row_of_the_page_has_a_case():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    tables = page[page.index("## Files") : page.index("## Waits")]
    rows = set(re.findall(r"^\| (.*?) \|", tables, re.MULTILINE)) - {"Of", "---"}
    assert rows == {case.row for case in CASES}


def test_the_cap_holds():
    command = capped(sys.executable, "-c", f"bytes({DATA_CAP})")
    assert b"MemoryError" in subprocess.run(command, capture_output=True).stderr
