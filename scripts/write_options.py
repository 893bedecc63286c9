#!/usr/bin/env python3
"""Writes the option tables of src/options into the manual and into Python's type hints.

Run it with the built package on PYTHONPATH. In each file it fills the places between its marks.
"""

import re
from pathlib import Path
from typing import Any

from nybble import _core

Row = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
PLACE = re.compile(r"(Written by scripts/write_options\.py\.[^\n]*\n).*?([^\n]*End of what)", re.S)
COMMANDS = ("run", "chat", "serve", "info", "bench", "convert", "tokenize")

# Python writes these as JSON.
JSON_TYPES = {
    "json_schema": "Mapping[str, Any] | str | type",
    "tools": "Sequence[Mapping[str, Any]]",
}


def hints(rows: list[Row]) -> str:
    return "".join(
        f"    {row['name']}: {JSON_TYPES.get(row['name'], row['type'])} | None\n" for row in rows
    )


def meaning(row: Row) -> str:
    text: str = row["help"]
    if row["default"] is True:
        text = f"If false: {text[0].lower()}{text[1:]}"
    elif isinstance(row["default"], str) and row["default"]:
        text += f"; default: {row['default']}"
    flag = row["flag"].split(",")[-1]
    return text if flag == "--" + row["name"].replace("_", "-") else f"{text} (`{flag}`)"


def load_limits(row: Row) -> list[str]:
    commands = [name for name in COMMANDS if name in row["traits"]]
    return ["convert"] * (commands == ["convert"]) + ["decoders"] * ("decoder" in row["traits"])


def request_limits(row: Row) -> list[str]:
    if "logits" in row["traits"]:
        return ["C"]
    if "run" not in row["traits"]:
        return ["C", "Python"]
    return [] if {"http", "http route"} & set(row["traits"]) else ["local"]


def table(rows: list[Row], limits: list[list[str]]) -> str:
    lines = ["", "| Option | Range | Meaning | Only |", "| --- | --- | --- | --- |"]
    for row, only in zip(rows, limits, strict=True):
        allowed = re.sub(r"^from ", "", row["allowed"])
        lines.append(f"| `{row['name']}` | {allowed} | {meaning(row)} | {', '.join(only)} |")
    return "\n".join(lines) + "\n\n"


def filled(file: Path, places: list[str]) -> str:
    texts = iter(places)
    text, count = PLACE.subn(lambda mark: mark[1] + next(texts) + mark[2], file.read_text("utf-8"))
    if count != len(places):
        raise SystemExit(f"{file} has {count} marked places, but must have {len(places)}")
    return text


def current_files() -> dict[Path, str]:
    load, sampling, request = _core.LoadOptions.rows(), _core.Sampling.rows(), _core.Request.rows()
    others = [row for row in request if row not in sampling and "logits" not in row["traits"]]
    places = {
        "docs/reference/options.md": [
            table(load, [load_limits(row) for row in load]),
            table(request, [request_limits(row) for row in request]),
        ],
        "python/nybble/options.py": [hints(load), hints(sampling), hints(others)],
        "python/nybble/_core.pyi": [hints(sampling)],
    }
    return {ROOT / name: filled(ROOT / name, texts) for name, texts in places.items()}


if __name__ == "__main__":
    for path, content in current_files().items():
        path.write_text(content, "utf-8", newline="\n")
