"""Finds each peer's fastest setup for each phase, by trying them."""

from collections.abc import Callable
from dataclasses import replace

from bench.peers.contenders.base import Contender, Figures, Job, Setup

PHASES = ("prefill", "decode")
SHORT_PROMPT = 512
# Another program on the host only ever slows a try, so a setup counts with its better one.
TRIES = 2


class Tuner:
    """`measure` gives no figures for a setup that cannot run."""

    def __init__(self, measure: Callable[[Contender, Job, Setup], Figures]) -> None:
        self._measure = measure
        self._tries: dict[tuple[Contender, Job, Setup], list[Figures]] = {}

    def _fastest(self, peer: Contender, job: Job, setups: list[Setup], tries: int) -> list[Setup]:
        """One for each of PHASES."""
        seen = {setup: self._tries.setdefault((peer, job, setup), []) for setup in setups}
        for done in range(tries if len(setups) > 1 else 0):
            for setup, figures in seen.items():
                if len(figures) == done:
                    figures.append(self._measure(peer, job, setup))
        rates = {
            phase: {s: max((f.get(phase, 0) for f in seen[s]), default=0) for s in setups}
            for phase in PHASES
        }
        return [max(setups, key=rates[phase].__getitem__) for phase in PHASES]

    def fastest(self, peer: Contender, job: Job, setups: list[Setup]) -> list[Setup]:
        """The weights are chosen on a short prompt, and the attention on the job's own."""
        short = replace(job, prompt_tokens=min(job.prompt_tokens, SHORT_PROMPT))
        by_weights = self._fastest(peer, short, setups, TRIES)
        # A long prompt is slow to try, and evens out the host's changes by itself.
        ways = {by_weights[0].changed(way): way for way in ({}, *peer.attention_settings)}
        by_attention = self._fastest(peer, job, list(ways), TRIES if job == short else 1)
        return [
            setup.changed(ways[best]) for setup, best in zip(by_weights, by_attention, strict=True)
        ]
