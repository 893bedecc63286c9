"""The command line of compare.py."""

import argparse
from pathlib import Path

from bench.common.arguments import add_program, at_least, names
from bench.common.shapes import SHAPES

CASES = ("speed", "int8", "batch", "startup")
USUAL_PEERS = ("llama.cpp", "openvino", "ik_llama.cpp")
PEERS = (*USUAL_PEERS, "ipex-llm")  # that one is many times slower than the others
PROMPTS = (512, 4080)


def _lengths(text: str) -> list[int]:
    return list(dict.fromkeys(map(at_least(16), text.split(","))))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs Nybble in turn with other engines. Lists are separated by commas."
    )
    add = parser.add_argument
    default_shapes = [name for name, shape in SHAPES.items() if shape.by_default]
    add("--shapes", type=names(SHAPES), default=default_shapes, help=", ".join(SHAPES))
    add("--peers", type=names(PEERS), default=USUAL_PEERS, help=f"{', '.join(PEERS)}, or none")
    add("--cases", type=names(CASES), help=f"{', '.join(CASES)}; random weights get the first")
    add("--prompts", type=_lengths, help="default 512,4080; int8 and random weights take the first")
    add("--batch-prompt", type=at_least(1), default=128, help="tokens per sequence; default 128")
    add("--output-tokens", type=at_least(2), default=32, help="default 32")
    add("--rounds", type=at_least(0), default=3, help="default 3; 0 only reports --merge's files")
    add("--threads", type=at_least(1), help="for every engine; default: what Nybble picks")
    add("--layers", type=at_least(1), help="cuts each shape short, to try the set-up")
    add("--kv-cache", metavar="TYPE", help="Nybble's cache; each peer takes its fastest")
    add("--prepare", action="store_true", help="only makes the environments and the models")
    add(
        "--ik-llama-bench",
        type=Path,
        metavar="FILE",
        help="ik_llama.cpp's, beside its llama-quantize and llama-perplexity",
    )
    add_program(parser)
    add("--merge", type=Path, nargs="+", default=[], metavar="FILE", help="saved results to add")
    add("--output", type=Path, metavar="FILE", help="default: build/bench/TIME.json")
    options = parser.parse_args()
    if options.shapes == [] or options.cases == []:
        parser.error("--shapes and --cases each need at least one name")
    if options.rounds == 0 and not options.merge:
        parser.error("--rounds 0 needs --merge")
    return options
