"""llama.cpp through its C API, with the defaults of its own programs but for `settings`."""

import ctypes
import platform
import time
from pathlib import Path
from typing import Any

import llama_cpp as api
import numpy as np

from bench.workers.importance_file import read_importance
from bench.workers.protocol import (
    WINDOW,
    Meter,
    distinct_prompts,
    random_prompt,
    serve,
    shared_rates,
)
from bench.workers.scoring import SCORED, Logits, divergence


class Session:
    def __init__(
        self,
        path: str,
        context: int,
        threads: int,
        sequences: int = 1,
        *,
        flash_attention: bool = True,
        cache: str = "f16",
    ) -> None:
        api.llama_backend_init()
        model_settings = api.llama_model_default_params()
        model_settings.n_gpu_layers = 0
        self.model = api.llama_model_load_from_file(path.encode(), model_settings)
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        settings = api.llama_context_default_params()
        settings.n_ctx = context * sequences
        settings.n_seq_max = sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = (
            api.LLAMA_FLASH_ATTN_TYPE_ENABLED
            if flash_attention
            else api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        settings.type_k = settings.type_v = getattr(api, f"GGML_TYPE_{cache.upper()}")
        self.context = api.llama_init_from_model(self.model, settings)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot make a context of {context} tokens")
        self.sampler = api.llama_sampler_init_greedy()

    def _read(self, tokens: list[int]) -> None:
        most = api.llama_n_batch(self.context)
        for first in range(0, len(tokens), most):
            piece = tokens[first : first + most]
            array = (api.llama_token * len(piece))(*piece)
            if status := api.llama_decode(self.context, api.llama_batch_get_one(array, len(piece))):
                raise RuntimeError(f"llama_decode gave status {status}")

    def generate(self, prompt: list[int], count: int) -> list[float]:
        api.llama_memory_clear(api.llama_get_memory(self.context), False)
        start = time.perf_counter()
        times = []
        tokens = prompt
        for _ in range(count):
            self._read(tokens)
            tokens = [api.llama_sampler_sample(self.sampler, self.context, -1)]
            times.append(time.perf_counter() - start)
        return times

    def scored_logits(self, window: list[int]) -> Logits:
        api.llama_memory_clear(api.llama_get_memory(self.context), False)
        tokens = (api.llama_token * len(window))(*window)
        batch = api.llama_batch_get_one(tokens, len(window))
        batch.logits = (ctypes.c_int8 * len(window))(*[1] * len(window))
        if status := api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave status {status}")
        size = (len(window), api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model)))
        return np.ctypeslib.as_array(api.llama_get_logits(self.context), size)[SCORED]

    def generate_together(self, prompts: list[list[int]], count: int) -> list[list[float]]:
        """Each token's time on the clock. The prompts share batches, then a step takes them all."""
        api.llama_memory_clear(api.llama_get_memory(self.context), False)
        most = api.llama_n_batch(self.context)
        batch = api.llama_batch_init(most, 0, 1)
        times: list[list[float]] = [[] for _ in prompts]
        rows = [(i, *place) for i, prompt in enumerate(prompts) for place in enumerate(prompt)]
        while rows:
            step, rows = rows[:most], rows[most:]
            batch.n_tokens = len(step)
            for row, (sequence, position, token) in enumerate(step):
                batch.token[row], batch.pos[row] = token, position
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = position + 1 >= len(prompts[sequence])
            if status := api.llama_decode(self.context, batch):
                raise RuntimeError(f"llama_decode gave status {status}")
            for row, (sequence, position, _) in enumerate(step):
                if batch.logits[row]:
                    token = api.llama_sampler_sample(self.sampler, self.context, row)
                    times[sequence].append(time.perf_counter())
                    if len(times[sequence]) < count:
                        rows.append((sequence, position + 1, token))
        api.llama_batch_free(batch)
        return times


def describe() -> dict[str, str]:
    features = api.llama_print_system_info().decode()
    wanted = "AVX2" if platform.machine() in ("x86_64", "AMD64") else "NEON"
    if f"{wanted} = 1" not in features:
        raise RuntimeError(f"this build has no {wanted}, so it is no baseline: {features}")
    return {"version": f"llama-cpp-python {api.__version__}; {features.strip(' |')}"}


def quantize(
    source: str,
    target: str,
    mix: str,
    threads: int = 0,
    pure: bool = False,
    importance: str | None = None,
) -> dict[str, float]:
    """`pure` gives every matrix the same type, the embedding and the head too."""
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{mix}")
    settings.pure = pure
    settings.nthread = threads
    if importance:
        squares = read_importance(Path(importance))
        entries = [
            (name.encode(), values.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), len(values))
            for name, values in squares.items()
        ]
        settings.imatrix = (api.llama_model_imatrix_data * (len(entries) + 1))(*entries)
    start = time.perf_counter()
    if api.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")
    return {"seconds": time.perf_counter() - start}


def first_token(
    path: str, prompt_tokens: int, context: int, vocabulary: int, threads: int
) -> dict[str, float]:
    prompt = random_prompt(prompt_tokens, vocabulary)
    start = time.perf_counter()
    Session(path, context, threads).generate(prompt, 1)
    return {"seconds": time.perf_counter() - start}


def speed(
    path: str,
    prompt_tokens: int,
    output_tokens: int,
    vocabulary: int,
    threads: int,
    **settings: Any,
) -> dict[str, float]:
    meter = Meter()
    session = Session(path, prompt_tokens + output_tokens, threads, **settings)
    figures = meter.measure(session.generate, prompt_tokens, output_tokens, vocabulary)
    return {**figures, "weight_bytes": Path(path).stat().st_size}


def score(path: str, reference: str, threads: int, **settings: Any) -> dict[str, float]:
    return divergence(reference, Session(path, WINDOW, threads, **settings).scored_logits)


def parallel(
    path: str, sequences: int, prompt_tokens: int, output_tokens: int, vocabulary: int, threads: int
) -> dict[str, float]:
    session = Session(path, prompt_tokens + output_tokens, threads, sequences)
    prompts = distinct_prompts(sequences, prompt_tokens, vocabulary)
    session.generate_together([prompt[:2] for prompt in prompts], 2)  # a warm-up
    start = time.perf_counter()
    return shared_rates(start, session.generate_together(prompts, output_tokens))


if __name__ == "__main__":
    serve(describe, quantize, first_token, speed, score, parallel)
