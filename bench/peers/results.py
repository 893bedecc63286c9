"""What was measured, as it is saved, and the medians and ratios that follow from it."""

import json
from dataclasses import asdict, dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from statistics import median

OURS = "Nybble"
BASELINE = "llama.cpp"


@dataclass(frozen=True)
class Sample:
    round: str  # unique across runs, so that merged files never pair different rounds
    case: str
    shape: str
    prompt_tokens: int
    contender: str
    figures: dict[str, float]
    setup: str = ""  # the weights and settings, where a contender has several


def score_key(shape: str, contender: str, setup: str) -> str:
    return f"{shape}; {contender}; {setup}"


@dataclass(frozen=True)
class Row:
    """The samples of one case, shape and prompt length."""

    shape: str
    prompt_tokens: int
    samples: list[Sample]

    def contenders(self) -> list[str]:
        names = {sample.contender for sample in self.samples}
        return sorted(names, key=lambda name: (name != OURS, name != BASELINE, name))

    def setups(self, contender: str) -> dict[str, "Row"]:
        """The contender's samples, in a row for each of its setups."""
        rows: dict[str, Row] = {}
        for sample in self.samples:
            if sample.contender == contender:
                rows.setdefault(sample.setup, replace(self, samples=[])).samples.append(sample)
        return rows

    def at_best(self, figure: str) -> "Row":
        """Keeps, for each contender, only the setup with the highest median of that figure."""
        samples = []
        for name in self.contenders():
            rates = [(row.median(name, figure) or 0, row) for row in self.setups(name).values()]
            samples += max(rates, key=itemgetter(0))[1].samples
        return replace(self, samples=samples)

    def by_round(self, contender: str, figure: str) -> dict[str, float]:
        return {
            sample.round: sample.figures[figure]
            for sample in self.samples
            if sample.contender == contender and sample.figures.get(figure) is not None
        }

    def median(self, contender: str, figure: str) -> float | None:
        values = self.by_round(contender, figure).values()
        return median(values) if values else None

    def ratio(self, figure: str, peer: str, peer_figure: str | None = None) -> float | None:
        """Ours over the peer's: the median over the rounds in which both ran."""
        ours = self.by_round(OURS, figure)
        theirs = self.by_round(peer, peer_figure or figure)
        ratios = [ours[name] / theirs[name] for name in ours if name in theirs]
        return median(ratios) if ratios else None

    def fastest_peer(self, figure: str) -> str | None:
        """The one against which our ratio is lowest."""
        ratios = {name: self.ratio(figure, name) for name in self.contenders() if name != OURS}
        known = {name: ratio for name, ratio in ratios.items() if ratio is not None}
        return min(known, key=known.__getitem__, default=None)


@dataclass
class Results:
    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)  # what, and why
    samples: list[Sample] = field(default_factory=list)
    tries: list[Sample] = field(default_factory=list)  # they chose the setups, and are in no median
    divergences: dict[str, float | None] = field(default_factory=dict)  # by score_key()

    def rows(self, case: str) -> list[Row]:
        rows: dict[tuple[str, int], Row] = {}
        for sample in self.samples:
            if sample.case == case:
                key = (sample.shape, sample.prompt_tokens)
                rows.setdefault(key, Row(*key, [])).samples.append(sample)
        return list(rows.values())

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(path)

    def merge(self, path: Path) -> None:
        try:
            saved = json.loads(path.read_text())
            lists = {key: [Sample(**item) for item in saved[key]] for key in ("samples", "tries")}
            other = Results(**(saved | lists))
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise SystemExit(f"{path} is not a file of benchmark results: {error}") from error
        if self.machine not in ("", other.machine):
            raise SystemExit(f"{path} is from {other.machine}, not from {self.machine}")
        self.machine = other.machine
        self.samples += [sample for sample in other.samples if sample not in self.samples]
        self.tries += [sample for sample in other.tries if sample not in self.tries]
        self.divergences |= other.divergences
        self.versions |= other.versions
        reasons = self.not_run | other.not_run
        self.not_run = {what: why for what, why in reasons.items() if what not in self.versions}
