"""What the workers share. Standard library only, since it runs in every environment."""

import json
import random
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

RESULT_MARK = "result: "
WARM_UP_PROMPT_TOKENS = 16
WARM_UP_OUTPUT_TOKENS = 2

# A real model is scored on so many windows of so many tokens, from a text in this file.
WINDOWS = 8
WINDOW = 512
TEXT_FILE = "text.txt"


def serve(*functions: Callable[..., Mapping[str, object]]) -> None:
    """Calls the function named by argv[1] with the JSON keyword arguments in argv[2]."""
    function = {function.__name__: function for function in functions}[sys.argv[1]]
    print(f"\n{RESULT_MARK}{json.dumps(function(**json.loads(sys.argv[2])))}", flush=True)


def random_prompt(tokens: int, vocabulary: int) -> list[int]:
    """Prompts of different lengths share no prefix, so a warm-up leaves nothing to reuse."""
    return random.Random(tokens).choices(range(3, vocabulary), k=tokens)


def distinct_prompts(count: int, tokens: int, vocabulary: int) -> list[list[int]]:
    return [random_prompt(tokens + index, vocabulary)[:tokens] for index in range(count)]


def shared_rates(start: float, replies: list[list[float]]) -> dict[str, float]:
    """Output tokens a second, from each token's time: in all, and while every reply decodes."""
    times = [time for reply in replies for time in reply]
    begin, end = max(reply[0] for reply in replies), min(reply[-1] for reply in replies)
    if end <= begin:
        raise RuntimeError("one reply ended before another began; ask for more output tokens")
    return {
        "whole": len(times) / (max(times) - start),
        "decode": sum(begin < time <= end for time in times) / (end - begin),
    }


def _memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


class Meter:
    """Make one after the imports: the interpreter's memory does not count against a peer."""

    def __init__(self) -> None:
        self._baseline = _memory("VmRSS:")

    def measure(
        self,
        generate: Callable[[list[int], int], list[float]],
        prompt_tokens: int,
        output_tokens: int,
        vocabulary: int,
    ) -> dict[str, float]:
        """`generate(prompt, count)` gives each token's time, in seconds from its call."""
        warm_up = WARM_UP_PROMPT_TOKENS + (prompt_tokens == WARM_UP_PROMPT_TOKENS)
        generate(random_prompt(warm_up, vocabulary), WARM_UP_OUTPUT_TOKENS)
        times = generate(random_prompt(prompt_tokens, vocabulary), output_tokens)
        if len(times) != output_tokens:
            raise RuntimeError(f"it gave {len(times)} tokens instead of {output_tokens}")
        return {
            "prefill": prompt_tokens / times[0],
            "decode": (output_tokens - 1) / (times[-1] - times[0]),
            "peak_memory": _memory("VmHWM:") - self._baseline,
        }
