import re
from pathlib import Path

from bench.common.cache import ROOT, made, model_path, remove
from bench.common.models import bf16_gguf, importance_matrix, reference
from bench.common.processes import CannotRunError, Finished, call, run
from bench.peers.contenders.base import Contender, Figures, Job, Setup
from bench.peers.contenders.llama_cpp import gguf_types, quantized_gguf
from bench.workers.protocol import TEXT_FILE, WINDOW, WINDOWS

OWN_TYPE = "IQ4_KS"  # llama.cpp has no such type


class IkLlama(Contender):
    name = "ik_llama.cpp"
    cases = ("speed", "int8")
    attention_settings = ({"-ctk": "q8_0", "-ctv": "q8_0"},)

    def __init__(self, program: Path | None) -> None:
        self.program = program

    def _run(self, tool: str, *arguments: object) -> Finished:
        if self.program is None:
            raise CannotRunError("give the path of its llama-bench with --ik-llama-bench")
        # Its tools leave a log in the folder that they run in.
        return run(self.program.absolute().with_name(tool), *arguments, folder=ROOT)

    def describe(self) -> str:
        version = self._run("llama-perplexity", "--version").log.splitlines()[0]
        return f"{version}; flash attention"

    def setups(self, job: Job) -> list[Setup]:
        types = [*gguf_types(job), *([OWN_TYPE] if job.bits == 4 else [])]
        return [Setup(name, settings) for name in types for settings in ({}, {"-rtr": 1})]

    def prepare(self, job: Job, setup: Setup) -> Path:
        def quantize(target: Path) -> None:
            importance = importance_matrix(job.shape)
            guide = ("--imatrix", importance) if importance else ()
            self._run("llama-quantize", *guide, bf16_gguf(job.shape), target, OWN_TYPE)

        if setup.weights == OWN_TYPE:
            return made(model_path(job.shape, f"{OWN_TYPE}.gguf"), quantize)
        return quantized_gguf(job.shape, setup.weights)

    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        # -gp times the decoding after a prompt. The log has that same prompt's time.
        test = ("-p", 0, "-n", 0, "-gp", f"{job.prompt_tokens},{job.output_tokens - 1}", "-r", 1)
        model = self.prepare(job, setup)
        settings = (word for pair in setup.settings.items() for word in pair)
        options = ("-fa", 1, "-t", threads, "-ngl", 0, "-o", "json", "-v")
        finished = self._run("llama-bench", "-m", model, *settings, *test, *options)
        prompt = re.search(r"prompt eval time = *([\d.]+) ms / *(\d+) tokens", finished.log)
        decode = re.search(r'"avg_ts": *([\d.]+)', finished.output)
        if not prompt or not decode or int(prompt[2]) != job.prompt_tokens:
            raise CannotRunError("its llama-bench did not print the times of the prompt and reply")
        return {
            "prefill": 1000 * job.prompt_tokens / float(prompt[1]),
            "decode": float(decode[1]),
            "peak_memory": finished.peak_memory,
            "weight_bytes": model.stat().st_size,
        }

    def score(self, job: Job, setup: Setup, threads: int) -> Figures:
        settings: list[object] = []
        for flag, value in setup.settings.items():
            settings += [flag] if flag == "-rtr" else [flag, value]  # here it takes no value
        original, logits = reference(job.shape), model_path(job.shape, "ik-logits")
        windows = ("-c", WINDOW, "-b", WINDOW, "--chunks", WINDOWS)
        text = ("-f", original / TEXT_FILE, "--no-escape", *windows)
        model = ("-m", self.prepare(job, setup), "-t", threads, *settings)
        try:
            self._run("llama-perplexity", *model, *text, "--kl-divergence-base", logits)
            return dict(call("ik", "score", path=logits, reference=original))
        finally:
            remove(logits)
