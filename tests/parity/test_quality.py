"""What quantizing costs on real models, against transformers and the gguf package's Q4_0."""

import math
from pathlib import Path
from types import SimpleNamespace

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

Q4_0, Q8_0 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0


@pytest.fixture(scope="module")
def licence():
    """About 2,000 tokens: its paragraphs, without their indentation."""
    text = (Path(__file__).resolve().parents[2] / "LICENSE").read_text()
    return "\n".join(" ".join(part.split()) for part in text.strip().split("\n\n"))


@pytest.fixture(scope="module")
def english(licence, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "english.txt"
    path.write_text(licence[:1600])
    return path


def round_in_place(matrix, kind):
    packed = gguf.quantize(matrix.detach().contiguous().numpy(), kind)
    matrix.copy_(torch.from_numpy(gguf.dequantize(packed, kind)))


@pytest.fixture(scope="module", params=["smollm2", pytest.param("gpt2", marks=pytest.mark.slow)])
def expected(request, english):
    """The Q4_0 has an 8-bit head, which is the most that llama.cpp gives one."""
    folder = request.getfixturevalue(request.param)
    ids = torch.tensor(AutoTokenizer.from_pretrained(folder)(english.read_text()).input_ids)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    with torch.no_grad():
        exact = model(ids[None, :-1]).logits[0].log_softmax(-1)
        for module in model.modules():
            if isinstance(module, torch.nn.Linear | Conv1D):
                matrix = module.weight.T if isinstance(module, Conv1D) else module.weight
                round_in_place(matrix, Q8_0 if module is model.lm_head else Q4_0)
        rounded = model(ids[None, :-1]).logits[0].log_softmax(-1)
    return SimpleNamespace(
        folder=folder,
        tokens=len(exact),
        perplexity=math.exp(-exact.gather(1, ids[1:, None]).mean().item()),
        q4_0_divergence=(exact.exp() * (exact - rounded)).sum(1).mean().item(),
    )


@pytest.fixture(scope="module")
def score(nybble, expected, english):
    def run(model, *options):
        against = ("--against", expected.folder)
        return nybble.json("perplexity", model, "--text", english, *against, *options, "--json")

    return run


@pytest.fixture(scope="module")
def auto(score, expected):
    return score(expected.folder)


def test_f32_perplexity_equals_transformers(expected, auto):
    assert auto["scored_tokens"] == expected.tokens > 300
    assert auto["reference_perplexity"] == pytest.approx(expected.perplexity, rel=1e-4)


def test_auto_loses_less_than_q4_0(expected, auto):
    assert 0 < auto["kl_divergence"] <= 0.85 * expected.q4_0_divergence


def test_sym_int4_loses_about_as_much_as_q4_0(expected, score):
    int4 = score(expected.folder, "--low-bit", "sym_int4", "--mixed-precision")
    assert 0.7 < int4["kl_divergence"] / expected.q4_0_divergence < 1.25


def test_sym_int8_loses_next_to_nothing(expected, score):
    int8 = score(expected.folder, "--low-bit", "sym_int8")
    assert 0 < int8["kl_divergence"] < 0.01
    assert int8["top1_agreement"] > 0.9


@pytest.mark.slow
def test_calibration_on_the_models_own_text_halves_the_loss(
    nybble, expected, score, auto, tmp_path
):
    saved = nybble.json("convert", expected.folder, tmp_path / "saved", "--calibrate", "--json")
    measured = score(tmp_path / "saved")["kl_divergence"]
    assert measured < min(0.4 * expected.q4_0_divergence, 0.6 * auto["kl_divergence"])
    assert 0.4 < saved["kl_divergence"] / measured < 2.5
