"""`python -m nybble.compat`, and the old commands."""

import importlib.util
import json

import nybble.compat
import pytest
import torch

SCRIPT = """
import sys
import torch
import intel_extension_for_pytorch as ipex
import intel_npu_acceleration_library as npu
import bigdl.llm.transformers
from intel_npu_acceleration_library.compiler import CompilerConfig
from ipex_llm import optimize_model
from ipex_llm.optimize import load_low_bit, low_memory_init
from ipex_llm.transformers import *
from ipex_llm.transformers.npu_model import AutoModel
from ipex_llm.utils import BenchmarkWrapper
from transformers import BatchEncoding
import neighbour

assert __name__ == "__main__" and sys.argv[2:] == ["--", "-m", "--help"]
assert bigdl.llm.transformers.AutoModelForCausalLM is AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained(sys.argv[1]).half().to("xpu")
ids = torch.tensor([[5, 6, 7]]).to("xpu").to(device="xpu:0").xpu().to("npu", torch.long)
output = model.generate(**BatchEncoding({"input_ids": ids}).to("xpu"), max_new_tokens=5)
torch.xpu.synchronize()
torch.xpu.empty_cache()
npu.compile(torch.nn.Linear(4, 4).to("xpu"), CompilerConfig(dtype=npu.int4))
try:
    from ipex_llm.langchain.llms import TransformersLLM
except ImportError as error:
    print(error, file=sys.stderr)
print(output.cpu().tolist())
sys.exit(7)
"""


@pytest.mark.usefixtures("no_accelerator")
def test_an_unchanged_script(python, folders, theirs, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    arguments = (tmp_path / "script.py", folders["llama"], "--", "-m", "--help")
    done = python("-m", "nybble.compat", *arguments, status=7)
    expected = theirs.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=5)
    assert json.loads(done.stdout) == expected.tolist()
    for said in ("not on the GPU", "not on the NPU", "not Nybble's", "for ipex_llm.langchain"):
        assert said in done.stderr


def test_nothing_is_taken_unasked(python):
    for name in ("ipex_llm", "bigdl", "intel_npu_acceleration_library"):
        assert importlib.util.find_spec(name) is None
    python("-c", "import sys, nybble.compat.commands; assert 'torch' not in sys.modules")
    assert "no file absent.py" in python("-m", "nybble.compat", "absent.py", status=2).stderr


@pytest.fixture(scope="module")
def command(python):
    def run(name, *arguments, **options):
        code = f"from nybble.compat.commands import {name}; {name}()"
        return python("-c", code, *arguments, **options)

    return run


def test_the_old_commands(command, smollm2, tmp_path):
    saved = tmp_path / "out"
    command("convert", smollm2, "-o", saved, "-x", "llama", "-f", "pth", "-t", "int8")
    model = nybble.load(saved, threads=1)
    assert model.info.low_bit == "sym_int8"

    flags = ("-x", "llama", "-t", 1, "-n", 6, "--temp", 0, "-s", -1, "--color")
    prompt = "-- The capital of France is"
    (tmp_path / "prompt.txt").write_text(prompt)
    expected = model.generate(prompt, max_tokens=6, temperature=0).text.strip()
    for arguments in (
        ("-m", saved, "-p", prompt),
        ("-m", saved / "bigdl_llm_llama_q8_0.bin", "-f", tmp_path / "prompt.txt"),
    ):
        assert command("cli", *arguments, *flags).stdout.strip() == expected
        unread = command("cli", *arguments, *flags, "--no-stdin", input="\0 is refused if read")
        assert unread.stdout.strip() == expected
    assert "NUL" in command("cli", "-m", saved, "-p", prompt, input="\0", status=1).stderr
    reply = command("chat", "-m", saved, *flags, input="Hello\n").stdout
    assert model.chat("Hello", max_tokens=6, temperature=0).text.strip() in reply


def test_the_old_commands_refuse_by_name(command, tmp_path):
    assert "-k" in command("convert", "m", "-o", tmp_path, "-k", "t", status=1).stderr
    assert "--mirostat" in command("cli", "-m", "m", "--mirostat", 1, status=2).stderr
    assert "absent.txt" in command("cli", "-m", "m", "-f", "absent.txt", status=1).stderr
