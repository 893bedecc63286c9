import json
from pathlib import Path
from typing import Any

from bench.common.cache import model_path, remove
from bench.common.environments import tests_python
from bench.common.models import bf16_folder, page_in, reference
from bench.common.processes import Finished, call, run
from bench.common.shapes import Shape
from bench.peers.contenders.base import STARTUP_CONTEXT, Contender, Figures, Job, Setup
from bench.workers.protocol import random_prompt

BATCH_SEQUENCES = 8


class Nybble(Contender):
    name = "Nybble"
    cases = ("speed", "int8", "batch", "startup")

    def __init__(self, program: Path, kv_cache: str | None = None) -> None:
        self.program = program
        self.kv_cache = kv_cache
        self.settings = ["--kv-cache", kv_cache] if kv_cache else []
        self._saved: set[Path] = set()

    def describe(self) -> str:
        return " ".join([run(self.program, "--version").output.strip(), *self.settings])

    def setups(self, job: Job) -> list[Setup]:
        """Nothing is tuned: a user who names no type gets `auto`."""
        return [Setup("sym_int8" if job.bits == 8 else "auto")]

    def prepare(self, job: Job, setup: Setup) -> Path:
        return bf16_folder(job.shape)

    def devices(self, shape: Shape) -> Any:
        """The instruction set and the number of threads that Nybble picks here."""
        return self._json("info", bf16_folder(shape))["devices"]

    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        if job.case == "startup":
            return self._startup(job, setup, threads)
        if job.case == "batch":
            one = self._bench(job, setup, threads, "--no-limits")
            many = self._bench(job, setup, threads, "--no-limits", "--sequences", BATCH_SEQUENCES)
            return {"decode": rates(one)["decode"], "batch_decode": rates(many)["decode"]}
        record = self._bench(job, setup, threads)
        return {
            **rates(record),
            **(record["limits"] or {}),
            "peak_memory": record["peak_memory_bytes"],
            "weight_bytes": record["memory_plan"]["weight_bytes"],
        }

    def score(self, job: Job, setup: Setup, threads: int) -> Figures:
        files = {"path": self.prepare(job, setup), "reference": reference(job.shape)}
        options = {
            "low_bit": setup.weights,
            "kv_cache": self.kv_cache or "auto",
            "threads": threads,
        }
        package = self.program.parents[1] / "python"
        return dict(
            call("ours", "score", tests_python(), package=package, **files, options=options)
        )

    def _json(self, *arguments: object) -> Any:
        return json.loads(run(self.program, *arguments, *self.settings, "--json").output)

    def _bench(self, job: Job, setup: Setup, threads: int, *more: object) -> Any:
        lengths = ("--prompt-tokens", job.prompt_tokens, "--output-tokens", job.output_tokens)
        options = ("--low-bit", setup.weights, "--threads", threads, "--trials", 1)
        return self._json("bench", self.prepare(job, setup), *lengths, *options, *more)[0]

    def _saved_model(self, shape: Shape) -> Path:
        """Saved anew in each run of the benchmark, so that it is this build's."""
        folder = model_path(shape, "nybble-saved")
        if folder not in self._saved:
            remove(folder)
            run(self.program, "convert", bf16_folder(shape), folder, "--skip-divergence")
            self._saved.add(folder)
        return folder

    def _startup(self, job: Job, setup: Setup, threads: int) -> Figures:
        """Whole processes are timed, from their start to their exit."""
        options = ("--threads", threads, "--context", STARTUP_CONTEXT)
        ids = ",".join(map(str, random_prompt(job.prompt_tokens, job.shape.vocabulary)))

        def first_token(model: Path) -> Finished:
            words = ("--prompt-ids", ids, "-n", 1, *options, *self.settings)
            return run(self.program, "run", page_in(model), *words)

        plan = self._json("info", self.prepare(job, setup), *options)["memory"]
        from_bf16 = first_token(self.prepare(job, setup))
        return {
            "bf16_seconds": from_bf16.seconds,
            "saved_seconds": first_token(self._saved_model(job.shape)).seconds,
            "peak_memory": from_bf16.peak_memory,
            "weight_bytes": plan["weight_bytes"],
            "cache_bytes": plan["cache_bytes"],
        }


def rates(record: Any) -> Figures:
    metrics = record["trials"][0]["metrics"]
    return {"prefill": metrics["prefill_tokens_per_s"], "decode": metrics["decode_tokens_per_s"]}
