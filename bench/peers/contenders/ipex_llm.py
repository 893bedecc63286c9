from pathlib import Path

from bench.common.cache import made, model_path
from bench.common.environments import Environment
from bench.common.models import bf16_folder
from bench.common.processes import call
from bench.peers.contenders.base import Contender, Figures, Job, Setup

# The versions that ipex-llm[all] names.
ENVIRONMENT = Environment(
    name="ipex-llm",
    conda_torch=("pytorch-cpu=2.1.2", "numpy=1.26.4"),
    pip_torch=("torch==2.1.2",),
    packages=(
        "ipex-llm==2.2.0",
        "transformers==4.37.0",
        "accelerate==0.23.0",
        "numpy==1.26.4",
        "protobuf",
        "py-cpuinfo",
        "sentencepiece",
        "setuptools<80",
        "tabulate",
    ),
)


class IpexLlm(Contender):
    name = "ipex-llm"

    def describe(self) -> str:
        return str(call("ipex", "describe", ENVIRONMENT.python())["version"])

    def setups(self, job: Job) -> list[Setup]:
        return [Setup("sym_int4")]

    def prepare(self, job: Job, setup: Setup) -> Path:
        def convert(folder: Path) -> None:
            source = bf16_folder(job.shape)
            call("ipex", "convert", ENVIRONMENT.python(), source=source, target=folder)

        return made(model_path(job.shape, "ipex-llm-sym_int4"), convert)

    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        arguments = job.worker_arguments(threads)
        return dict(
            call("ipex", "speed", ENVIRONMENT.python(), path=self.prepare(job, setup), **arguments)
        )
