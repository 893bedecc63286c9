"""What a call gets that asks for 4 bits and names no type."""

import json
from pathlib import Path

import nybble
import pytest
import torch
import transformers
from nybble import NybbleWarning, optimize_model
from nybble.transformers import AutoModelForCausalLM, npu_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file

load = AutoModelForCausalLM.from_pretrained


@pytest.fixture(scope="module")
def divergence(smollm2):
    """Of a model from transformers' own run of SmolLM2, in nats per token."""
    text = (Path(__file__).parents[3] / "LICENSE").read_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    ids = tokenizer(" ".join(text.split()), return_tensors="pt").input_ids[:, :512]

    @torch.no_grad()
    def scores(model):
        return model(ids).logits[0].float().log_softmax(-1)

    exact = scores(transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32))
    return lambda model: float((exact.exp() * (exact - scores(model))).sum(-1).mean())


@pytest.mark.slow
def test_divergence_in_the_engine(smollm2, divergence):
    model = load(smollm2, load_in_4bit=True)
    named = load(smollm2, load_in_low_bit="sym_int4")
    assert named.engine.info.bits_per_weight < 4.52
    assert model.engine.info.bits_per_weight < 4.75
    ours = divergence(model)
    assert ours < 0.6 * divergence(named)
    assert ours < 1.35 * divergence(load(smollm2, load_in_low_bit="auto"))


@pytest.mark.slow
def test_divergence_in_layers(smollm2, divergence):
    model = load(smollm2, load_in_4bit=True, optimize_model=False)
    named = load(smollm2, load_in_low_bit="sym_int4", optimize_model=False)
    assert divergence(model) < 0.7 * divergence(named)


@pytest.mark.usefixtures("no_accelerator")
@pytest.mark.filterwarnings("ignore:this model runs on the CPU")
def test_every_way_to_ask_gives_the_method_of_auto(folders, make, ids):
    folder = folders["llama"]
    expected = load(folder, load_in_low_bit="auto")(ids).logits
    assert not torch.equal(load(folder, load_in_low_bit="sym_int4")(ids).logits, expected)
    for model in (
        load(folder, load_in_4bit=True),
        optimize_model(make("llama")),
        npu_model.AutoModelForCausalLM.from_pretrained(folder),
        nybble.compile(make("llama"), nybble.int4),
        nybble.NPUModelForCausalLM.from_pretrained(folder, nybble.int4),
    ):
        assert torch.equal(model(ids).logits, expected)


def test_llm_convert(python, folders, tmp_path, ids):
    code = "from nybble.compat.commands import convert; convert()"
    python("-c", code, folders["llama"], "-o", tmp_path / "out", "-t", "int4")
    expected = load(folders["llama"], load_in_low_bit="auto")(ids).logits
    assert torch.equal(load(tmp_path / "out")(ids).logits, expected)


def test_a_saved_model_is_rounded_only_if_it_has_more_bits(folders, tmp_path, ids):
    narrow = load(folders["llama"], load_in_low_bit="nf4")
    narrow.save_low_bit(tmp_path)
    assert torch.equal(load(tmp_path, load_in_4bit=True)(ids).logits, narrow(ids).logits)
    load(folders["llama"], load_in_low_bit="sym_int8").save_low_bit(tmp_path)
    with pytest.warns(NybbleWarning, match="requantizing"):
        assert load(tmp_path, load_in_4bit=True).engine.info.low_bit == "sym_int4"


def test_layers_have_their_inputs_balanced(make, ids):
    """Two inputs of each block are 30 times as large as the others, as in trained models."""

    def with_large_inputs():
        model = make("llama")
        for name, parameter in model.model.layers.named_parameters():
            if "norm" in name:
                parameter.data[[5, 40]] *= 30
            elif name.split(".")[-2] not in ("o_proj", "down_proj"):
                parameter.data[:, [5, 40]] /= 30
        return model

    def error(*low_bit):
        model = optimize_model(with_large_inputs(), *low_bit, optimize_llm=False)
        return (model(ids).logits - with_large_inputs()(ids).logits).norm()

    assert error() < 0.7 * error("sym_int4")


@pytest.mark.parametrize("scales", [None, torch.zeros(64), torch.ones(63), torch.ones(64, 1)])
def test_damaged_scales_are_refused(scales, make, tmp_path):
    optimize_model(make("llama"), optimize_llm=False).save_low_bit(tmp_path)
    file = tmp_path / "nybble-layers.safetensors"
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    assert metadata["format_version"] == "3"
    entry = json.loads(metadata["matrices"])["model.layers.0.mlp.up_proj.weight"]
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    tensors[entry["transform"]["scales"]] = scales
    save_file({name: each for name, each in tensors.items() if each is not None}, file, metadata)
    with pytest.raises(nybble.BadFileError, match="damaged"):
        nybble.load_low_bit(make("llama"), tmp_path)


def test_an_encoder_in_the_engine_applies_the_transforms(ids):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=101, num_hidden_layers=1, initializer_range=0.1, **sizes
    )
    torch.manual_seed(0)
    model = optimize_model(transformers.BertModel(config))
    assert model.encoder.layer[0].output.dense.weight.matrix.hadamard
    with torch.no_grad():
        fused = model(ids).last_hidden_state
        in_pytorch = model(ids, output_hidden_states=True).last_hidden_state
    assert (fused - in_pytorch).norm() < 0.02 * in_pytorch.norm()
