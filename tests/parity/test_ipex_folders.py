"""Folders of IPEX-LLM's save_low_bit. The slow tests make them with the package itself."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import publisher_models
import pytest
import test_hybrid_families
import torch
from quantized_models import (
    LLAMA,
    assert_same_values,
    edit_json,
    exact_values,
    logprob_error,
    save_random_model,
    saved_tensors,
    write_folder,
)
from safetensors.torch import load_file
from test_families import run  # noqa: F401
from transformers import AutoModelForCausalLM

TYPE = "bigdl_transformers_low_bit"
BLOCK_BYTES = {"sym_int4": 34, "asym_int4": 36, "sym_int5": 42, "asym_int5": 44, "sym_int8": 68}
WIDE = LLAMA | {"intermediate_size": 192}
QWEN2 = LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True}
PROMPT = list(range(3, 43))


def dequantize(kind, data, shape):
    """Padded columns are left out."""
    data = data.numpy()
    if kind.endswith("_k"):
        values = gguf.dequantize(data, gguf.GGMLQuantizationType[kind.upper()])
    elif kind == "sym_int8":
        blocks = data.reshape(-1, 68)
        values = blocks[:, :4].copy().view("f4") * blocks[:, 4:].view("i1")
    else:
        blocks = data.reshape(-1, BLOCK_BYTES[kind])
        scale, offset = blocks[:, :4].copy().view("f2").T[:, :, None]
        codes = np.hstack([blocks[:, -32:] & 15, blocks[:, -32:] >> 4]).astype("f4")
        if kind.endswith("5"):
            codes += 16 * np.unpackbits(blocks[:, -40:-32], axis=1, bitorder="little")
        middle = 2 ** (int(kind[-1]) - 1)
        values = scale * codes + offset if kind.startswith("asym") else scale * (codes - middle)
    return torch.from_numpy(values.reshape(shape[0], -1)[:, : shape[1]].copy())


def random_blocks(kind, weights):
    blocks = torch.randint(256, (weights // 64, BLOCK_BYTES[kind]), dtype=torch.uint8)
    scales = (1 + torch.rand(len(blocks), 1)) / 5 / 2 ** int(kind[-1])
    if kind == "sym_int8":
        blocks[:, :4] = scales.view(torch.uint8)
    else:
        header = torch.hstack([scales, -scales * 2 ** (int(kind[-1]) - 1)]).half().view(torch.uint8)
        size = 4 if kind.startswith("asym") else 2
        blocks[:, :size] = header[:, :size]
    return blocks.flatten()


def imitate(root, kind):
    """A Qwen2 with IPEX-LLM's rewrites, and the float folder that it stands for."""
    config = QWEN2 | {"tie_word_embeddings": False}
    plain = load_file(save_random_model(root / "float", config) / "model.safetensors")
    stored = dict(plain)
    for name, tensor in plain.items():
        if name.endswith(("proj.weight", "lm_head.weight")):
            rows, columns = (256 if side == 160 else side for side in tensor.shape)
            stored[name] = random_blocks(kind, rows * columns)
            plain[name] = dequantize(kind, stored[name], (rows, tensor.shape[1]))[: len(tensor)]
    for name in [name for name in stored if "q_proj" in name]:
        parts = [stored.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        stored[name.replace("q_proj", "qkv_proj")] = torch.cat(parts)
    (folder := root / "ipex").mkdir()
    torch.save(stored, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config | {TYPE: kind}))
    return folder, write_folder(root / "plain", config, plain)


def assert_equals_its_dequantization(nybble, folder, plain):
    expected = exact_values(nybble, plain)
    assert_same_values(exact_values(nybble, folder), expected)
    saved, _, messages = saved_tensors(nybble, folder, "auto")
    assert "requantiz" not in messages
    assert TYPE not in json.loads((saved / "config.json").read_text())
    kept = exact_values(nybble, saved)
    names = [
        name for name in expected if ("attn" in name or "attention" in name) and "conv" not in name
    ]
    assert_same_values(
        {name: kept[name] for name in names}, {name: expected[name] for name in names}
    )


