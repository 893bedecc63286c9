"""IPEX-LLM's low-bit names and the options around them, in the engine and in layers."""

from pathlib import Path

import nybble
import pytest
import torch
from nybble import NybbleWarning, optimize_model
from nybble.optimize import load_low_bit
from nybble.transformers import AutoModelForCausalLM, npu_model
from torch import nn

load = AutoModelForCausalLM.from_pretrained

# Each name, what it runs as, and the most that it may err on normally distributed weights.
NAMES = [
    *((name, name, 0.1) for name in ("sym_int4", "asym_int4", "nf4", "fp4", "q4_k")),
    *((name, name, 0.05) for name in ("sym_int5", "asym_int5", "q5_k")),
    *((name, name, 0.03) for name in ("fp6", "q6_k", "fp8_e4m3")),
    ("nf3", "nf3", 0.19),
    ("q2_k", "q2_k", 0.3),
    ("fp8", "fp8_e5m2", 0.06),
    ("woq_int4", "sym_int4", 0.1),
    ("mixed_fp4", "sym_int4", 0.1),
    ("mixed_fp8", "sym_int8", 0.01),
    ("gguf_q4k_s", "q4_k", 0.1),
    ("gguf_q4k_m", "q4_k", 0.1),
    ("sym_int4_rtn", "sym_int4_row", 0.12),
    ("asym_int4_rtn", "asym_int4_row", 0.12),
    ("sym_int8_rtn", "sym_int8_row", 0.015),
]


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(30, 300), nn.Linear(300, 40, bias=False))
    nn.init.normal_(model[1].weight)
    return model


def error(got, expected):
    return float((got - expected).detach().norm() / expected.detach().norm())


@pytest.mark.parametrize(("name", "runs_as", "bound"), NAMES)
def test_each_name(name, runs_as, bound, folders, tmp_path):
    assert load(folders["llama"], load_in_low_bit=name).engine.info.low_bit == runs_as
    ids, model = torch.arange(30), optimize_model(network(), name)
    assert model[1].weight.matrix.low_bit == runs_as
    assert 0 < error(model(ids), network()(ids)) < bound
    model.save_low_bit(tmp_path)
    assert torch.equal(load_low_bit(network(), tmp_path)(ids), model(ids))


@pytest.mark.parametrize("name", ["gguf_iq2_xxs", "gguf_iq2_xs", "gguf_iq1_s"])
def test_lattice_types_are_refused_by_name(name, folders):
    with pytest.raises(NotImplementedError, match=name):
        load(folders["llama"], load_in_low_bit=name)
    with pytest.raises(NotImplementedError, match=name):
        optimize_model(network(), embedding_qtype=name)


def test_the_table_has_each_name():
    text = (Path(__file__).parents[3] / "docs/reference/migrating.md").read_text()
    assert [name for name, *_ in NAMES if f"`{name}`" not in text] == []


def test_group_size(folders):
    model = load(folders["llama"], load_in_4bit=True, group_size=64)
    assert model.engine.info.low_bit == "sym_int4_g64"
    with pytest.warns(NybbleWarning):  # there is no NPU
        model = npu_model.AutoModelForCausalLM.from_pretrained(
            folders["llama"], quantization_group_size=128
        )
    assert model.engine.info.low_bit == "sym_int4_g128"
    assert optimize_model(network(), "nf4", group_size=64)[1].weight.matrix.low_bit == "nf4_g64"
    with pytest.raises(nybble.Error, match="q4_k"):
        optimize_model(network(), "q4_k", group_size=64)


def test_the_embedding_in_the_engine(folders, ids):
    plain, coarse, on_disk = (
        load(folders["llama"], load_in_low_bit="sym_int8", **options)
        for options in ({}, {"embedding_qtype": "q2_k"}, {"disk_embedding": True})
    )
    sizes = [model.engine.info.weight_bytes for model in (on_disk, coarse, plain)]
    assert sizes[0] < sizes[1] < sizes[2]
    exact = load(folders["llama"]).get_input_embeddings()(ids)
    assert torch.equal(on_disk.get_input_embeddings()(ids), exact)
    assert error(on_disk(ids).logits, plain(ids).logits) < 0.1


def test_the_embedding_stays_on_disk_when_the_context_grows(folders):
    model = load(folders["llama"], load_in_4bit=True, disk_embedding=True)
    before = model.engine.info
    with pytest.warns(NybbleWarning, match="beyond the 256"):
        model(torch.ones(1, before.context + 1, dtype=torch.long))
    assert model.engine.info.context > before.context
    assert model.engine.info.weight_bytes == before.weight_bytes


def test_calibrate(folders, ids):
    exact, plain, calibrated = (
        load(folders["llama"], **options)(ids).logits
        for options in ({}, {"load_in_4bit": True}, {"load_in_4bit": True, "calibrate": True})
    )
    assert not torch.equal(calibrated, plain)
    assert error(calibrated, exact) < 1.5 * error(plain, exact)
    with pytest.warns(NybbleWarning, match="calibrate is not applied"):
        load(folders["llama"], load_in_4bit=True, calibrate=True, optimize_model=False)


def test_the_embedding_in_layers(make):
    ids, model = (
        torch.arange(30, dtype=torch.int32),
        optimize_model(network(), embedding_qtype="q4_k"),
    )
    assert model[0].weight.matrix.low_bit == "q4_k"
    assert 0 < error(model[0](ids), network()[0](ids)) < 0.1
    for unsaved in (network(), make("llama")):
        with pytest.warns(NybbleWarning, match="disk"):
            optimize_model(unsaved, disk_embedding=True)
