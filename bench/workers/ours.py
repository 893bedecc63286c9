"""Nybble's logits, through the Python package of the build that is measured."""

import sys
from typing import Any

from bench.workers.protocol import serve
from bench.workers.scoring import SCORED, divergence


def score(package: str, path: str, reference: str, options: dict[str, Any]) -> dict[str, float]:
    sys.path.insert(0, package)
    import nybble

    model = nybble.load(path, **options)
    return divergence(reference, lambda window: model.logits(window[:-1], start=SCORED.start))


if __name__ == "__main__":
    serve(score)
