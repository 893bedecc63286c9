"""Weights reach the NPU rounded once. Its graphs run here on `npu-emulated`."""

import shutil

import nybble
import pytest
import torch
import transformers
from nybble import NybbleWarning, optimize_model
from nybble.transformers import AutoModelForCausalLM

load = AutoModelForCausalLM.from_pretrained
pytestmark = pytest.mark.filterwarnings("ignore:npu-emulated takes")
SMALL = {"load_in_4bit": True, "threads": 1}


@pytest.fixture(autouse=True)
def _emulated_npu(monkeypatch, tmp_path):
    if not any(each.usable and each.name == "npu-emulated" for each in nybble.devices()):
        pytest.skip("OpenVINO is not installed")
    monkeypatch.setitem(nybble.optimize.devices._ENGINE_NAMES, "npu", "npu-emulated")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def assert_same(model, logits, ids):
    torch.testing.assert_close(model(ids).logits, logits, atol=0.02, rtol=0)


@pytest.mark.parametrize("low_bit", ["auto", pytest.param("q4_k", marks=pytest.mark.slow)])
def test_a_move_there_and_back(low_bit, folders, ids):
    options = {"load_in_low_bit": low_bit, "threads": 1}
    expected = load(folders["llama"], device_map="npu", **options)(ids).logits
    model = load(folders["llama"], **options)
    on_the_cpu = model(ids).logits
    assert model.to("npu").engine.info.decode_device == "npu-emulated"
    assert_same(model, expected, ids)
    assert torch.equal(model.cpu()(ids).logits, on_the_cpu)


@pytest.mark.slow
def test_more_room(folders, ids):
    model = load(folders["llama"], device_map="npu", load_in_low_bit="q4_k", threads=1)
    expected, before = model(ids).logits, model.engine.info.cache_tokens
    model(torch.arange(3, 93).view(6, 15))
    assert model.engine.info.cache_tokens > before
    assert_same(model, expected, ids)


@pytest.mark.parametrize("low_bit", [None, pytest.param("sym_int4", marks=pytest.mark.slow)])
def test_a_save_holds_what_the_npu_runs(low_bit, folders, tmp_path, ids):
    model = load(folders["llama"], device_map="npu", load_in_low_bit=low_bit, **SMALL)
    model.save_low_bit(tmp_path / "saved")
    again = AutoModelForCausalLM.load_low_bit(tmp_path / "saved", device_map="npu", threads=1)
    expected = model(ids).logits
    assert (again(ids).logits - expected).norm() < 0.02 * expected.norm()


@pytest.mark.slow
def test_a_model_from_transformers_is_read_again(folders, ids):
    expected = load(folders["llama"], device_map="npu", **SMALL)(ids).logits
    for model in (
        optimize_model(transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])),
        load(folders["llama"], initializer_range=0.5, **SMALL),
    ):
        assert model.to("npu").engine.info.decode_device == "npu-emulated"
        assert_same(model, expected, ids)


def test_with_no_source_the_model_stays(folders, make, tmp_path, ids):
    edited = transformers.AutoModelForCausalLM.from_pretrained(folders["llama"])
    edited.lm_head.weight.data[7] = 0
    folder = shutil.copytree(folders["llama"], tmp_path / "model")
    cases = {
        "only in memory": optimize_model(make("llama")),
        "not those of its checkpoint": optimize_model(edited),
        "has changed": load(folder, **SMALL),
    }
    shutil.rmtree(folder)
    for reason, model in cases.items():
        expected = model(ids).logits
        with pytest.warns(NybbleWarning, match=f"stays on the CPU.*{reason}.*nybble.compile"):
            model.to("npu")
        assert torch.equal(model(ids).logits, expected)
