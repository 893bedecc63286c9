"""What the PyTorch layer builds on: tensors in memory, splices and the standalone linear layer."""

import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import nybble
import pytest
from core_support import CONFIG, IDS, from_tensors, run_python, tiny_folder, tiny_tensors
from nybble import _core
from safetensors import safe_open

TYPES = ["sym_int4", "sym_int8", "fp16", "bf16", "f32"]


def encodings(folder):
    with safe_open(folder / "nybble.safetensors", "numpy") as file:
        matrices = json.loads(file.metadata()["matrices"])
    return {name.removesuffix(".weight"): entry["encoding"] for name, entry in matrices.items()}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_state_dict_gives_the_logits_of_transformers(family, dtype):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 100}
    config = AutoConfig.for_model(
        **(CONFIG if family == "llama" else {"model_type": family} | sizes)
    )
    reference = AutoModelForCausalLM.from_config(config).eval().to(getattr(torch, dtype))
    tensors = {
        name: (tensor.view(torch.int16) if dtype == "bfloat16" else tensor).numpy()
        for name, tensor in reference.state_dict().items()
    }
    ours = from_tensors(tensors, config.to_dict(), low_bit="f32").logits(IDS)
    floats = AutoModelForCausalLM.from_config(config).eval().float()  # with unrounded buffers
    floats.load_state_dict(reference.state_dict())
    theirs = floats(torch.tensor([IDS])).logits[0].detach().numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("low_bit", ["auto", "f32"])
def test_the_tensors_are_let_go(low_bit, tmp_path, monkeypatch):
    expected = nybble.load(tiny_folder(tmp_path / "tiny"), low_bit=low_bit).logits(IDS)
    (tmp_path / "generation_config.json").write_text("not this model's")
    monkeypatch.chdir(tmp_path)
    tensors = tiny_tensors()
    model = from_tensors(tensors, low_bit=low_bit)
    references = [weakref.ref(tensor) for tensor in tensors.values()]
    for name in tensors:
        tensors[name].fill(np.nan)
    del tensors
    assert all(reference() is None for reference in references)
    assert model.info.folder is None
    assert np.array_equal(model.logits(IDS), expected)

    model.save("out")
    again = nybble.load("out")
    assert np.array_equal(again.logits(IDS), expected)


def test_bad_tensors_are_named():
    name = "model.layers.1.mlp.up_proj.weight"
    good = tiny_tensors()
    for bad in (good[name].T.copy(), good[name].astype(np.float64), good[name] * np.inf):
        with pytest.raises(nybble.Error, match=name):
            from_tensors(good | {name: bad})
    with pytest.raises(nybble.UnsupportedError, match="mamba"):
        from_tensors(good, {"model_type": "mamba"})


@pytest.mark.parametrize("tied", [False, True])
def test_modules_stay_in_floats(tied, tmp_path):
    source = tiny_folder(tmp_path / "tiny", tied)
    head = "model.embed_tokens" if tied else "lm_head"
    flags = ["--low-bit", "sym_int4", "--keep-float", "lm_head", "--keep-float", "0.self_attn.q"]
    run_python("-m", "nybble", "convert", source, tmp_path / "kept", *flags)
    floats = {name for name, kind in encodings(tmp_path / "kept").items() if kind != "sym_int4"}
    assert floats == {head, "model.layers.0.self_attn.q_proj"}
    assert nybble.info(tmp_path / "kept").low_bit == "sym_int4"

    nybble.load(source, low_bit="sym_int4", mixed_precision=True).save(tmp_path / "mixed")
    others = {name: kind for name, kind in encodings(tmp_path / "mixed").items() if "4" not in kind}
    assert others == {head: "sym_int8"}


def test_an_option_that_can_do_nothing_warns(tmp_path):
    source = tiny_folder(tmp_path / "tiny")
    nybble.convert(source, tmp_path / "saved", low_bit="sym_int4")
    with pytest.warns(nybble.NybbleWarning, match="no module's path"):
        nybble.info(source, keep_float="weight")
    for options in ({"keep_float": "mlp"}, {"mixed_precision": True}):
        with pytest.warns(nybble.NybbleWarning, match="needs the original"):
            nybble.info(tmp_path / "saved", **options)


def test_spliced_embeddings_stand_for_their_ids():
    model = from_tensors(tiny_tensors())
    request = _core.Request()
    request.prompt = IDS[:2] + [0] * 4
    request.add_splice(2, model._core.embeddings(IDS[2:]))
    request.max_tokens, request.logits_from = 0, 0
    rows = [event.logits for event in model._core.submit(request) if event.kind == "logits"]
    assert np.array_equal(rows, model.logits(IDS))

    request.add_splice(0, np.zeros((2, 32), np.float32))
    with pytest.raises(ValueError, match="wide"):
        model._core.submit(request)
    with pytest.raises(ValueError, match="100"):
        model._core.embeddings([100])


@pytest.mark.parametrize("low_bit", TYPES)
def test_linear_agrees_with_numpy_at_any_shape(low_bit):
    random = np.random.default_rng(1)
    weight_error = {"sym_int4": 0.12, "sym_int8": 0.008, "fp16": 4e-4, "bf16": 3e-3, "f32": 0}
    for rows in [0, 1, 7, 65, 600]:
        outputs, inputs = map(int, random.integers(1, 200, 2))
        weight, x, bias = (
            random.standard_normal(shape, np.float32)
            for shape in [(outputs, inputs), (rows, inputs), outputs]
        )
        layer = _core.Linear.quantize(weight, low_bit)
        rounded = layer.dequantize()
        assert np.linalg.norm(rounded - weight) <= weight_error[low_bit] * np.linalg.norm(weight)
        # The integer kernels also round the input, to 8 bits.
        limit = (0.04 if "int" in low_bit else 1e-5) * inputs**0.5
        np.testing.assert_allclose(layer(x, bias), x @ rounded.T + bias, atol=limit)
        copy = _core.Linear.from_packed(layer.packed, low_bit, outputs, inputs)
        assert np.array_equal(copy(np.asfortranarray(x)), layer(x))


def test_linear_is_safe_from_threads():
    random = np.random.default_rng(2)
    weights = [random.standard_normal((50, 40 * n), np.float32) for n in range(1, 9)]

    def work(weight):
        layer = _core.Linear.quantize(weight, "sym_int4")
        return [layer(weight) for _ in range(5)]

    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(work, weights)), list(map(work, weights)))


def test_linear_refuses_wrong_sizes():
    ones = np.ones((4, 8), np.float32)
    layer = _core.Linear.quantize(ones, "sym_int8")
    for call in (
        lambda: layer(ones.T),
        lambda: layer(ones, ones[0]),
        lambda: _core.Linear.quantize(ones[0], "sym_int8"),
        lambda: _core.Linear.quantize(ones[:0], "sym_int8"),
        lambda: _core.Linear.quantize(ones, "nf5"),
        lambda: _core.Linear.from_packed(layer.packed[1:], "sym_int8", 4, 8),
        lambda: _core.Linear.from_packed(layer.packed, "sym_int8", -4, 8),
    ):
        with pytest.raises(nybble.InvalidArgumentError):
            call()
