"""llm-cli, llm-chat and llm-convert: IPEX-LLM's flags, translated for the `nybble` command."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from nybble import __main__ as program
from nybble import dtypes

# The flags that the old scripts handed on to their llama.cpp, by what `nybble` calls them.
_RENAMED = {
    "--threads": ("-t", "--threads"),
    "--context": ("-c", "--ctx_size", "--ctx-size"),
    "--temperature": ("--temp",),
    "--top-k": ("--top_k", "--top-k"),
    "--top-p": ("--top_p", "--top-p"),
    "--repetition-penalty": ("--repeat_penalty", "--repeat-penalty"),
}


def _nybble(*arguments: str) -> NoReturn:
    sys.argv[1:] = arguments
    program.main()


def _add_family(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-x", "--model_family", "--model-family", help="has no meaning: config.json names it"
    )


def _generating_parser(name: str, description: str, tokens: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=name, description=description, allow_abbrev=False)
    parser.add_argument(
        "-m", "--model", required=True, help="a folder, a GGUF file or a Hugging Face id"
    )
    _add_family(parser)
    parser.add_argument(
        *("-n", "--n_predict", "--n-predict"),
        type=int,
        default=tokens,
        metavar="N",
        help=f"the most tokens in a reply (default {tokens}; -1 for no limit)",
    )
    for ours, theirs in _RENAMED.items():
        parser.add_argument(*theirs, dest=ours, metavar="X", help=f"as {ours} of nybble")
    parser.add_argument("-s", "--seed", type=int, default=-1, help="-1 draws one")
    parser.add_argument(
        *("-r", "--reverse-prompt"), action="append", default=[], metavar="TEXT", help="stops there"
    )
    parser.add_argument("--ignore-eos", action="store_true")
    parser.add_argument("-b", "--batch_size", "--batch-size", metavar="N", help="has no meaning")
    parser.add_argument("--color", action="store_true", help="has no meaning")
    return parser


def _generating_arguments(options: argparse.Namespace) -> list[str]:
    given = vars(options)
    arguments = [word for ours in _RENAMED if given[ours] for word in (ours, given[ours])]
    if options.n_predict != -1:
        arguments += ["--max-tokens", str(options.n_predict)]
    if options.seed >= 0:
        arguments += ["--seed", str(options.seed)]
    if options.ignore_eos:
        arguments.append("--ignore-eos")
    arguments += [f"--stop={text}" for text in options.reverse_prompt]

    # The old llm-convert wrote OUT/bigdl_llm_FAMILY_TYPE.bin, where this one writes OUT itself.
    model = Path(options.model)
    converted = model.match("bigdl_llm_*.bin") and (model.parent / "nybble.safetensors").exists()
    return [*arguments, "--", str(model.parent) if converted else options.model]


def cli() -> NoReturn:
    parser = _generating_parser("llm-cli", "Continues a prompt, with no chat template.", 128)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("-p", "--prompt", help="follows any text that is piped in")
    source.add_argument("-f", "--file", type=Path, help="a file with the prompt, in UTF-8")
    parser.add_argument("--no-stdin", action="store_true", help="leaves standard input unread")
    options = parser.parse_args()
    if options.file is not None:
        try:
            with options.file.open("rb") as file:
                os.dup2(file.fileno(), 0)  # a long prompt would not fit on a command line
        except OSError as error:
            parser.exit(1, f"llm-cli: cannot read {options.file}: {error.strerror}\n")
    prompt = [] if options.prompt is None else ["-p", options.prompt]
    if options.no_stdin and options.file is None:
        prompt.append("--no-stdin")
    _nybble("run", "--raw", *prompt, *_generating_arguments(options))


def chat() -> NoReturn:
    parser = _generating_parser("llm-chat", "A conversation, in the model's chat template.", 512)
    parser.add_argument("-p", "--prompt", help="the system message")
    options = parser.parse_args()
    system = [] if options.prompt is None else ["--system", options.prompt]
    _nybble("chat", *system, *_generating_arguments(options))


def convert() -> NoReturn:
    parser = argparse.ArgumentParser(prog="llm-convert", description="Saves a low-bit model.")
    parser.add_argument("model", help="a folder, a GGUF file or a Hugging Face id")
    parser.add_argument("-o", "--outfile", required=True, help="a new or empty folder")
    _add_family(parser)
    parser.add_argument("-f", "--model-format", choices=("pth", "gptq"), default="pth")
    parser.add_argument("-t", "--outtype", choices=("int4", "int8"), default="int4")
    parser.add_argument("-p", "--tmp-path", help="has no meaning: nothing is kept in between")
    parser.add_argument(
        "-k", "--tokenizer-path", help="is refused: the tokenizer is the model's own"
    )
    options = parser.parse_args()
    if options.tokenizer_path is not None:
        parser.exit(1, "llm-convert: -k cannot be used; put the tokenizer in the model's folder\n")
    dtype = dtypes.int4 if options.outtype == "int4" else dtypes.int8
    low_bit = "auto" if options.model_format == "gptq" else dtype.low_bit
    if low_bit == "auto" and options.outtype != "int4":
        parser.exit(1, "llm-convert: -f gptq keeps the model's own codes, so leave out -t\n")
    _nybble("convert", "--low-bit", low_bit, "--", options.model, options.outfile)
