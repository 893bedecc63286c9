"""Saved models, read by the safetensors package and by docs/reference/saved-format.md alone."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM

VERSION_1 = Path(__file__).resolve().parents[1] / "api/saved-v1"
R, K = np.indices((16, 32))


def small_floats(exponent_bits, mantissa_bits):
    exponent, mantissa = np.divmod(
        np.arange(2 ** (exponent_bits + mantissa_bits)), 2**mantissa_bits
    )
    power = 2.0 ** (np.maximum(exponent, 1) - (2 ** (exponent_bits - 1) - 1))
    magnitudes = ((exponent > 0) + mantissa / 2**mantissa_bits) * power
    return np.concatenate([magnitudes, -magnitudes])


def centred(bits):
    return range(-(2 ** (bits - 1)), 2 ** (bits - 1))


IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
NF4 = (-127, -88, -67, -50, -36, -23, -12, 0, 10, 20, 31, 43, 56, 71, 92, 127)
# Levels, the types of scale and offset, and the count and bits of sub-scales.
ENCODINGS = {
    **{f"sym_int{n}": (centred(n), "f2", None, 0, 0) for n in (4, 5, 6, 8)},
    **{f"asym_int{n}": (range(2**n), "f2", "f2", 0, 0) for n in (4, 5)},
    **{f"zero_int{n}": (range(2**n), "f2", "u1", 0, 0) for n in (4, 8)},
    **{f"zero_int{n}_f32": (range(2**n), "f4", "u1", 0, 0) for n in (4, 8)},
    **{f"q{n}_k": (range(2**n), "f2", "f2", 8, 6) for n in (4, 5)},
    "q2_k": (range(4), "f2", "f2", 16, 4),
    "q3_k": (centred(3), "f2", None, 16, 6),
    "q6_k": (centred(6), "f2", None, 16, 8),
    "iq4_nl": (IQ4, "f2", None, 0, 0),
    "iq4_xs": (IQ4, "f2", None, 8, 8),
    "nf3": ((-127, -61, -28, 0, 20, 43, 71, 127), "f2", None, 0, 0),
    "nf4": (NF4, "f2", None, 0, 0),
    "fp4": (2 * small_floats(2, 1), "f2", None, 0, 0),
    "mxfp4": (2 * small_floats(2, 1), "u1", None, 0, 0),
    "fp6": (8 * small_floats(2, 3), "f2", None, 0, 0),
    "fp8_e4m3": (small_floats(4, 3), "f4", None, 0, 0),
    "fp8_e5m2": (small_floats(5, 2), "f4", None, 0, 0),
}


def read_codes(take, name, bits):
    if name.startswith("fp8"):
        return take(512, "u1")[16 * K + R]
    codes, done = 0, 0
    for b in {2: [2], 3: [2, 1], 4: [4], 5: [4, 1], 6: [4, 2], 8: [8]}[bits]:
        p = b * (K // 4)
        codes |= (
            take(64 * b, "u1").astype(int)[64 * (p // 8) + 4 * R + K % 4] >> p % 8
        ) % 2**b << done
        done += b
    return codes ^ 128 if bits == 8 else codes


def read_span(take, name, blocks):
    levels, scale_type, offset_type, groups, sub_bits = ENCODINGS[name]
    scale = take(16, scale_type).astype(np.float32)[:, None]
    if scale_type == "u1":
        scale = np.exp2(scale - 128)
    offset = take(16, offset_type).astype(np.float32)[:, None] if offset_type else 0
    if groups:
        count = groups * (2 if offset_type else 1)
        words = take(2 * count * sub_bits, "u1").reshape(-1, 16, 4).transpose(1, 0, 2)
        stream = np.unpackbits(words.reshape(16, -1), axis=1, bitorder="little")
        values = 2 ** np.arange(sub_bits)
        values[-1] *= 1 if offset_type else -1
        subs = (
            (stream.reshape(16, count, sub_bits) @ values)
            .astype(np.float32)
            .repeat(256 // groups, 1)
        )
        scale, offset = (x[:, : 32 * blocks] for x in (scale * subs, offset * subs[:, -256:]))
    bits = len(levels).bit_length() - 1
    level = np.float32(levels)[np.hstack([read_codes(take, name, bits) for _ in range(blocks)])]
    return scale * (level - offset) if offset_type == "u1" else scale * level + offset


def decode(data, encoding, rows, columns):
    panels, blocks, used = -(-rows // 16), -(-columns // 32), 0

    def take(count, dtype):
        nonlocal used
        values = np.frombuffer(data, f"<{dtype}", count, used)
        used += values.nbytes
        return values

    name, group, by_row = re.fullmatch(r"(.*?)(?:_g(\d+)|(_row))?", encoding).groups()
    if name in ENCODINGS:
        usual = blocks if by_row or name.startswith("fp8") else 8 if ENCODINGS[name][3] else 1
        span = int(group) // 32 if group else usual
        lengths = [min(span, blocks - first) for first in range(0, blocks, span)]
        weights = np.block([[read_span(take, name, n) for n in lengths] for _ in range(panels)])
    else:
        floats = take(512 * panels * blocks, {"fp16": "f2", "bf16": "u2", "f32": "f4"}[name])
        floats = (floats.astype(np.uint32) << 16).view(np.float32) if name == "bf16" else floats
        weights = floats.reshape(panels, -1, 16).transpose(0, 2, 1).reshape(16 * panels, -1)
    assert len(data) == -(-used // 64) * 64
    return weights.astype(np.float32)[:rows, :columns]


@pytest.fixture(scope="module")
def wide_gpt2(tmp_path_factory):
    """Its down projection has a whole span of 256 columns, and a short one."""
    folder = tmp_path_factory.mktemp("wide")
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(VERSION_1, n_inner=330)
    AutoModelForCausalLM.from_config(config, dtype="float32").save_pretrained(folder)
    return folder


@pytest.mark.parametrize("low_bit", [*ENCODINGS, "asym_int4_g96", "nf4_row", "fp8_e4m3_g128"])
def test_each_encoding_lies_as_the_docs_specify(nybble, wide_gpt2, tmp_path, low_bit):
    nybble("convert", wide_gpt2, tmp_path / "saved", "--low-bit", low_bit)
    nybble("convert", tmp_path / "saved", tmp_path / "decoded", "--low-bit", "f32")
    ours, expected = (read_saved_gpt2(tmp_path / name) for name in ("decoded", "saved"))
    for name, tensor in expected.items():
        assert torch.equal(ours[name], tensor), name


def test_transforms_are_as_the_docs_specify(nybble, wide_gpt2, tmp_path):
    nybble("convert", wide_gpt2, tmp_path / "saved")
    nybble("convert", tmp_path / "saved", tmp_path / "decoded", "--low-bit", "f32")
    ours, expected = (read_saved_gpt2(tmp_path / name) for name in ("decoded", "saved"))
    assert any(name.endswith(".input_scales") for name in expected)
    for name, tensor in ours.items():
        torch.testing.assert_close(tensor, expected[name], rtol=0, atol=1e-6)


def untransformed(matrix, transform, tensors):
    if transform.get("hadamard"):
        signs = np.array([[(-1) ** (i & j).bit_count() for j in range(32)] for i in range(32)])
        for first in range(0, matrix.shape[1] - 31, 32):
            matrix[:, first : first + 32] = matrix[:, first : first + 32] @ signs / 32**0.5
    if "scales" in transform:
        matrix *= tensors[transform["scales"]]
    return matrix[:, tensors[transform["order"]].argsort()] if "order" in transform else matrix


def read_saved_gpt2(folder):
    """The state dict of transformers."""
    with safe_open(folder / "nybble.safetensors", "np") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    version = "1" if folder.name.startswith(VERSION_1.name) else "2"
    assert (metadata["format"], metadata["format_version"]) == ("nybble", version)
    for name, entry in json.loads(metadata["matrices"]).items():
        transform = entry.pop("transform", {})
        matrix = untransformed(decode(tensors[name], **entry), transform, tensors)
        tensors[name] = matrix.T if ".c_" in name else matrix
    for name in [name[:-2] for name in tensors if name.endswith("weight.0")]:
        tensors[name] = np.hstack([tensors.pop(f"{name}.{part}") for part in range(3)])
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"].copy()
    if "selector.outliers" in tensors:
        columns = tensors.pop("selector.outliers").argmax(1)
        tensors["lm_head.weight"][:, columns] = tensors.pop("transformer.wte.weight.outliers")
    return {name: torch.tensor(tensor) for name, tensor in tensors.items()}


def transformers_model(folder):
    config = AutoConfig.from_pretrained(folder, tie_word_embeddings=False)
    model = AutoModelForCausalLM.from_config(config, dtype="float32")
    model.load_state_dict(read_saved_gpt2(folder))
    return model.eval()


@pytest.mark.parametrize(
    "folder", [VERSION_1.with_name(f"saved-{name}") for name in ("v1", "v1-outliers", "v2")]
)
def test_each_version_expects_the_logits_of_transformers(folder):
    expected = json.loads(folder.with_suffix(".json").read_text())
    logits = transformers_model(folder)(torch.tensor([expected["prompt"]])).logits[0, -1]
    np.testing.assert_allclose(logits.detach(), expected["last_logits"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("low_bit", "error"),
    [("sym_int4", 0.12), ("sym_int8", 0.01), ("fp16", 1e-3), ("bf16", 4e-3), ("f32", 0)],
)
def test_convert_writes_what_the_docs_specify(nybble, tmp_path, low_bit, error):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(VERSION_1), dtype="float32")
    model.save_pretrained(tmp_path / "source")
    saved = tmp_path / "saved"
    nybble("convert", tmp_path / "source", saved, "--low-bit", low_bit)

    tensors = read_saved_gpt2(saved)
    for name, original in model.state_dict().items():
        assert (tensors[name] - original).norm() <= error * original.norm(), name

    raw = (saved / "nybble.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    entries = json.loads(raw[8:start]).values()
    assert {(start + e["data_offsets"][0]) % 64 for e in entries if e.get("dtype") == "U8"} == {0}

    with pytest.raises(OSError, match=r"model\.safetensors"):
        AutoModelForCausalLM.from_pretrained(saved)
