"""Walks the option tables: each row must reach Python, the command line and the manual.

tests/c_api and tests/server do the same for C and for HTTP.
"""

import re
import runpy

import nybble
import pytest
from core_support import ROOT, run_python
from nybble import _core
from nybble.options import load_options, request

LOAD, REQUEST = _core.LoadOptions.rows(), _core.Request.rows()
SCRIPT = runpy.run_path(str(ROOT / "scripts/write_options.py"))

# For each type, a keyword's value and what the engine must then hold.
EXAMPLES = {
    "int": (7, 7),
    "float": (0.5, 0.5),
    "str": ("a", "a"),
    "StrPath": (ROOT, ROOT),
    "str | Sequence[str]": ("a", ["a"]),
    "Sequence[int]": ((1, 2), [1, 2]),
    "Mapping[int, float]": ({1: 0.5}, [(1, 0.5)]),
}


def example(row):
    if row["type"] == "bool":
        return not row["default"], not row["default"]
    return ([1], "[1]") if row["name"] in SCRIPT["JSON_TYPES"] else EXAMPLES[row["type"]]


def test_each_row_is_a_keyword():
    for rows, make in ((LOAD, load_options), (REQUEST, lambda given: request([], given))):
        for row in rows:
            name, (given, held) = row["name"], example(row)
            if "logits" in row["traits"]:
                with pytest.raises(TypeError, match=f"no option '{name}'"):
                    make({name: given})
                continue
            assert str(getattr(make({name: given}), name)) == str(held), name
            with pytest.raises(nybble.InvalidArgumentError, match=name):
                make({name: object()})


@pytest.mark.parametrize("command", SCRIPT["COMMANDS"])
def test_a_command_has_the_flags_of_its_rows(command):
    text = run_python("-m", "nybble", command, "--help").stdout
    flags = set(re.findall(r"^ +(-[-\w,]+)", text, re.M))
    for row in LOAD + REQUEST:
        wanted = command in row["traits"]
        if row["flag"] != "--json":  # every command has that
            assert (row["flag"] in flags) == wanted, row["name"]


def test_only_options_for_programs_have_no_flag():
    commands = set(SCRIPT["COMMANDS"])
    without = [row["name"] for row in LOAD + REQUEST if not commands & set(row["traits"])]
    assert without == ["logits_from", "extra_choice"]


def test_the_manual_and_the_type_hints_are_current():
    for file, text in SCRIPT["current_files"]().items():
        assert file.read_text("utf-8") == text, "run scripts/write_options.py"
