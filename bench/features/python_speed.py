"""Times `generate` of nybble.transformers against the command line and transformers in f32.

make python
PYTHONPATH=build/release/python scripts/python.sh test -m bench.features.python_speed
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from typing import Any

import torch
import transformers
from nybble.transformers import AutoModelForCausalLM

Figures = tuple[float, float]  # tokens a second at decode; seconds for the whole call


class TokenClock:
    """A streamer, which gets the prompt first and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[0]


def time_generate(model: Any, prompt: list[int], count: int, **more: int) -> Figures:
    clock, ids = TokenClock(), torch.tensor([prompt])
    options = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": None, **more}
    start = time.perf_counter()
    with torch.inference_mode():
        model.generate(
            ids, attention_mask=ids * 0 + 1, max_new_tokens=count, streamer=clock, **options
        )
    seconds = time.perf_counter() - start
    if len(clock.times) != count:
        raise RuntimeError(f"generate gave {len(clock.times)} tokens instead of {count}")
    return (count - 1) / (clock.times[-1] - clock.times[0]), seconds


def time_command(model: str, prompt: list[int], count: int) -> Figures:
    command = [
        *(sys.executable, "-m", "nybble", "run", model, "--json", "--low-bit", "sym_int4"),
        *("--prompt-ids", ",".join(map(str, prompt)), "-n", str(count), "--ignore-eos"),
        *("--temperature", "0", "--repetition-penalty", "1", "--device", "cpu"),
        *("--lookahead", "0"),  # a reply to random tokens soon repeats itself
    ]
    output = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    timings = json.loads(output)["timings"]
    return timings["decode_tokens_per_second"], timings["total_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt-tokens", type=int, default=64)
    parser.add_argument("--output-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--reference-rounds", type=int, default=2, help="of transformers")
    options = parser.parse_args()

    ours = AutoModelForCausalLM.from_pretrained(options.model, load_in_low_bit="sym_int4")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    folder, count = str(ours.engine.info.folder), options.output_tokens
    draw = random.Random(0)

    def prompt() -> list[int]:  # a new one each time, so that no prefix is reused
        return draw.choices(range(3, ours.config.vocab_size), k=options.prompt_tokens)

    for model in (theirs, ours):
        time_generate(model, prompt(), 2)
    command, python = [], []
    for _ in range(options.rounds):
        ids = prompt()
        command.append(time_command(folder, ids, count))
        python.append(time_generate(ours, ids, count, lookahead=0))
    reference = [time_generate(theirs, prompt(), count) for _ in range(options.reference_rounds)]

    print("| | Decode, tokens/s (least to most) | Whole call, s |\n| --- | --- | --- |")
    rows = {"nybble run": command, "generate": python, "transformers, f32": reference}
    for name, samples in rows.items():
        rates, seconds = zip(*samples, strict=True)
        rate = f"{statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"
        print(f"| {name} | {rate} | {statistics.median(seconds):.3f} |")
    pairs = list(zip(python, command, strict=True))
    decode = statistics.median(one[0] / other[0] for one, other in pairs)
    whole = statistics.median(other[1] / one[1] for one, other in pairs)
    lead = statistics.median(r for r, _ in python) / statistics.median(r for r, _ in reference)
    print(f"\nSpeed against the command line: {decode:.3f} at decode, {whole:.3f} in all.")
    print(f"Against transformers at decode: {lead:.1f} times.")


if __name__ == "__main__":
    main()
