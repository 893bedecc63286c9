"""ipex-llm's optimized transformers model on the CPU, in sym_int4."""

import time
from importlib.metadata import version
from pathlib import Path

import torch
from ipex_llm.transformers import AutoModelForCausalLM

from bench.workers.protocol import Meter, serve


class TokenClock:
    """A streamer for generate(), which hands it the prompt first and then each token."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter() - self.start)

    def end(self) -> None:
        del self.times[0]


def describe() -> dict[str, str]:
    packages = ("ipex-llm", "torch", "transformers")
    return {"version": ", ".join(f"{name} {version(name)}" for name in packages)}


def convert(source: str, target: str) -> dict[str, float]:
    model = AutoModelForCausalLM.from_pretrained(
        source, load_in_low_bit="sym_int4", torch_dtype=torch.bfloat16
    )
    model.save_low_bit(target)
    return {}


def speed(
    path: str, prompt_tokens: int, output_tokens: int, vocabulary: int, threads: int
) -> dict[str, float]:
    torch.set_num_threads(threads)
    meter = Meter()
    # Its CPU kernels take f32 activations.
    model = AutoModelForCausalLM.load_low_bit(path).float().eval()

    def generate(prompt: list[int], count: int) -> list[float]:
        clock = TokenClock()
        with torch.inference_mode():
            model.generate(
                torch.tensor([prompt]),
                do_sample=False,
                min_new_tokens=count,
                max_new_tokens=count,
                streamer=clock,
            )
        return clock.times

    figures = meter.measure(generate, prompt_tokens, output_tokens, vocabulary)
    return {**figures, "weight_bytes": sum(file.stat().st_size for file in Path(path).iterdir())}


if __name__ == "__main__":
    serve(describe, convert, speed)
