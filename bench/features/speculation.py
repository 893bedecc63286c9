"""How much faster a real model answers with speculative decoding."""

import argparse
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.common.arguments import add_program, at_least, names
from bench.common.cache import ROOT, made
from bench.common.processes import CannotRunError, run
from bench.peers.compare import processor_name, say

LETTER = """\
Dear neighbours, the bridge over the mill stream will be closed from the third of May until the \
end of June, while its wooden deck is replaced. People on foot can cross at the lock, about four \
hundred metres to the north. The school bus will stop beside the old dairy instead of the church, \
and will leave ten minutes earlier than it does now. Work starts at seven in the morning and ends \
at five, except on Sundays. If you need to reach a field on the far bank with a tractor, please \
call the site office a day ahead, and we will open the ford for you. We are sorry for the trouble, \
and we hope to see you all at the opening in July."""

PROGRAM = '''\
def summarize(orders):
    """Adds up the orders of each customer."""
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        amount = order["price"] * order["quantity"]
        totals[order["customer"]] = totals.get(order["customer"], 0) + amount
    largest = max(totals.values(), default=0)
    print(f"{len(totals)} customers, the largest total is {largest:.2f}")
    return sorted(totals.items(), key=lambda item: item[1], reverse=True)'''

MISSPELLED = (
    LETTER.replace("bridge", "brige").replace("earlier", "earlyer").replace("trouble", "truble")
)
TASKS = {
    "quote": [f"Repeat this text exactly, word for word.\n\n{LETTER}"],
    "rewrite": [
        f"Correct the spelling in this text, and change nothing else.\n\n{MISSPELLED}",
        f"Rename the variable totals to sums in this code.\n\n```python\n{PROGRAM}\n```",
    ],
    "prose": [
        "Write a short story about a lighthouse keeper who finds a letter.",
        "Why do leaves change colour in autumn?",
        "Describe a walk through a market town on a rainy morning.",
    ],
}
# A request's guesses. A draft model is helped by lookups wherever those promise more.
DRAFTERS = ("lookup", "draft", "copy")


@dataclass
class Pair:
    """One round of a task. Rates count the tokens after the first."""

    plain: float
    guessing: float
    drafted: int
    accepted: int
    same: bool


def saved(options: argparse.Namespace, model: str, low_bit: str) -> Path:
    """Converted once, so that each run loads it at once."""
    name = f"{Path(model).name}-{low_bit}"
    flags = ("--low-bit", low_bit, "--skip-divergence")
    return made(
        ROOT / "speculation" / name,
        lambda path: run(options.nybble, "convert", model, path, *flags, installs=True),
    )


def rate(replies: list[Any]) -> float:
    tokens = [len(reply["token_ids"]) - 1 for reply in replies]
    rates = [reply["timings"]["decode_tokens_per_second"] for reply in replies]
    return float(sum(tokens) / sum(count / each for count, each in zip(tokens, rates, strict=True)))


def measure(command: list[object], guessing: list[object], task: str, number: int) -> Pair:
    replies: tuple[list[Any], list[Any]] = ([], [])
    sides = list(zip(replies, (["--lookahead", 0], guessing), strict=True))
    for index, prompt in enumerate(TASKS[task]):
        for side, flags in sides[:: -1 if (number + index) % 2 else 1]:  # neither always goes first
            side.append(json.loads(run(*command, "-p", prompt, "--seed", number, *flags).output))
    plain, guessed = replies
    return Pair(
        plain=rate(plain),
        guessing=rate(guessed),
        drafted=sum(reply["drafted_tokens"] for reply in guessed),
        accepted=sum(reply["accepted_tokens"] for reply in guessed),
        same=all(a["token_ids"] == b["token_ids"] for a, b in zip(plain, guessed, strict=True)),
    )


def row(task: str, pairs: list[Pair]) -> str:
    ratios = [pair.guessing / pair.plain for pair in pairs]
    cells = [
        task,
        f"{statistics.median(pair.plain for pair in pairs):.1f}",
        f"{statistics.median(pair.guessing for pair in pairs):.1f}",
        f"{statistics.median(ratios):.2f}x",
        f"{min(ratios):.2f}x to {max(ratios):.2f}x",
        f"{sum(pair.accepted for pair in pairs)} of {sum(pair.drafted for pair in pairs)}",
        "yes" if all(pair.same for pair in pairs) else "NO",
    ]
    return f"| {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="default: %(default)s")
    add("--low-bit", default="auto", help="the model's; a copy needs one of 8 bits or more")
    add("--drafter", choices=DRAFTERS, default="lookup", help="default: %(default)s")
    add("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--tasks", type=names(TASKS), default=list(TASKS), help=", ".join(TASKS))
    add("--temperature", type=float, default=0, help="default 0")
    add("--output-tokens", type=at_least(2), default=160, help="the most; default 160")
    add("--rounds", type=at_least(0), default=5, help="default 5; 0 only makes the models")
    add_program(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    model = saved(options, options.model, options.low_bit)
    guessing: list[object] = ["--speculative"] if options.drafter == "copy" else []
    if options.drafter == "draft":
        guessing = ["--draft", saved(options, options.draft, "auto")]
    if not options.rounds:
        return
    command = [options.nybble, "run", model, "--json", "--device", "cpu"]
    command += ["-n", options.output_tokens, "--temperature", options.temperature]
    pairs: dict[str, list[Pair]] = {task: [] for task in options.tasks}
    for number in range(options.rounds):
        for task, measured in pairs.items():
            measured.append(pair := measure(command, guessing, task, number))
            say(f"{task}: {pair.plain:.1f} tokens/s, and {pair.guessing:.1f} with guesses")
    print(f"{processor_name()}; {options.model} in {options.low_bit}; {options.drafter}\n")
    print("| Task | Plain | With guesses | Ratio | Rounds | Right guesses | Same tokens |")
    print("| --- " * 7 + "|")
    for task, measured in pairs.items():
        print(row(task, measured))


if __name__ == "__main__":
    try:
        main()
    except (CannotRunError, OSError) as failure:
        sys.exit(f"speculation.py: {failure}")
