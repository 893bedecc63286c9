"""Compares nybble.exe under Wine with the Linux program, in turns, on one model."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from bench.common.cache import REPOSITORY
from bench.peers.contenders.nybble import rates

TARGET = 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--linux", type=Path, default=REPOSITORY / "build/release/bin/nybble")
    parser.add_argument("--windows", type=Path, default=REPOSITORY / "build/windows/bin/nybble.exe")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    programs = {"Linux": [options.linux], "Wine": [REPOSITORY / "scripts/wine.sh", options.windows]}
    lengths = ["--prompt-tokens", "512", "--output-tokens", "128"]
    # Wine has a cache of its own, and would download the model again.
    info = subprocess.check_output([options.linux, "info", options.model, "--json"])
    folder = json.loads(info)["folder"]
    arguments = ["bench", folder, *lengths, "--trials", "1", "--no-limits", "--json"]

    runs: dict[str, list[dict[str, float]]] = {system: [] for system in programs}
    for _ in range(options.rounds):
        for system, program in programs.items():
            done = subprocess.run([*program, *arguments], capture_output=True, text=True)
            if done.returncode != 0:
                sys.exit(f"{program[-1]} failed:\n{done.stderr}")
            runs[system].append(rates(json.loads(done.stdout)[0]))

    print(f"tokens/s, median (range) of {options.rounds}")
    shares = []
    for phase in ("prefill", "decode"):
        speeds = {system: [run[phase] for run in runs[system]] for system in programs}
        shares.append(statistics.median(speeds["Wine"]) / statistics.median(speeds["Linux"]))
        cells = [
            f"{system} {statistics.median(each):.0f} ({min(each):.0f} to {max(each):.0f})"
            for system, each in speeds.items()
        ]
        print(f"{phase}: {', '.join(cells)}: {shares[-1]:.0%}")
    return 0 if min(shares) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
