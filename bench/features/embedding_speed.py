"""Times embeddings in 8 bits against transformers in f32, on the same threads.

make python
PYTHONPATH=build/release/python scripts/python.sh test -m bench.features.embedding_speed
"""

import argparse
import functools
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nybble
import torch
import transformers

BATCH = 32


def embed_with_transformers(model: Any, tokenizer: Any, texts: list[str]) -> None:
    """As sentence-transformers does: sorted by length, so that a batch has little padding."""
    texts = sorted(texts, key=len)
    for first in range(0, len(texts), BATCH):
        inputs = tokenizer(texts[first : first + BATCH], padding=True, return_tensors="pt")
        with torch.inference_mode():
            states, mask = model(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
            torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1))


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.3)  # for the other side's threads to stop spinning
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    ours = nybble.load_encoder(options.model, low_bit="sym_int8", threads=options.threads)
    theirs = transformers.AutoModel.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    words = (Path(__file__).parents[2] / "LICENSE").read_text().split()
    draw = random.Random(0)

    print("| Texts | Tokens | Nybble, tokens/s | transformers | Ratio (least to most) |")
    print("| --- | --- | --- | --- | --- |")
    for count, lengths in ((256, range(5, 25)), (32, range(120, 150))):
        starts = draw.choices(range(len(words) - lengths.stop), k=count)
        texts = [" ".join(words[start : start + draw.choice(lengths)]) for start in starts]
        tokens = sum(map(len, tokenizer(texts)["input_ids"]))
        sides: list[Callable[[], object]] = [
            functools.partial(ours.embed, texts),
            functools.partial(embed_with_transformers, theirs, tokenizer, texts),
        ]
        rounds = [[seconds(side) for side in sides] for _ in range(options.rounds + 1)][1:]
        rates = [f"{tokens / statistics.median(side):,.0f}" for side in zip(*rounds, strict=True)]
        ratios = [other / own for own, other in rounds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {count} | {tokens:,} | {' | '.join(rates)} | {ratio} |")


if __name__ == "__main__":
    main()
