"""Runs Nybble in turn with other engines, in interleaved rounds. See docs/benchmark.md."""

import platform
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from contenders.base import STARTUP_PROMPT_TOKENS, Contender, Job
from contenders.ik_llama import IkLlama
from contenders.ipex_llm import IpexLlm
from contenders.llama_cpp import LlamaCpp
from contenders.nybble import Nybble
from contenders.openvino_genai import OpenVinoGenAi
from options import CASES, PROMPTS, REPOSITORY, parse_options
from processes import CannotRunError
from report import report
from results import Results, Sample
from shapes import SHAPES

Plan = dict[Job, list[Contender]]


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def jobs(options: Namespace) -> Iterator[Job]:
    for name in options.shapes:
        shape = SHAPES[name].cut(options.layers) if options.layers else SHAPES[name]
        prompts = options.prompts or (PROMPTS[:1] if shape.large else PROMPTS)
        lengths = {
            "speed": prompts,
            "int8": prompts[:1],
            "batch": [options.batch_prompt],
            "startup": [STARTUP_PROMPT_TOKENS],
        }
        for case in options.cases or (CASES[:1] if shape.large else CASES):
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
        for contender in contenders:
            what = f"{contender.name} on {job.shape.name} in {job.bits} bits"
            if job.case in contender.cases and what not in results.not_run:
                try:
                    contender.prepare(job)
                    ready.append(contender)
                except CannotRunError as error:
                    give_up(results, what, error)
    return plan


def measure_round(plan: Plan, threads: int, name: str, results: Results) -> None:
    for job, contenders in plan.items():
        for contender in list(contenders):
            what = f"{contender.name} on {job.shape.name}, {job.case} at {job.prompt_tokens} tokens"
            try:
                figures = contender.measure(job, threads)
            except CannotRunError as error:
                give_up(results, what, error)
                contenders.remove(contender)
                continue
            say(f"{what}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures.items()))
            if "weight_bytes" in figures:
                figures["bytes_per_weight"] = figures["weight_bytes"] / job.shape.matrix_weights()
            results.samples.append(
                Sample(name, job.case, job.shape.name, job.prompt_tokens, contender.name, figures)
            )
        # Nobody always goes first.
        contenders[:] = contenders[1:] + contenders[:1]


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
    for number in range(1, options.rounds + 1):
        say(f"round {number} of {options.rounds}")
        measure_round(plan, threads, f"{started}-{number}", results)
        results.save(output)
    results.save(output)
    say(f"saved {output}")

    print(report(results))
    if results.rows("speed"):
        from chart import draw  # not sooner: see Finished.peak_memory

        chart = options.chart or output.with_suffix(".svg")
        draw(results, chart)
        say(f"drew {chart}")
    return int(any(what.startswith(nybble.name) for what in results.not_run))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CannotRunError, OSError) as failure:
        sys.exit(f"compare.py: {failure}")
    except KeyboardInterrupt:
        sys.exit("compare.py: interrupted; the finished rounds are saved")
