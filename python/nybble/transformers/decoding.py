"""Greedy search and sampling in the engine, in place of the loop of transformers.

transformers has by then turned every argument into logits processors and stopping criteria. The
engine takes a call only if it can do what each of those processors does.
"""

import itertools
import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import generation

from nybble.errors import InvalidArgumentError, OutOfMemoryError
from nybble.optimize.settings import warn
from nybble.options import GenerateOptions
from nybble.transformers.batch import Batch, Row
from nybble.transformers.engine import Engine

# False makes each call compute its whole prompt, as a timing needs.
REUSE_PREFIX = ContextVar("reuse_prefix", default=True)

_LOWEST_BIAS = -100.0

# In the order in which the engine applies them.
_PROCESSORS = (
    generation.RepetitionPenaltyLogitsProcessor,
    generation.MinLengthLogitsProcessor,
    generation.MinNewTokensLengthLogitsProcessor,
    generation.TemperatureLogitsWarper,
    generation.TopKLogitsWarper,
    generation.TopPLogitsWarper,
    generation.MinPLogitsWarper,
)


@dataclass
class Plan:
    options: GenerateOptions
    max_tokens: int = 0
    min_tokens: int = 0  # before which no stop token may come
    stop_tokens: list[int] = field(default_factory=list)
    criteria: list[Any] = field(default_factory=list)  # left for Python to ask after each step


def plan(
    ids: torch.Tensor,
    rows: Sequence[Row],
    processors: Sequence[Any],
    criteria: Sequence[Any],
    config: Any,
) -> Plan | None:
    """None if the engine's sampler cannot stand in for these processors."""
    if config.return_dict_in_generate and (config.output_scores or config.output_logits):
        return None
    options: GenerateOptions = {
        "temperature": 1.0 if config.do_sample else 0.0,
        "top_k": 0,
        "top_p": 1.0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "repetition_window": 0,
        "raw_prompt": True,
        "ignore_eos": True,
        "reuse_prefix": REUSE_PREFIX.get(),
    }
    length = ids.shape[1]
    result = Plan(options)
    for criterion in criteria:
        if type(criterion) is generation.MaxLengthCriteria and not result.max_tokens:
            result.max_tokens = max(criterion.max_length - length, 1)
        elif type(criterion) is generation.EosTokenCriteria:
            result.stop_tokens += criterion.eos_token_id.reshape(-1).tolist()
        else:
            result.criteria.append(criterion)

    remaining = iter(_PROCESSORS)
    for processor in processors:
        if type(processor) not in remaining:  # consumes `remaining`, so the order is checked too
            return None
        if isinstance(processor, generation.RepetitionPenaltyLogitsProcessor):
            if not _penalizes_the_same(processor, ids, rows):
                return None
            options["repetition_penalty"] = processor.penalty
        elif hasattr(processor, "eos_token_id"):
            banned = set(processor.eos_token_id.reshape(-1).tolist())
            if config.do_sample or banned != set(result.stop_tokens):
                return None
            least = getattr(processor, "min_length", None)
            if least is None:
                least = processor.prompt_length_to_skip + processor.min_new_tokens
            result.min_tokens = max(result.min_tokens, least - length)
        elif (
            config.do_sample
            and getattr(processor, "filter_value", -math.inf) == -math.inf
            and getattr(processor, "min_tokens_to_keep", 1) == 1
        ):
            for name in ("temperature", "top_k", "top_p", "min_p"):
                if hasattr(processor, name):
                    options[name] = getattr(processor, name)
        else:
            return None
    return result if result.max_tokens else None


def _penalizes_the_same(processor: Any, ids: torch.Tensor, rows: Sequence[Row]) -> bool:
    """The engine penalizes a row's tokens. transformers 4 counts padding, and none embeddings."""
    skipped = getattr(processor, "prompt_ignore_length", None)
    starts = torch.as_tensor(0 if skipped is None else skipped).expand(len(rows)).tolist()
    return all(
        set(tokens[start:]) == set(row.tokens)
        for tokens, start, row in zip(ids.tolist(), starts, rows, strict=True)
    )


