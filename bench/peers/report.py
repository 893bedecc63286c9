"""The results as Markdown tables."""

from bench.peers.contenders.nybble import BATCH_SEQUENCES
from bench.peers.results import BASELINE, OURS, Results, Row, score_key


def _show(value: float | None, form: str, scale: float = 1) -> str:
    return "" if value is None else form.format(value * scale)


def _table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |"
        for cells in [header, ["-" * width for width in widths], *rows]
    ]
    return ["", title, "", *lines]


def _rates(title: str, rows: list[Row], divergences: dict[str, float | None]) -> list[str]:
    header = ["Model", "Prompt", "Engine", "Setup", "Weights MB", "Divergence"]
    header += ["Prefill", "Decode", "Peak MB", "Rounds"]
    cells = [
        [
            row.shape,
            str(row.prompt_tokens),
            name,
            setup,
            _show(own.median(name, "weight_bytes"), "{:.0f}", 1e-6),
            _show(divergences.get(score_key(row.shape, name, setup)), "{:.4f}"),
            _show(own.median(name, "prefill"), "{:.1f}"),
            _show(own.median(name, "decode"), "{:.1f}"),
            _show(own.median(name, "peak_memory"), "{:.0f}", 1e-6),
            str(len(own.samples)),
        ]
        for row in rows
        for name in row.contenders()
        for setup, own in row.setups(name).items()
    ]
    return _table(f"{title}, in tokens per second", header, cells)


def _ratios(title: str, rows: list[Row]) -> list[str]:
    header = ["Model", "Work", f"Against {BASELINE}", "Against the fastest peer", "Of the limit"]
    phases = {
        "prefill": ("prefill, {} tokens", "multiply_adds_per_s", " of {:.0f} G multiply-adds/s"),
        "decode": ("decode after {}", "bytes_per_s", " of {:.1f} GB/s"),
    }
    cells = []
    for whole_row in rows:
        for phase, (work, limit, unit) in phases.items():
            row = whole_row.at_best(phase)
            fastest = row.fastest_peer(phase)
            cells.append(
                [
                    row.shape,
                    work.format(row.prompt_tokens),
                    _show(row.ratio(phase, BASELINE), "{:.2f}x"),
                    f"{row.ratio(phase, fastest):.2f}x ({fastest})" if fastest else "",
                    _show(row.median(OURS, f"{phase}_share"), "{:.0%}")
                    + _show(row.median(OURS, limit), unit, 1e-9),
                ]
            )
    return _table(f"{title}: Nybble's speed, as the median of each round's ratio", header, cells)


def _batch(rows: list[Row]) -> list[str]:
    header = ["Model", "Prompt", "1 sequence", f"{BATCH_SEQUENCES} sequences", "Ratio"]
    cells = [
        [
            row.shape,
            str(row.prompt_tokens),
            _show(row.median(OURS, "decode"), "{:.1f}"),
            _show(row.median(OURS, "batch_decode"), "{:.1f}"),
            _show(row.ratio("batch_decode", OURS, "decode"), "{:.2f}x"),
        ]
        for row in rows
    ]
    return _table("Sequences decoding together, in total tokens per second", header, cells)


def _startup(rows: list[Row]) -> list[str]:
    works = {
        "bf16_seconds": f"bf16 to first token; for {BASELINE}, quantizing alone",
        "saved_seconds": "saved model to first token",
    }
    times = [
        [
            row.shape,
            work,
            *(_show(row.median(name, figure), "{:.3f}") for name in (OURS, BASELINE)),
            _show(row.ratio(figure, BASELINE), "{:.2f}"),
        ]
        for row in rows
        for figure, work in works.items()
    ]
    sizes = {"Peak": "peak_memory", "Weights": "weight_bytes", "Cache": "cache_bytes"}
    memory = [
        [row.shape, *(_show(row.median(OURS, size), "{:.0f}", 1e-6) for size in sizes.values())]
        for row in rows
    ]
    return [
        *_table("Start-up, in seconds", ["Model", "Work", OURS, BASELINE, "Ratio"], times),
        *_table("Nybble's memory while loading bf16, in MB", ["Model", *sizes], memory),
    ]


def report(results: Results) -> str:
    lines = [results.machine]
    for case, title in {"speed": "4 bits", "int8": "8 bits"}.items():
        rows = results.rows(case)
        lines += _rates(f"{title}: what was tried", Results(samples=results.tries).rows(case), {})
        lines += _rates(title, rows, results.divergences) + _ratios(title, rows)
    lines += _batch(results.rows("batch")) + _startup(results.rows("startup"))
    lines += ["", *(f"- {name}: {version}" for name, version in results.versions.items())]
    lines += [f"- Not run: {what}: {why}" for what, why in results.not_run.items()]
    return "\n".join(lines)
