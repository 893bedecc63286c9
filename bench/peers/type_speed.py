"""The speed of each low-bit type, beside llama.cpp's on the same file."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from bench.common.arguments import add_program, at_least, names
from bench.common.cache import REPOSITORY, made, model_path
from bench.common.models import bf16_folder, bf16_gguf, page_in
from bench.common.processes import CannotRunError, call, run
from bench.common.shapes import SHAPES, Shape
from bench.peers.compare import processor_name, say
from bench.peers.contenders.base import Figures, Job
from bench.peers.contenders.llama_cpp import LlamaCpp
from bench.peers.contenders.nybble import Nybble, rates
from bench.peers.results import BASELINE, OURS, Results, Sample

# Every matrix of the file has the GGUF type.
GGUF_TYPES = {
    **{name.lower(): name for name in ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K")},
    **{name.lower(): name for name in ("IQ4_NL", "IQ4_XS", "MXFP4", "BF16")},
    **{"sym_int4": "Q4_0", "asym_int4": "Q4_1", "sym_int5": "Q5_0", "asym_int5": "Q5_1"},
    **{"sym_int8": "Q8_0", "fp16": "F16"},
}
# llama.cpp has none of these. Nybble quantizes them from bf16. GPTQ and AWQ load as zero_ types.
OWN_TYPES = (
    *("auto", "sym_int4_g128", "sym_int6", "zero_int4_g128", "zero_int8_g128", "nf3", "nf4"),
    *("fp4", "fp6", "fp8_e4m3", "fp8_e5m2"),
)
# Files as people download them: llama.cpp's quantizer makes them, with its own mix of types.
RECIPES = ("Q4_0", "Q4_K_M")


def model_for(name: str, shape: Shape) -> Path:
    if name in OWN_TYPES:
        return bf16_folder(shape)
    if name in RECIPES:
        return made(
            model_path(shape, f"mostly-{name}.gguf"),
            lambda path: call("llama", "quantize", source=bf16_gguf(shape), target=path, mix=name),
        )
    sizes, kind = asdict(shape), GGUF_TYPES[name]
    return made(
        model_path(shape, f"only-{GGUF_TYPES[name]}.gguf"),
        lambda path: call("random_weights", "write_blocks", path=path, shape=sizes, kind=kind),
    )


def measure(contender: str, name: str, job: Job, options: argparse.Namespace) -> Figures:
    model = page_in(model_for(name, job.shape))
    if contender == BASELINE:
        return dict(call("llama", "speed", path=model, **job.worker_arguments(options.threads)))
    lengths = ("--prompt-tokens", job.prompt_tokens, "--output-tokens", job.output_tokens)
    settings = ("--low-bit", "auto" if name in RECIPES else name, "--threads", options.threads)
    more = ("--device", "cpu", "--trials", 1, "--no-limits", "--json")
    record = json.loads(run(options.nybble, "bench", model, *lengths, *settings, *more).output)[0]
    return {**rates(record), "bits_per_weight": record["bits_per_weight"]}


def table(results: Results) -> str:
    lines = [
        f"{results.machine}; tokens per second; the peer is llama.cpp",
        "",
        "| Type | Shape | Prompt | Bits | Prefill | Peer | Ratio | Decode | Peer | Ratio |",
        "| --- " * 10 + "|",
    ]
    for name in dict.fromkeys(sample.case for sample in results.samples):
        for row in results.rows(name):
            cells = [name, row.shape, str(row.prompt_tokens)]
            cells.append(f"{row.median(OURS, 'bits_per_weight'):.2f}")
            for figure in ("prefill", "decode"):
                peer, ratio = row.median(BASELINE, figure), row.ratio(figure, BASELINE)
                cells.append(f"{row.median(OURS, figure):.1f}")
                cells += [f"{peer:.1f}", f"{ratio:.2f}x"] if ratio else ["", ""]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, types = parser.add_argument, (*GGUF_TYPES, *OWN_TYPES)
    known = (*types, *RECIPES)
    add("--types", type=names(known), default=types, help=", ".join(known))
    add("--shape", choices=SHAPES, default="llama-3.2-1b-quarter")
    add("--prompt-tokens", type=at_least(16), default=128, help="default 128")
    add("--output-tokens", type=at_least(2), default=32, help="default 32")
    add("--rounds", type=at_least(0), default=3, help="default 3; 0 only makes the models")
    add("--threads", type=at_least(1), help="for both engines; default: what Nybble picks")
    add_program(parser)
    output = REPOSITORY / "build/bench/types.json"
    add("--output", type=Path, default=output, metavar="FILE", help="default: %(default)s")
    add("--append", action="store_true", help="adds rounds to those in the output")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    job = Job("speed", SHAPES[options.shape], options.prompt_tokens, options.output_tokens)
    models = [model_for(name, job.shape) for name in options.types]
    if not options.rounds or not models:
        return
    devices = json.loads(run(options.nybble, "info", models[0], "--json").output)["devices"]
    options.threads = options.threads or devices["threads"]
    results = Results(
        f"{processor_name()}, {devices['instruction_set']}, {options.threads} threads"
    )
    results.versions = {OURS: Nybble(options.nybble).describe(), BASELINE: LlamaCpp().describe()}
    if options.append and options.output.exists():
        results.merge(options.output)
    started = time.strftime("%Y%m%d-%H%M%S")
    for number in range(options.rounds):
        for name in options.types:
            contenders = [OURS] if name in OWN_TYPES else [OURS, BASELINE]
            earlier = sum(s.case == name and s.contender == OURS for s in results.samples)
            for contender in contenders[:: -1 if earlier % 2 else 1]:  # nobody always goes first
                figures = measure(contender, name, job, options)
                say(f"{contender}, {name}: {figures['prefill']:.1f}, {figures['decode']:.1f}")
                place = (name, job.shape.name, job.prompt_tokens, contender)
                results.samples.append(Sample(f"{started}-{number}", *place, figures))
            results.save(options.output)
    print(table(results))


if __name__ == "__main__":
    try:
        main()
    except (CannotRunError, OSError) as failure:
        sys.exit(f"type_speed.py: {failure}")
