"""Resident memory and prefill over many turns of `nybble chat` in a small context.

make && scripts/python.sh bench -m bench.features.long_chat
"""

import argparse
import itertools
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

SUBJECTS = ["rivers", "bread", "the moon", "chess", "bees", "trains", "glass", "winter", "maps"]
QUESTIONS = ["Tell me about {}.", "Give one fact about {}.", "Write a line of verse on {}."]


@dataclass(frozen=True)
class Turn:
    notes: str  # what the program said on standard error
    resident_bytes: int
    peak_bytes: int


def chat_turns(command: Sequence[str], messages: Iterable[str]) -> Iterator[Turn]:
    """Sends each message to one `nybble chat`, and waits for its reply."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, text=True
    ) as chat:
        if chat.stdin is None or chat.stderr is None:
            raise RuntimeError("the chat has no pipes")
        for message in messages:
            print(message, file=chat.stdin, flush=True)
            notes = ""
            while "prompt tokens" not in notes:
                if not (line := chat.stderr.readline()):
                    raise RuntimeError(notes)
                notes += line
            status = Path(f"/proc/{chat.pid}/status").read_text()
            peak, now = (int(kb) * 1024 for kb in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))
            yield Turn(notes, now, peak)


def new_tokens(turn: Turn) -> int:
    found = re.findall(r"\((\d+) prompt tokens(?:, (\d+) cached)?", turn.notes)[0]
    return int(found[0]) - int(found[1] or 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nybble", default="build/release/bin/nybble")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--turns", type=int, default=200)
    options, passed_on = parser.parse_known_args()
    command = [options.nybble, "chat", options.model, "--context", "2048", "-n", "48"]
    command += ["--system", "Be brief.", "--seed", "1", "--temperature", "0.7", *passed_on]
    questions = itertools.cycle(itertools.product(QUESTIONS, SUBJECTS))
    messages = (
        form.format(subject) for form, subject in itertools.islice(questions, options.turns)
    )
    turns = list(chat_turns(command, messages))

    drops = [index for index, turn in enumerate(turns) if "dropped the oldest" in turn.notes]
    if not drops:
        raise SystemExit("the context never filled; ask for more turns")
    resident = [turn.resident_bytes / 1e6 for turn in turns[drops[0] :]]
    usual = [new_tokens(turn) for index, turn in enumerate(turns) if index and index not in drops]
    after_drops = [new_tokens(turns[index]) for index in drops]
    print(f"{len(turns)} turns; the context first filled at turn {drops[0] + 1}")
    print(
        f"resident from then on: {min(resident):.1f} to {max(resident):.1f} MB, "
        f"a spread of {max(resident) / min(resident) - 1:.2%}"
    )
    print(f"{len(usual)} turns read {min(usual)} to {max(usual)} tokens")
    print(f"{len(drops)} turns dropped old ones, and read {min(after_drops)} to {max(after_drops)}")


if __name__ == "__main__":
    main()
