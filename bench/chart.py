"""The 4-bit results as a chart: a row of panels for each shape, a panel for each kind of work."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import OURS, Results, Row

OUR_COLOR = "#0b7a75"
PEER_COLOR = "#aab2bb"
STYLE = {"font.size": 9, "svg.hashsalt": "nybble"}  # the salt makes the file repeatable


def _draw_panel(panel: Axes, row: Row, phase: str, names: list[str]) -> None:
    rates = [row.median(name, phase) for name in names]
    labels = [f"{rate:.{0 if rate >= 100 else 1}f}" if rate else "not run" for rate in rates]
    lengths = [rate or 0 for rate in rates]
    colors = [OUR_COLOR if name == OURS else PEER_COLOR for name in names]
    panel.bar_label(panel.barh(names, lengths, color=colors), labels, padding=3)
    work = "prefill," if phase == "prefill" else "decode after"
    panel.set_title(f"{work} {row.prompt_tokens:,} tokens", loc="left", fontsize=9)
    panel.set(xlim=(0, 1.3 * max(lengths)), ylim=(len(names) - 0.5, -0.5), xticks=[])
    panel.tick_params(length=0)
    panel.set_axis_on()
    panel.set_frame_on(False)


def draw(results: Results, path: Path) -> None:
    """The format follows the suffix of `path`."""
    rows = results.rows("speed")
    shapes = list(dict.fromkeys(row.shape for row in rows))
    prompts = sorted({row.prompt_tokens for row in rows})
    names = Row("", 0, [sample for row in rows for sample in row.samples]).contenders()
    with matplotlib.rc_context(STYLE):
        height = 0.6 + len(shapes) * (0.45 + 0.22 * len(names))
        figure = Figure(figsize=(max(7, 1.6 + 4.2 * len(prompts)), height), layout="constrained")
        panels = figure.subplots(len(shapes), 2 * len(prompts), sharey=True, squeeze=False)
        for panel in panels.flat:
            panel.set_axis_off()
        for row in rows:
            line = panels[shapes.index(row.shape)]
            line[0].set_ylabel(row.shape, fontweight="bold")
            for offset, phase in enumerate(("prefill", "decode")):
                _draw_panel(
                    line[2 * prompts.index(row.prompt_tokens) + offset],
                    row.at_best(phase),
                    phase,
                    names,
                )
        title = "Tokens per second in about 4 bits: Nybble's defaults, and each peer at its fastest"
        figure.suptitle(f"{title}\n{results.machine}", fontsize=10)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
