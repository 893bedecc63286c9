"""Size and KL divergence from f32 of Nybble's types and of llama.cpp's files of the same model.

    make python
    PYTHONPATH=build/release/python scripts/python.sh test -m bench.accuracy.quality ...

llama.cpp's tools make its files. Nybble runs them as they are, so both sides are scored by one
program against one reference.
"""

import argparse
import hashlib
import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import nybble
from numpy.typing import NDArray

from bench.common.processes import run
from bench.workers.scoring import log_softmax

HEADLINE = ("sym_int4", "auto", "auto+calibrate", "Q4_0", "Q4_K_M+imatrix")
EVERY_TYPE = (
    *("q2_k", "q3_k", "nf3", "sym_int4", "asym_int4", "q4_k", "nf4", "fp4", "iq4_nl", "iq4_xs"),
    *("mxfp4", "auto", "auto+imatrix", "auto+calibrate", "sym_int5", "asym_int5", "q5_k"),
    *("sym_int6", "q6_k", "fp6", "sym_int8", "fp8_e4m3", "fp8_e5m2", "fp16", "bf16"),
    *("Q2_K", "Q3_K_M", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K_M", "Q4_K_M+imatrix"),
    *("Q5_0", "Q5_1", "Q5_K_M", "Q6_K", "Q8_0"),
)


@dataclass(frozen=True)
class Score:
    tensor_bytes: int  # the file without its settings and its tokenizer
    bits_per_weight: float
    tokens: int
    kl_divergence: float
    standard_error: float  # between windows
    top1_agreement: float


def is_llama_cpp(name: str) -> bool:
    return name[:1].isupper()


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.window: int = options.window
        self.stem = options.work / options.gguf.stem
        self.settings: dict[str, Any] = {
            "device": "cpu",
            "threads": options.threads,
            "context": self.window,
        }
        original = nybble.load(options.model, low_bit="f32", **self.settings)
        self.parameters = original.info.parameters
        self.windows = self._windows(original)
        key = hashlib.sha256(repr(self.windows).encode()).hexdigest()[:12]
        self.reference = Path(f"{self.stem}-{key}.f16")
        if not self.reference.exists():
            self._write_reference(original)
        self.gguf_header = gguf.GGUFReader(options.gguf).data_offset

    def _windows(self, model: nybble.Model) -> list[list[int]]:
        ids = model.tokenize(self.options.text.read_text(encoding="utf-8"), add_special=False)
        start = model.tokenize("")
        length = self.window - len(start)
        windows = [start + ids[i : i + length] for i in range(0, len(ids) - length + 1, length)]
        count = self.options.windows or len(windows)
        if not 1 < count <= len(windows):
            sys.exit(f"{self.options.text} has {len(windows)} windows of {self.window} tokens")
        return [windows[i * len(windows) // count] for i in range(count)]

    def _write_reference(self, original: nybble.Model) -> None:
        """Log-probabilities in f16, about 100 KB a token, so that f32 runs once for all."""
        unfinished = self.reference.with_suffix(".part")
        with unfinished.open("wb") as file:
            for window in self.windows:
                log_softmax(original.logits(window)).astype(np.float16).tofile(file)
        unfinished.rename(self.reference)

    def _read_reference(self, vocabulary: int) -> Iterator[NDArray[np.float16]]:
        with self.reference.open("rb") as file:
            for _ in self.windows:
                yield np.fromfile(file, np.float16, self.window * vocabulary).reshape(
                    self.window, -1
                )

    def _llama_tool(self, tool: str, *arguments: object) -> None:
        if self.options.llama_bin is None:
            sys.exit(f"{tool} is needed: give its folder as --llama-bin")
        run(self.options.llama_bin / tool, *map(str, arguments))

    def importance_matrix(self) -> Path:
        path = Path(f"{self.stem}-imatrix.gguf")
        if not path.exists():
            if self.options.imatrix_text is None:
                sys.exit("an importance matrix is needed: give its text as --imatrix-text")
            inputs = ("-m", self.options.gguf, "-f", self.options.imatrix_text)
            sizes = ("-c", 512, "-b", 512, "--chunks", 16)
            self._llama_tool("llama-imatrix", *inputs, *sizes, "--no-ppl", "-o", path)
        return path

    def llama_cpp_file(self, name: str) -> tuple[Path, int]:
        kind, _, extra = name.partition("+")
        path = Path(f"{self.stem}-{name.replace('+', '-')}.gguf")
        if not path.exists():
            guide = ("--imatrix", self.importance_matrix()) if extra else ()
            self._llama_tool("llama-quantize", *guide, self.options.gguf, path, kind)
        return path, path.stat().st_size - self.gguf_header

    def nybble_folder(self, name: str) -> tuple[Path, int]:
        kind, _, extra = name.partition("+")
        folder = Path(f"{self.stem}-nybble-{name}")
        nybble.load(
            self.options.model,
            low_bit=kind,
            calibrate=extra == "calibrate",
            imatrix=self.importance_matrix() if extra == "imatrix" else None,
            **self.settings,
        ).save(folder)
        with (folder / "nybble.safetensors").open("rb") as file:
            header = 8 + int.from_bytes(file.read(8), "little")
            return folder, file.seek(0, 2) - header

    def _compare(self, model: nybble.Model) -> Iterator[tuple[float, float]]:
        """Each window's mean divergence, and its share of equal first choices."""
        reference = self._read_reference(model.info.vocabulary)
        for window, halves in zip(self.windows, reference, strict=True):
            logits = model.logits(window)
            divergence, agreements = 0.0, 0
            for row, half in zip(logits[:, None], halves[:, None], strict=True):  # stays cached
                expected, actual = log_softmax(half.astype(np.float32)), log_softmax(row)
                divergence += float(np.exp(expected[0]) @ (expected - actual)[0])
                agreements += int(expected.argmax() == actual.argmax())
            yield divergence / self.window, agreements / self.window

    def score(self, name: str) -> Score:
        path, size = self.llama_cpp_file(name) if is_llama_cpp(name) else self.nybble_folder(name)
        model = nybble.load(path, **self.settings)
        divergences, agreements = np.array(list(self._compare(model))).T
        if path.is_dir():
            shutil.rmtree(path)
        return Score(
            tensor_bytes=size,
            bits_per_weight=8 * size / self.parameters,
            tokens=len(self.windows) * self.window,
            kl_divergence=float(divergences.mean()),
            standard_error=float(divergences.std(ddof=1) / len(divergences) ** 0.5),
            top1_agreement=float(agreements.mean()),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the float model: a folder or a Hugging Face id")
    parser.add_argument("--gguf", type=Path, required=True, help="the same model as an F16 GGUF")
    parser.add_argument("--text", type=Path, required=True, help="what is scored")
    parser.add_argument("--window", type=int, default=512, help="tokens; default 512")
    parser.add_argument("--windows", type=int, help="takes so many, spread over the text")
    parser.add_argument("--imatrix-text", type=Path, help="another text, for llama-imatrix")
    parser.add_argument("--llama-bin", type=Path, help="has llama-quantize and llama-imatrix")
    parser.add_argument("--work", type=Path, required=True, help="keeps files between runs")
    parser.add_argument("--types", default=",".join(HEADLINE), help="a list, or all")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--json", type=Path, help="the scores are added to this file")
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    comparison = Comparison(options)
    print("| Type | Bytes | Bits per weight | Tokens | KL divergence | Same first choice |")
    print("| --- " * 6 + "|")
    for name in EVERY_TYPE if options.types == "all" else options.types.split(","):
        score = comparison.score(name)
        print(
            f"| {name} | {score.tensor_bytes:,} | {score.bits_per_weight:.2f} | {score.tokens:,} "
            f"| {score.kl_divergence:.4f} ± {score.standard_error:.4f} "
            f"| {score.top1_agreement:.1%} |",
            flush=True,
        )
        if options.json:
            scores = json.loads(options.json.read_text()) if options.json.exists() else {}
            options.json.write_text(json.dumps({**scores, name: asdict(score)}, indent=1))


if __name__ == "__main__":
    main()
