"""Quantized folders, PyTorch's files and adapters through the Auto classes."""

import json
import shutil

import nybble
import pytest
import torch
from nybble.optimize import load_low_bit
from nybble.transformers import AutoModelForCausalLM, AutoModelForMaskedLM
from safetensors.torch import save_file

GATE = "model.layers.0.mlp.gate_proj"


def assert_close(ours, theirs, ids, tolerance):
    with torch.no_grad():
        expected = theirs(ids).logits
    assert (ours(ids).logits - expected).norm() / expected.norm() < tolerance


def exactly(folder):
    with pytest.warns(nybble.NybbleWarning, match="requantizing"):
        return AutoModelForCausalLM.from_pretrained(folder, load_in_low_bit="f32")


def quantize_gate(model):
    """Gives one matrix the values of random 4-bit codes with a scale of 1/16."""
    weight = model.get_submodule(GATE).weight
    codes = torch.randint(16, weight.shape, generator=torch.Generator().manual_seed(0))
    weight.data = (codes - 8) / 16
    return codes


@pytest.fixture
def ipex_folder(make, tmp_path):
    model = make("llama")
    codes = quantize_gate(model).to(torch.uint8)
    scales = torch.full((len(codes), 1), 1 / 16).half().view(torch.uint8)
    blocks = torch.hstack([scales, codes[:, :32] | codes[:, 32:] << 4]).flatten()
    torch.save(model.state_dict() | {f"{GATE}.weight": blocks}, tmp_path / "pytorch_model.bin")
    model.config.bigdl_transformers_low_bit = "sym_int4"
    model.config.save_pretrained(tmp_path)
    return tmp_path, model


def test_a_folder_that_ipex_llm_saved(ipex_folder, make, ids, tmp_path):
    folder, theirs = ipex_folder
    assert_close(exactly(folder), theirs, ids, 1e-4)
    ours = AutoModelForCausalLM.load_low_bit(folder, trust_remote_code=True)
    assert_close(ours, theirs, ids, 0.5)
    ours.save_low_bit(tmp_path / "again")
    for other in (
        AutoModelForCausalLM.load_low_bit(tmp_path / "again"),
        AutoModelForCausalLM.from_pretrained(folder),
        load_low_bit(make("llama"), folder),
    ):
        assert torch.equal(other(ids).logits, ours(ids).logits)
    with pytest.raises(NotImplementedError, match="quantized already"):
        AutoModelForMaskedLM.load_low_bit(folder)


def test_four_bits_keep_the_codes_of_gptq(make, ids, tmp_path):
    """Requantizing would warn, which fails a test here."""
    theirs = make("llama")
    codes = quantize_gate(theirs).T.reshape(8, 8, -1) << torch.arange(0, 32, 4)[:, None]
    tensors = theirs.state_dict()
    outputs = len(tensors.pop(f"{GATE}.weight"))
    tensors[f"{GATE}.qweight"] = codes.sum(1).int().contiguous()
    tensors[f"{GATE}.qzeros"] = torch.full((1, outputs // 8), 0x77777777, dtype=torch.int32)
    tensors[f"{GATE}.scales"] = torch.full((1, outputs), 1 / 16).half()
    save_file(tensors, tmp_path / "gptq_model-4bit--1g.safetensors")
    theirs.config.save_pretrained(tmp_path)
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, "desc_act": False}))
    assert_close(exactly(tmp_path), theirs, ids, 1e-4)
    assert_close(
        AutoModelForCausalLM.from_pretrained(tmp_path, load_in_4bit=True), theirs, ids, 0.5
    )


def test_the_engine_reads_pytorchs_files_itself(folders, theirs, ids, tmp_path, monkeypatch):
    shutil.copy(folders["llama"] / "config.json", tmp_path)
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    monkeypatch.setattr(torch, "load", None)
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path), theirs, ids, 1e-4)


def test_an_adapter(folders, make, ids, tmp_path):
    peft = pytest.importorskip("peft")
    theirs = peft.get_peft_model(make("llama"), peft.LoraConfig(init_lora_weights=False))
    theirs.save_pretrained(tmp_path)
    # The second goes through transformers, and then into the engine.
    for options in ({}, {"rms_norm_eps": theirs.config.rms_norm_eps}):
        ours = AutoModelForCausalLM.from_pretrained(folders["llama"], lora=tmp_path, **options)
        assert_close(ours, theirs, ids, 1e-4)
    with pytest.raises(nybble.Error, match="pass this folder as lora"):
        AutoModelForCausalLM.from_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match="lora"):
        AutoModelForCausalLM.from_pretrained(folders["llama"], lora=tmp_path, optimize_model=False)