def decode(
    engine: Engine, plan: Plan, ids: torch.Tensor, rows: Sequence[Row], pad: Any, streamer: Any
) -> torch.Tensor:
    """`ids` with the new tokens. The engine runs ahead of this loop, and never waits for it."""
    engine.reserve_context(max(len(row.tokens) for row in rows))
    sampled = plan.options["temperature"] != 0
    seeds = torch.randint(2**62, (len(rows),)).tolist() if sampled else [0] * len(rows)
    criteria = generation.StoppingCriteriaList(plan.criteria)
    # Without an end token transformers has no padding, and runs every row until all have stopped.
    padding = int(pad) if plan.stop_tokens else None
    running = set(range(len(rows)))
    steps: list[list[Any]] = []
    sequences = ids.numpy(force=True).astype(np.int64)  # kept up to date only for the criteria

    # Each wake-up finds the processor's caches cold and takes a core from the engine, so a step
    # touches NumPy and torch only for a streamer or a criterion.
    with ExitStack() as stack:
        sources = [
            stack.enter_context(closing(_tokens(engine, plan, row, seed)))
            for row, seed in zip(rows, seeds, strict=True)
        ]
        for source in sources:
            next(source)
        while running and None not in (step := [next(source, None) for source in sources]):
            steps.append(step)
            if streamer is not None:
                streamer.put(torch.from_numpy(np.array(step, np.int64)))
            stopped = [index for index in running if step[index] in plan.stop_tokens]
            if criteria:
                sequences = np.column_stack([sequences, steps[-1]])
                said = criteria(torch.from_numpy(sequences), None).tolist()
                stopped += [index for index in running if said[index]]
            for index in stopped:
                running.discard(index)
                if padding is not None:
                    sources[index].close()
                    sources[index] = (padding for _ in itertools.count())
    if streamer is not None:
        streamer.end()
    made = torch.tensor(steps, dtype=torch.long, device=ids.device).view(-1, len(rows))
    return torch.cat([ids, made.T], 1)


def _tokens(engine: Engine, plan: Plan, row: Row, seed: int) -> Generator[int | None, None, None]:
    """None once the request is submitted, and then the row's tokens until the context is full."""
    tokens = list(row.tokens)
    stops = [token for token in plan.stop_tokens if 0 <= token < engine.info.vocabulary]
    submitted = stopped_early = False
    while (made := len(tokens) - len(row.tokens)) < plan.max_tokens:
        try:
            engine.reserve_context(len(tokens) + 1)
        except (InvalidArgumentError, OutOfMemoryError) as error:
            if not submitted:
                raise
            warn(f"generation stops early, with the context full: {error}")
            return
        # Once a stop token has come too early, a request bars them all until they are allowed.
        barred = stopped_early and made < plan.min_tokens
        end = min(plan.min_tokens, plan.max_tokens) if barred else plan.max_tokens
        options: GenerateOptions = {
            **plan.options,
            "max_tokens": min(end - made, engine.info.context),
            "stop_tokens": stops,
            "seed": seed + made,
        }
        if barred:
            options["logit_bias"] = dict.fromkeys(stops, _LOWEST_BIAS)
        if submitted:
            options["reuse_prefix"] = True
        request = Row(tokens, row.splices, row.tiles).request(options)
        with closing(engine.core.submit(request)) as stream:
            if not submitted:
                submitted = True
                yield None
            for event in stream:
                if event.kind != "token":
                    continue
                early = len(tokens) - len(row.tokens) < plan.min_tokens
                if event.token in stops and early and not barred:
                    stopped_early = True
                    break
                tokens.append(event.token)
                yield event.token


def history(inputs: Batch, past: Batch | None, attention_mask: torch.Tensor | None) -> Batch | None:
    """All that a call of `generate` continues, or None if its inputs are not the usual ones.

    With a cache, the usual inputs repeat what it holds.
    """
    if attention_mask is not None and attention_mask.shape != inputs.ids.shape:
        return None
    if past is not None:
        if inputs.embeddings or past.length >= inputs.length:
            return None
        inputs = Batch(inputs.ids[:, past.length :], inputs.mask[:, past.length :]).after(past)
    batch = inputs.masked(attention_mask)
    return batch if batch.length and batch.mask.any(1).all() else None