@pytest.mark.parametrize("kind", BLOCK_BYTES)
def test_each_type(nybble, tmp_path, kind):
    assert_equals_its_dequantization(nybble, *imitate(tmp_path, kind))


def test_what_cannot_be_read_is_named(nybble, tmp_path):
    folder, _ = imitate(tmp_path, "sym_int4")
    settings = (folder / "config.json").read_text()
    for changes, named in (
        ({TYPE: "nf4"}, f"{TYPE} is nf4"),
        ({TYPE: "sym_int4_rtn"}, "sym_int4_rtn"),
        ({TYPE: "asym_int4"}, "is not how IPEX-LLM"),
        ({"num_key_value_heads": 1}, "qkv_proj"),
        ({"intermediate_size": 300}, "mlp."),
    ):
        edit_json(folder / "config.json", **changes)
        assert named in nybble("info", folder, status=1).stderr
        (folder / "config.json").write_text(settings)


def test_the_folder_of_optimize_model(nybble, tmp_path):
    folder, plain = imitate(tmp_path, "sym_int4")
    (folder / "config.json").write_text((plain / "config.json").read_text())
    (folder / "bigdl_config.json").write_text(json.dumps({TYPE: "sym_int4"}))
    assert_same_values(exact_values(nybble, folder), exact_values(nybble, plain))


@pytest.mark.parametrize("scaled", [False, True])
def test_a_minicpm_folder_must_say_which_release_saved_it(nybble, run, tmp_path, scaled):  # noqa: F811
    source, folder = tmp_path / "float", tmp_path / "ipex"
    reference = publisher_models.minicpm(source)
    config = json.loads((source / "config.json").read_text())
    stored = load_file(source / "model.safetensors")
    for name in list(stored):
        if scaled and name.endswith(("o_proj.weight", "down_proj.weight")):
            stored[name] *= config["scale_depth"] / config["num_hidden_layers"] ** 0.5
        if "q_proj" in name:
            parts = [stored.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
            stored[name.replace("q_proj", "qkv_proj")] = torch.cat(parts)
    write_folder(folder, config | {"model_type": "minicpm", TYPE: "bf16"}, stored)
    assert "residual_scale_in_weights is missing" in nybble("info", folder, status=1).stderr
    edit_json(folder / "config.json", residual_scale_in_weights=scaled)
    np.testing.assert_allclose(run(folder, PROMPT, 1)[1], reference(PROMPT, []), atol=1e-3)


def native(config):
    return lambda folder: save_random_model(folder, config)


# A maker of the float folder, the type, and other options of from_pretrained.
CASES = {
    **{kind: (native(WIDE), kind, {}) for kind in BLOCK_BYTES},
    "q5_k": (native(WIDE | {"hidden_size": 256}), "q5_k", {}),
    "q6_k": (native(WIDE | {"hidden_size": 256}), "q6_k", {}),
    "not-rewritten": (native(WIDE), "sym_int4", {"optimize_model": False}),
    "mistral-float-mlp": (native(LLAMA | {"model_type": "mistral"}), "sym_int4", {}),
    "qwen2-padded-tied": (native(QWEN2), "asym_int4", {}),
    "head-in-8-bits": (native(WIDE), "sym_int4", {"mixed_precision": True}),
    "head-in-6-bits": (native(WIDE | {"hidden_size": 256}), "sym_int4", {"mixed_precision": True}),
    "phi3": (native(WIDE | {"model_type": "phi3"}), "sym_int4", {}),
    "chatglm": (lambda f: publisher_models.chatglm(f, padded_vocab_size=65024), "sym_int4", {}),
    "baichuan2": (lambda f: publisher_models.baichuan(f, vocab_size=125696), "sym_int4", {}),
    "yuan": (test_hybrid_families.yuan, "sym_int4", {}),
    "minicpm": (publisher_models.minicpm, "sym_int8", {}),
}


@pytest.fixture(scope="module")
def save_with_ipex():
    """The first call makes the package's environment, which the benchmark shares."""
    here = Path(__file__).parent
    script = "from bench.peers.contenders.ipex_llm import ENVIRONMENT; print(ENVIRONMENT.python())"
    python = subprocess.check_output([sys.executable, "-c", script], cwd=here.parents[1], text=True)

    def save(jobs):
        command = [python.strip(), here / "ipex_saver.py", json.dumps(jobs, default=str)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]

    return save


@pytest.fixture(scope="module")
def real_folders(save_with_ipex, tmp_path_factory):
    roots = {name: tmp_path_factory.mktemp(name) for name in CASES}
    jobs = []
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        for module in (publisher_models, test_hybrid_families):
            patch.setattr(module, "WIDTH", 64)
            patch.setattr(module, "INNER", 128)
        for name, (make, kind, options) in CASES.items():
            make(source := roots[name] / "float")
            jobs.append(
                {"source": source, "target": roots[name] / "ipex", "low_bit": kind} | options
            )
    save_with_ipex(jobs)
    return roots


def plain_dequantization(source, folder):
    config = json.loads((source / "config.json").read_text()) | {"tie_word_embeddings": False}
    tensors = load_file(source / "model.safetensors")
    for name, (kind, data) in torch.load(folder / "blocks.torch").items():
        original = tensors.get(name, tensors.get("model.embed_tokens.weight"))
        tensors[name] = dequantize(kind, data, original.shape)
    if config["model_type"] == "baichuan":
        tensors["lm_head.weight.normalized"] = tensors.pop("lm_head.weight")
    return write_folder(folder.with_name("plain"), config, tensors)


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name != "minicpm"])
def test_a_real_folder(nybble, run, real_folders, name):  # noqa: F811
    folder = real_folders[name] / "ipex"
    assert_equals_its_dequantization(
        nybble, folder, plain_dequantization(real_folders[name] / "float", folder)
    )
    if (folder / "logits.torch").exists():
        # IPEX-LLM rounds its activations to 8 bits, which costs up to 0.04 here.
        theirs = torch.load(folder / "logits.torch").numpy()
        assert relative_error(run(folder, PROMPT, 1)[1], theirs) < 0.06


