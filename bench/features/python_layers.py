"""Memory and time of T5 and Whisper, in floats and after `optimize_model`. Linux only.

make python
PYTHONPATH=build/release/python scripts/python.sh test -m bench.features.python_layers
"""

import multiprocessing
import statistics
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from nybble import optimize_model

MODELS = {
    "google/flan-t5-small": "T5ForConditionalGeneration",
    "openai/whisper-tiny": "WhisperForConditionalGeneration",
}
OUTPUT_TOKENS = 32


def resident_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmRSS:"))


def inputs(model: Any) -> torch.Tensor:
    torch.manual_seed(0)
    if model.main_input_name == "input_ids":
        return torch.randint(3, model.config.vocab_size, (1, 32))
    return torch.randn(1, model.config.num_mel_bins, 2 * model.config.max_source_positions)


def measure(name: str, low_bit: str | None) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_class = getattr(transformers, MODELS[name])
    baseline = resident_megabytes()
    model = model_class.from_pretrained(name, dtype=torch.float32)
    if low_bit is not None:
        optimize_model(model, low_bit, optimize_llm=False)
    weights = {id(p): p.numel() * p.element_size() for p in model.parameters()}
    for layer in model.modules():
        if matrix := getattr(getattr(layer, "weight", None), "matrix", None):
            weights[id(matrix)] = matrix.packed.nbytes

    seconds = []
    for _ in range(4):  # the first warms up
        start = time.perf_counter()
        model.generate(inputs(model), min_new_tokens=OUTPUT_TOKENS, max_new_tokens=OUTPUT_TOKENS)
        seconds.append(time.perf_counter() - start)
    print(
        f"| {name} | {low_bit or 'f32'} | {sum(weights.values()) / 1e6:.0f} "
        f"| {resident_megabytes() - baseline:.0f} | {statistics.median(seconds[1:]):.2f} |",
        flush=True,
    )


def main() -> None:
    print("| Model | Type | Weights, MB | Resident, MB | `generate`, s |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    for name in MODELS:
        for low_bit in (None, "sym_int4"):
            # Each in a process of its own. This one has started no threads, so it may fork.
            child = multiprocessing.get_context("fork").Process(None, measure, args=(name, low_bit))
            child.start()
            child.join()
            if child.exitcode != 0:
                raise SystemExit(f"measuring {name} failed")


if __name__ == "__main__":
    main()
