"""At LLaVA 1.5 7B's shape: the time to a first token, and memory over ten turns with one image.

make && scripts/python.sh test -m bench.features.vision_speed
"""

import argparse
import json
import statistics
import string
import subprocess
import sys
import time
from pathlib import Path

from bench.common.cache import ROOT, made
from bench.common.processes import run
from bench.features.long_chat import chat_turns

THIS_SCRIPT = (sys.executable, "-m", "bench.features.vision_speed")
PROMPT = list(range(3, 19))
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }} {% endfor %}assistant:"


def write_model(folder: Path, layers: int) -> None:
    """Random f16 weights, as published. A token is one letter, so a reply reads back the same."""
    import tokenizers
    import torch
    import transformers
    from PIL import Image
    from safetensors.torch import save_file

    text = {"model_type": "llama", "num_hidden_layers": layers, "vocab_size": 32064}
    config = transformers.LlavaConfig(text_config={**text, "max_position_embeddings": 4096})
    with torch.device("meta"):
        shapes = transformers.LlavaForConditionalGeneration(config).state_dict()
    # Drawing a billion values takes longer than the benchmark, so one stock repeats.
    stock = (torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)) * 0.02).half()
    tensors = {
        name: stock.repeat(like.numel() // len(stock) + 1)[: like.numel()].view(like.shape)
        + (like.dim() == 1 and name.endswith("weight"))
        for name, like in shapes.items()
    }
    config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    letters = string.ascii_letters + " :?\n"
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    core.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "preprocessor_config.json").write_text('{"size": 336, "crop_size": 336}')
    Image.effect_mandelbrot((1600, 1200), (-2, -1.2, 1, 1.2), 50).save(folder / "picture.jpg")


def time_transformers(folder: Path, threads: int) -> None:
    """Prints the seconds from after its imports."""
    import torch
    from transformers import LlavaForConditionalGeneration

    torch.set_num_threads(threads)
    start = time.perf_counter()
    model = LlavaForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    model.generate(torch.tensor([PROMPT]), max_new_tokens=1, do_sample=False)
    print(time.perf_counter() - start)


def first_token(options: argparse.Namespace, original: Path, saved: Path) -> None:
    ids, threads = ",".join(map(str, PROMPT)), ("--threads", options.threads)
    ours, theirs, processes = [], [], []
    for _ in range(options.trials):
        ours.append(
            run(options.nybble, "run", saved, "--prompt-ids", ids, "-n", 1, *threads).seconds
        )
        peer = run(*THIS_SCRIPT, "--transformers", original, *threads)
        theirs.append(float(peer.output))
        processes.append(peer.seconds)
    nybble, peer_seconds = statistics.median(ours), statistics.median(theirs)
    print(f"first token: nybble {nybble:.2f} s, the whole process")
    print(f"  transformers in f32 {peer_seconds:.2f} s, {peer_seconds / nybble:.1f} times as long")
    print(f"  ({statistics.median(processes):.2f} s with its imports)")


def ten_turns(options: argparse.Namespace, saved: Path, picture: Path, device: str) -> None:
    common = [str(saved), "--device", device, "--threads", str(options.threads)]
    plan = json.loads(subprocess.check_output([options.nybble, "info", *common, "--json"]))[
        "memory"
    ]
    command = [options.nybble, "chat", *common, "-n", "8", "--ignore-eos"]
    print(f"{device}: {plan['total_bytes'] / 1e6:.0f} MB planned")
    question = "What else is there?"
    turns = chat_turns(command, [f"/image {picture}\n{question}", *[question] * 9])
    for number, turn in enumerate(turns, 1):
        memory = f"{turn.resident_bytes / 1e6:.0f} MB, peak {turn.peak_bytes / 1e6:.0f} MB"
        print(f"  turn {number}: {memory} {turn.notes.splitlines()[-1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nybble", default="build/release/bin/nybble")
    parser.add_argument("--layers", type=int, default=4, help="of the decoder; the model has 32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--trials", type=int, default=3, help="of the first token; 0 skips it")
    parser.add_argument("--devices", nargs="*", default=["cpu", "openvino-cpu"])
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--transformers", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write_model(options.write, options.layers)
    if options.transformers:
        return time_transformers(options.transformers, options.threads)

    home = ROOT / "bench-models" / f"llava-7b-{options.layers}-layers"
    original = made(
        home / "f16",
        lambda to: run(*THIS_SCRIPT, "--write", to, "--layers", options.layers),
    )
    saved = made(home / "saved", lambda to: run(options.nybble, "convert", original, to))
    if options.trials:
        first_token(options, original, saved)
    for device in options.devices:
        ten_turns(options, saved, original / "picture.jpg", device)
    return None


if __name__ == "__main__":
    main()