@pytest.mark.slow
def test_minicpm_is_not_scaled_twice(nybble, run, real_folders):  # noqa: F811
    root = real_folders["minicpm"]
    edit_json(root / "ipex/config.json", residual_scale_in_weights=True)
    expected = run(root / "float", PROMPT, 1)[1]
    for folder in (root / "ipex", saved_tensors(nybble, root / "ipex", "f32")[0]):
        assert relative_error(run(folder, PROMPT, 1)[1], expected) < 0.02


@pytest.mark.slow
def test_a_real_model(nybble, save_with_ipex, smollm2, tmp_path):
    folder = tmp_path / "ipex"
    save_with_ipex([{"source": smollm2, "target": folder, "low_bit": "sym_int4"}])
    plain = plain_dequantization(smollm2, folder)
    original = load_file(smollm2 / "model.safetensors")
    for name, tensor in load_file(plain / "model.safetensors").items():
        # A whole step, since the levels reach 8 steps one way and only 7 the other.
        blocks = original.get(name, original["model.embed_tokens.weight"]).float().view(-1, 64)
        step = blocks.abs().amax(1, keepdim=True) / 8
        assert ((tensor.view(-1, 64) - blocks).abs() <= 1.01 * step).all(), name

    reference = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32)
    with torch.no_grad():
        ours = reference(torch.tensor([PROMPT])).logits[0].numpy()
    # At a few positions of this prompt, rounding the activations to 8 bits as IPEX-LLM does changes
    # the logits altogether.
    theirs = torch.load(folder / "logits.torch").numpy()
    assert np.median(list(map(relative_error, ours, theirs))) < 0.06
    assert logprob_error(nybble, folder, reference, "--low-bit", "f32") < 1e-3
    question = "What is the capital of France?"
    assert "Paris" in nybble("run", folder, "-p", question, "-n", 12, "--temperature", 0).stdout
