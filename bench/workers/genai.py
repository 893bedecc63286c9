"""OpenVINO GenAI's LLMPipeline on the CPU, with its defaults but for `properties`."""

from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai

from bench.workers.protocol import Meter, serve
from bench.workers.scoring import SCORED, Logits, divergence


def describe() -> dict[str, str]:
    return {"version": f"openvino-genai {openvino_genai.__version__}"}


def speed(
    path: str,
    prompt_tokens: int,
    output_tokens: int,
    vocabulary: int,
    threads: int,
    **properties: Any,
) -> dict[str, float]:
    meter = Meter()
    pipeline = openvino_genai.LLMPipeline(path, "CPU", INFERENCE_NUM_THREADS=threads, **properties)

    def generate(prompt: list[int], count: int) -> list[float]:
        settings = openvino_genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)
        result = pipeline.generate(openvino.Tensor(np.array([prompt], np.int64)), settings)
        metrics = result.perf_metrics
        later = [metrics.get_tpot().mean] * (len(result.tokens[0]) - 1)
        return [ms / 1000 for ms in accumulate([metrics.get_ttft().mean, *later])]

    figures = meter.measure(generate, prompt_tokens, output_tokens, vocabulary)
    return {**figures, "weight_bytes": (Path(path) / "openvino_model.bin").stat().st_size}


def score(path: str, reference: str, threads: int, **properties: Any) -> dict[str, float]:
    """The pipeline gives no logits, so this runs its model directly."""
    properties.pop("ATTENTION_BACKEND", None)  # only the pipeline has a choice
    properties["INFERENCE_NUM_THREADS"] = threads
    model = openvino.Core().compile_model(Path(path) / "openvino_model.xml", "CPU", properties)

    def scored_logits(window: list[int]) -> Logits:
        tokens = np.array([window], np.int64)
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "position_ids": np.arange(len(window))[None],
            "beam_idx": np.zeros(1, np.int32),
        }
        return np.asarray(model.create_infer_request().infer(inputs)["logits"][0, SCORED])

    return divergence(reference, scored_logits)


if __name__ == "__main__":
    serve(describe, speed, score)
