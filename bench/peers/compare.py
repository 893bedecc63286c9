"""Runs Nybble in turn with other engines, in interleaved rounds."""

import platform
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.common.cache import REPOSITORY
from bench.common.models import reference
from bench.common.processes import CannotRunError
from bench.common.shapes import SHAPES
from bench.peers.contenders.base import STARTUP_PROMPT_TOKENS, Contender, Figures, Job, Setup
from bench.peers.contenders.ik_llama import IkLlama
from bench.peers.contenders.ipex_llm import IpexLlm
from bench.peers.contenders.llama_cpp import MOST_DOWNLOADED_TYPE, LlamaCpp
from bench.peers.contenders.nybble import Nybble
from bench.peers.contenders.openvino_genai import OpenVinoGenAi
from bench.peers.options import CASES, PROMPTS, parse_options
from bench.peers.report import report
from bench.peers.results import BASELINE, Results, Sample, score_key
from bench.peers.tuning import SHORT_PROMPT, Tuner

Plan = dict[Job, list[tuple[Contender, Setup]]]
RATE_CASES = ("speed", "int8")


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def jobs(options: Namespace) -> Iterator[Job]:
    for name in options.shapes:
        shape = SHAPES[name].cut(options.layers) if options.layers else SHAPES[name]
        prompts = options.prompts or (PROMPTS if shape.hub_id else PROMPTS[:1])
        lengths = {
            "speed": prompts,
            "int8": prompts[:1],
            "batch": [options.batch_prompt],
            "startup": [STARTUP_PROMPT_TOKENS],
        }
        for case in options.cases or (CASES if shape.hub_id else CASES[:1]):
            for length in lengths[case]:
                yield Job(case, shape, length, options.output_tokens)


def give_up(results: Results, what: str, error: CannotRunError) -> None:
    say(f"{what}: {error}")
    results.not_run[what] = str(error)


def usable_peers(options: Namespace, results: Results) -> Iterator[Contender]:
    peers = {
        "llama.cpp": LlamaCpp(),
        "openvino": OpenVinoGenAi(),
        "ipex-llm": IpexLlm(),
        "ik_llama.cpp": IkLlama(options.ik_llama_bench),
    }
    cases = {job.case for job in jobs(options)}
    for peer in (peers[name] for name in options.peers if cases & set(peers[name].cases)):
        try:
            results.versions[peer.name] = peer.describe()
            yield peer
        except CannotRunError as error:
            give_up(results, peer.name, error)


def prepare(options: Namespace, contenders: list[Contender], results: Results) -> Plan:
    """Makes every model first, so that no round is disturbed."""
    plan: Plan = {job: [] for job in jobs(options)}
    for job, ready in plan.items():
        if job.shape.hub_id:
            reference(job.shape)
        for contender in contenders:
            for setup in contender.setups(job) if job.case in contender.cases else []:
                what = f"{contender.name} on {job.shape.name} in {setup.weights}"
                try:
                    if what not in results.not_run:
                        contender.prepare(job, setup)
                        ready.append((contender, setup))
                except CannotRunError as error:
                    give_up(results, what, error)
    return plan


class Run:
    """The stages of one run. Each saves what it has measured."""

    def __init__(self, plan: Plan, threads: int, results: Results, output: Path) -> None:
        self.plan, self.threads, self.results, self.output = plan, threads, results, output

    def _attempt(
        self,
        contender: Contender,
        job: Job,
        setup: Setup,
        action: Callable[[Job, Setup, int], Figures],
    ) -> Figures:
        what = f"{contender.name} ({setup}) on {job.shape.name}, {job.case} at {job.prompt_tokens}"
        if what in self.results.not_run:
            return {}
        try:
            figures = action(job, setup, self.threads)
        except CannotRunError as error:
            give_up(self.results, what, error)
            return {}
        say(f"{what}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures.items()))
        return figures

    def _measure(
        self, samples: list[Sample], name: str, contender: Contender, job: Job, setup: Setup
    ) -> Figures:
        figures = self._attempt(contender, job, setup, contender.measure)
        if figures:
            place = (job.case, job.shape.name, job.prompt_tokens, contender.name)
            samples.append(Sample(name, *place, figures, str(setup)))
            self.results.save(self.output)
        return figures

    def tune(self, name: str) -> None:
        """Leaves only each contender's fastest setups in the plan."""
        tuner = Tuner(partial(self._measure, self.results.tries, name))
        for job, entries in self.plan.items():
            if job.case not in RATE_CASES:
                continue
            chosen = []
            for contender in dict.fromkeys(contender for contender, _ in entries):
                setups = [setup for owner, setup in entries if owner is contender]
                kept = tuner.fastest(contender, job, setups)
                # The file that most people have is shown for its accuracy, fast or not.
                if (
                    contender.name == BASELINE
                    and job.shape.hub_id
                    and job.prompt_tokens <= SHORT_PROMPT
                ):
                    kept += [setup for setup in setups if setup.weights == MOST_DOWNLOADED_TYPE]
                chosen += [(contender, setup) for setup in dict.fromkeys(kept)]
            entries[:] = chosen

    def measure_round(self, name: str) -> None:
        for job, entries in self.plan.items():
            for contender, setup in entries:
                self._measure(self.results.samples, name, contender, job, setup)
            entries[:] = entries[1:] + entries[:1]  # nobody always goes first

    def score(self) -> None:
        """The divergence of the very weights and settings that were timed."""
        for job, entries in self.plan.items():
            for contender, setup in entries if job.shape.hub_id and job.case in RATE_CASES else []:
                key = score_key(job.shape.name, contender.name, str(setup))
                if key not in self.results.divergences:
                    figures = self._attempt(contender, job, setup, contender.score)
                    self.results.divergences[key] = figures.get("divergence")
                    self.results.save(self.output)


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> int:
    options = parse_options()
    started = time.strftime("%Y%m%d-%H%M%S")
    output = options.output or REPOSITORY / f"build/bench/{started}.json"
    results = Results()
    nybble = Nybble(options.nybble, options.kv_cache)
    if options.prepare:
        prepare(options, [nybble, *usable_peers(options, results)], results)
        return 0

    if options.rounds:
        results.versions[nybble.name] = nybble.describe()
        devices = nybble.devices(next(jobs(options)).shape)
        threads = options.threads or devices["threads"]
        results.machine = f"{processor_name()}, {devices['instruction_set']}, {threads} threads"
    for path in options.merge:
        results.merge(path)
    if options.rounds:
        plan = prepare(options, [nybble, *usable_peers(options, results)], results)
        run = Run(plan, threads, results, output)
        say("trying each peer's setups")
        run.tune(started)
        for number in range(1, options.rounds + 1):
            say(f"round {number} of {options.rounds}")
            run.measure_round(f"{started}-{number}")
        say("scoring; the timing is over")
        run.score()
    results.save(output)
    say(f"saved {output}")

    print(report(results))
    return int(any(what.startswith(nybble.name) for what in results.not_run))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CannotRunError, OSError) as failure:
        sys.exit(f"compare.py: {failure}")
    except KeyboardInterrupt:
        sys.exit("compare.py: interrupted; the finished rounds are saved")
