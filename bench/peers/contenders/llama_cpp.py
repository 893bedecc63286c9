from pathlib import Path

from bench.common.cache import made, model_path, remove
from bench.common.models import bf16_gguf, importance_matrix, page_in, reference
from bench.common.processes import call
from bench.common.shapes import Shape
from bench.peers.contenders.base import STARTUP_CONTEXT, Contender, Figures, Job, Setup

MOST_DOWNLOADED_TYPE = "Q4_K_M"


def gguf_types(job: Job) -> list[str]:
    if job.case == "speed":
        return ["Q4_0", "IQ4_XS", MOST_DOWNLOADED_TYPE]
    return [f"Q{job.bits}_0"]


def quantized_gguf(shape: Shape, kind: str) -> Path:
    """Made by llama.cpp's own quantizer. Q4_0 and Q8_0 go to every matrix, the head too."""

    def quantize(target: Path) -> None:
        inputs = {"source": bf16_gguf(shape), "importance": importance_matrix(shape)}
        call("llama", "quantize", target=target, mix=kind, pure=kind.endswith("_0"), **inputs)

    return made(model_path(shape, f"{kind}.gguf"), quantize)


class LlamaCpp(Contender):
    name = "llama.cpp"
    cases = ("speed", "int8", "startup")
    attention_settings = ({"cache": "q8_0"}, {"flash_attention": False})

    def describe(self) -> str:
        return f"{call('llama', 'describe')['version']}; flash attention"

    def setups(self, job: Job) -> list[Setup]:
        return [Setup(name) for name in gguf_types(job)]

    def prepare(self, job: Job, setup: Setup) -> Path:
        if job.case == "startup":
            bf16_gguf(job.shape)
        return quantized_gguf(job.shape, setup.weights)

    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        if job.case == "startup":
            return self._startup(job, setup, threads)
        arguments = job.worker_arguments(threads) | setup.settings
        return dict(call("llama", "speed", path=self.prepare(job, setup), **arguments))

    def score(self, job: Job, setup: Setup, threads: int) -> Figures:
        files = {"path": self.prepare(job, setup), "reference": reference(job.shape)}
        return dict(call("llama", "score", **files, threads=threads, **setup.settings))

    def _startup(self, job: Job, setup: Setup, threads: int) -> Figures:
        """Timed inside the worker, so that Python's own start does not count."""
        source = page_in(bf16_gguf(job.shape))
        target = model_path(job.shape, "timed.gguf")
        try:
            step = call(
                "llama",
                "quantize",
                source=source,
                target=target,
                mix=setup.weights,
                pure=True,
                threads=threads,
            )
        finally:
            remove(target)
        first = call(
            "llama",
            "first_token",
            path=page_in(self.prepare(job, setup)),
            prompt_tokens=job.prompt_tokens,
            context=STARTUP_CONTEXT,
            vocabulary=job.shape.vocabulary,
            threads=threads,
        )
        return {"bf16_seconds": step["seconds"], "saved_seconds": first["seconds"]}
