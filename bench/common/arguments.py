"""Arguments that several benchmarks take."""

import argparse
import os
from collections.abc import Callable, Collection
from pathlib import Path

from bench.common.cache import REPOSITORY


def names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else list(dict.fromkeys(text.split(",")))
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return chosen

    return parse


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def add_program(parser: argparse.ArgumentParser) -> None:
    program = os.environ.get("NYBBLE_BIN", REPOSITORY / "build/release/bin/nybble")
    parser.add_argument(
        "--nybble", type=Path, default=program, metavar="FILE", help="the program to measure"
    )
