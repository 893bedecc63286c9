"""A table of every type, from quality.py's and type_speed.py's files."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from bench.peers.results import BASELINE, OURS, Results

# For each of Nybble's types, llama.cpp's nearest file.
PEERS = {
    **{"q2_k": "Q2_K", "q3_k": "Q3_K_M", "q4_k": "Q4_K_M", "q5_k": "Q5_K_M", "q6_k": "Q6_K"},
    **{"sym_int4": "Q4_0", "asym_int4": "Q4_1", "sym_int5": "Q5_0", "asym_int5": "Q5_1"},
    **{"iq4_xs": "IQ4_XS", "iq4_nl": "IQ4_NL", "sym_int8": "Q8_0"},
    **{"auto": "Q4_0", "auto+calibrate": "Q4_K_M+imatrix"},
}
# Where type_speed.py times the same kernels under another name.
TIMED_AS = {
    (OURS, "auto+imatrix"): "auto",
    (BASELINE, "auto"): "sym_int4",
    (BASELINE, "auto+calibrate"): "q4_k",
}

Figures = list[float | None]  # bits per weight, KL divergence, prefill, decode


@dataclass(frozen=True)
class Line:
    name: str
    ours: Figures
    peer: Figures


def read_lines(scores: dict[str, dict[str, float]], speeds: Results) -> list[Line]:
    def figures(scored: str | None, timed: str, contender: str) -> Figures:
        score = scores.get(scored or "", {})
        rows = speeds.rows(TIMED_AS.get((contender, timed), timed))
        rates = [rows[0].median(contender, p) if rows else None for p in ("prefill", "decode")]
        return [score.get("bits_per_weight"), score.get("kl_divergence"), *rates]

    names = sorted((n for n in scores if n[0].islower()), key=lambda n: scores[n]["tensor_bytes"])
    return [Line(n, figures(n, n, OURS), figures(PEERS.get(n), n, BASELINE)) for n in names]


def cell(column: int, value: float | None) -> str:
    if value is None:
        return ""
    if column == 1:
        return "under 0.0001" if value < 1e-4 else f"{value:#.{3 if value >= 0.1 else 2}g}"
    return f"{value:.{2 if column == 0 else 0}f}"


def table(lines: list[Line]) -> str:
    heads = ("Bits", "KL", "Prefill", "Decode")
    rows: list[tuple[str, ...]] = [("Type", *heads, BASELINE, *heads), ("---",) * 10]
    for line in lines:
        ours, peer = ([cell(*each) for each in enumerate(side)] for side in (line.ours, line.peer))
        rows.append((f"`{line.name}`", *ours, PEERS.get(line.name, ""), *peer))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path, help="from quality.py --json")
    parser.add_argument("speeds", type=Path, help="from type_speed.py --output")
    options = parser.parse_args()
    speeds = Results("")
    speeds.merge(options.speeds)
    lines = read_lines(json.loads(options.scores.read_text()), speeds)
    print(table(lines))


if __name__ == "__main__":
    main()
