"""llama_cpp_perplexity.py SOURCE TYPE FILE TEXT WINDOW, in the benchmark's environment.

Quantizes SOURCE to FILE, unless they are one file, and scores each window of the text by itself.
"""

import ctypes
import json
import sys
from pathlib import Path

import llama_cpp
import numpy as np


def main(source, kind, file, text, window):
    if source != file:
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(source.encode(), file.encode(), ctypes.byref(settings)):
            sys.exit(f"llama.cpp cannot quantize {source}")
    model = llama_cpp.Llama(
        file, n_ctx=window, logits_all=True, n_threads=1, n_threads_batch=1, verbose=False
    )
    tokens = model.tokenize(Path(text).read_bytes(), add_bos=False)
    losses = []
    for first in range(0, len(tokens), window):
        piece = tokens[first : first + window]
        model.reset()
        model.eval(piece)
        for logits, token in zip(model.scores, piece[1:], strict=False):
            shifted = logits.astype(np.float64) - logits.max()
            losses.append(np.log(np.exp(shifted).sum()) - shifted[token])
    print(json.dumps({"perplexity": np.exp(np.mean(losses)), "scored_tokens": len(losses)}))


if __name__ == "__main__":
    main(*sys.argv[1:5], int(sys.argv[5]))
