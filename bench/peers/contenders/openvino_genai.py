from pathlib import Path

from bench.common.cache import made, model_path
from bench.common.environments import Environment
from bench.common.models import bf16_folder, reference
from bench.common.processes import call, run
from bench.peers.contenders.base import Contender, Figures, Job, Setup

EXPORTER = Environment(
    name="openvino-export",
    conda_torch=("pytorch-cpu=2.13", "torchvision=*=cpu*"),
    pip_torch=("torch==2.13.*", "torchvision"),
    packages=("optimum-intel==2.2.0", "nncf==3.4.0", "openvino==2026.4.1"),
)
# --all-layers takes in the embedding and the head, which would otherwise keep 8 bits.
INT4 = ("--weight-format", "int4", "--sym", "--ratio", "1", "--all-layers")
GROUP_SIZES = {"int4-g128": 128, "int4-rows": -1}
# Where a processor has bf16, OpenVINO multiplies in that. In f32 it rounds activations to 8 bits.
INTEGER_PRODUCTS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}


class OpenVinoGenAi(Contender):
    name = "OpenVINO GenAI"
    attention_settings = ({"ATTENTION_BACKEND": "SDPA"},)

    def describe(self) -> str:
        return f"{call('genai', 'describe')['version']}; exported with {' '.join(INT4)}"

    def setups(self, job: Job) -> list[Setup]:
        return [Setup(name, more) for name in GROUP_SIZES for more in ({}, INTEGER_PRODUCTS)]

    def prepare(self, job: Job, setup: Setup) -> Path:
        def export(folder: Path) -> None:
            program = (EXPORTER.python().with_name("optimum-cli"), "export", "openvino")
            source = ("--model", bf16_folder(job.shape), "--task", "text-generation-with-past")
            run(*program, *source, *INT4, "--group-size", GROUP_SIZES[setup.weights], folder)

        return made(model_path(job.shape, f"openvino-{setup.weights}"), export)

    def measure(self, job: Job, setup: Setup, threads: int) -> Figures:
        arguments = job.worker_arguments(threads) | setup.settings
        return dict(call("genai", "speed", path=self.prepare(job, setup), **arguments))

    def score(self, job: Job, setup: Setup, threads: int) -> Figures:
        files = {"path": self.prepare(job, setup), "reference": reference(job.shape)}
        return dict(call("genai", "score", **files, threads=threads, **setup.settings))
