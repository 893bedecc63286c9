"""The server with 8 clients against llama.cpp with 8 sequences, and with one client against
`nybble run`."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from bench.common.arguments import add_program, at_least
from bench.common.cache import made, model_path
from bench.common.models import bf16_folder
from bench.common.processes import CannotRunError, call, run
from bench.common.shapes import SHAPES, Shape
from bench.peers.contenders.base import Figures, Job
from bench.peers.contenders.llama_cpp import quantized_gguf
from bench.peers.contenders.nybble import BATCH_SEQUENCES, Nybble
from bench.server.server_process import connect, serving
from bench.workers.protocol import distinct_prompts, shared_rates


def folder_with_words(shape: Shape) -> Path:
    """The shape's weights with a word for each token, so that every token is a chunk to send."""

    def link(folder: Path) -> None:
        folder.mkdir()
        for file in bf16_folder(shape).iterdir():
            (folder / file.name).symlink_to(file)
        vocabulary = {f"w{token}": token for token in range(shape.vocabulary)}
        tokenizer = {
            "decoder": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        }
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    return made(model_path(shape, "hf-with-words"), link)


def arrival_times(port: int, prompt: list[int], count: int) -> list[float]:
    """When each token of a greedy, streamed reply reached this client."""
    fields = {"temperature": 0, "ignore_eos": True, "lookahead": 0, "cache_prompt": False}
    body = json.dumps({"prompt": prompt, "max_tokens": count, "stream": True, **fields})
    with closing(connect(port)) as connection:
        connection.request("POST", "/v1/completions", body)
        times = [time.perf_counter() for line in connection.getresponse() if b'"text":"w' in line]
    if len(times) != count:
        raise CannotRunError(f"the server gave {len(times)} tokens instead of {count}")
    return times


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        shape = SHAPES[options.shape]
        shape = shape.cut(options.layers) if options.layers else shape
        self.job = Job("batch", shape, options.prompt_tokens, options.output_tokens)
        self.program = options.nybble
        self.folder = folder_with_words(shape)
        self.gguf = quantized_gguf(shape, "Q4_0")
        self.threads = options.threads or Nybble(self.program).devices(shape)["threads"]
        self.flags = ("--low-bit", "sym_int4", "--device", "cpu", "--threads", self.threads)
        self.prompts = distinct_prompts(BATCH_SEQUENCES, options.prompt_tokens, shape.vocabulary)

    def clients(self, port: int, count: int) -> Figures:
        with ThreadPoolExecutor(count) as pool:
            start = time.perf_counter()
            replies = pool.map(
                lambda prompt: arrival_times(port, prompt, self.job.output_tokens),
                self.prompts[:count],
            )
            return shared_rates(start, list(replies))

    def llama_cpp(self) -> Figures:
        arguments = self.job.worker_arguments(self.threads)
        return dict(
            call("llama", "parallel", path=self.gguf, sequences=BATCH_SEQUENCES, **arguments)
        )

    def command_line(self) -> Figures:
        count = self.job.output_tokens
        prompt = ("--prompt-ids", ",".join(map(str, self.prompts[0])))
        reply = ("-n", count, "--temperature", 0, "--ignore-eos", "--lookahead", 0, "--json")
        output = run(self.program, "run", self.folder, *prompt, *reply, *self.flags).output
        timings = json.loads(output)["timings"]
        first, total = timings["first_token_seconds"], timings["total_seconds"]
        return {"whole": count / total, "decode": (count - 1) / (total - first)}


def measure(comparison: Comparison, rounds: int) -> dict[str, list[Figures]]:
    with serving(comparison.program, comparison.folder, *comparison.flags) as port:
        arrival_times(port, comparison.prompts[0][:16], 2)  # a warm-up, as llama.cpp gets
        contenders: dict[str, Callable[[], Figures]] = {
            "server, 8 clients": lambda: comparison.clients(port, BATCH_SEQUENCES),
            "llama.cpp, 8 sequences": comparison.llama_cpp,
            "server, 1 client": lambda: comparison.clients(port, 1),
            "nybble run": comparison.command_line,
        }
        samples: dict[str, list[Figures]] = {name: [] for name in contenders}
        for number in range(rounds):
            for name in list(contenders)[:: -1 if number % 2 else 1]:  # nobody always goes first
                samples[name].append(contenders[name]())
                print(f"{name}: {samples[name][-1]}", file=sys.stderr, flush=True)
    return samples


def report(samples: dict[str, list[Figures]]) -> str:
    def row(name: str, rounds: list[Figures], digits: int) -> str:
        medians = (statistics.median(one[key] for one in rounds) for key in ("whole", "decode"))
        return f"| {name} | " + " | ".join(f"{value:.{digits}f}" for value in medians) + " |"

    lines = ["| Output tokens/s | With the prompts | Decoding |", "| --- | --- | --- |"]
    names = list(samples)
    for ours, theirs in (names[:2], names[2:]):
        pairs = zip(samples[ours], samples[theirs], strict=True)
        ratios = [{key: a[key] / b[key] for key in a} for a, b in pairs]
        lines += [row(ours, samples[ours], 1), row(theirs, samples[theirs], 1)]
        lines.append(row("ratio", ratios, 2))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shape", choices=SHAPES, default="qwen2.5-0.5b")
    add("--prompt-tokens", type=at_least(1), default=128, help="of each client; default 128")
    add("--output-tokens", type=at_least(32), default=128, help="default 128")
    add("--rounds", type=at_least(0), default=3, help="default 3; 0 only makes the models")
    add("--threads", type=at_least(1), help="for every engine; default: what Nybble picks")
    add("--layers", type=at_least(1), help="cuts the shape short, to try the set-up")
    add_program(parser)
    options = parser.parse_args()
    comparison = Comparison(options)
    if options.rounds:
        print(call("llama", "describe")["version"], file=sys.stderr)
        print(report(measure(comparison, options.rounds)))


if __name__ == "__main__":
    try:
        main()
    except (CannotRunError, OSError) as failure:
        sys.exit(f"serving.py: {failure}")
