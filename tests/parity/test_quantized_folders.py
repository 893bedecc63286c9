"""GPTQ, AWQ and FP8 folders against their plain dequantization."""

import json

import numpy as np
import pytest
import torch
from quantized_models import (
    FLOAT_TABLES,
    LLAMA,
    assert_same_values,
    awq,
    compressed_tensors,
    edit_json,
    edit_tensors,
    exact_values,
    fp8,
    gptq,
    logprob_error,
    quantize_folder,
    saved_tensors,
    write_folder,
)
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCKS = fp8(FP8 | {"weight_block_size": [128, 128]}, "weight_scale_inv", (128, 128))
GPT2 = {"model_type": "gpt2", "vocab_size": 101, "n_embd": 64, "n_head": 2, "n_layer": 1}
UP = "model.layers.0.mlp.up_proj"

# A writer, the encoding that its widest matrix must get, and a family other than Llama.
CASES = {
    "gptq": (gptq(), "zero_int4_g64"),
    "gptq-symmetric": (gptq(sym=True, group_size=32), "sym_int4"),
    "gptq-by-gptqmodel": (gptq(writer="gptqmodel", group_size=128), "zero_int4_g128"),
    "gptq-v2-act-order": (gptq(writer="v2", desc_act=True), "zero_int4_g64"),
    "gptq-8-bits": (gptq(bits=8, desc_act=True, group_size=32), "zero_int8"),
    "gptq-8-bits-symmetric": (gptq(bits=8, sym=True, group_size=-1), "sym_int8_row"),
    "gptq-bf16-scales": (gptq(dtype=torch.bfloat16, group_size=96), "zero_int4_f32_g96"),
    "gptq-fused": (gptq(desc_act=True), "zero_int4_g64", LLAMA | {"model_type": "phi3"}),
    "gptq-conv1d": (gptq(group_size=32), "zero_int4", GPT2),
    "awq": (awq(), "zero_int4", LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True}),
    "fp8-blocks": (BLOCKS, "fp8_e4m3_g128"),
    "fp8-tensor": (fp8(FP8, "weight_scale", dtype=torch.float8_e5m2), "fp8_e5m2"),
    "fbgemm": (fp8({"quant_method": "fbgemm_fp8"}, "weight_scale", (1, None)), "fp8_e4m3"),
    "compressed-channels": (
        fp8(compressed_tensors(), "weight_scale", (1, None), scale_dtype=torch.bfloat16),
        "fp8_e4m3",
    ),
    "compressed-blocks": (
        fp8(compressed_tensors(block_structure=[48, 64]), "weight_scale", (48, 64)),
        "fp8_e4m3_g64",
    ),
}


def encodings(folder):
    with (folder / "nybble.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    table = json.loads(header["__metadata__"]["matrices"])
    return {name: entry["encoding"] for name, entry in table.items()}


def test_a_group_size_that_misses_the_quantized_matrices_is_said(nybble, tmp_path):
    folder, plain = quantize_folder(tmp_path, *gptq())
    assert "only to the matrices in floats" in nybble("info", folder, "--group-size", 32).stderr
    assert "group size" not in nybble("info", plain, "--group-size", 32).stderr


@pytest.mark.parametrize("name", CASES)
def test_a_folder_equals_its_dequantization(nybble, tmp_path, name):
    writer, encoding, *config = CASES[name]
    folder, plain = quantize_folder(tmp_path, *writer, *config)
    expected = exact_values(nybble, plain)
    assert_same_values(exact_values(nybble, folder), expected)

    # By default the codes stay as they are, through a saved model too.
    saved, _, messages = saved_tensors(nybble, folder, "auto")
    assert "requantiz" not in messages
    assert "quantization_config" not in json.loads((saved / "config.json").read_text())
    layers = {name: kind for name, kind in encodings(saved).items() if ".0." in name}
    assert (
        next(kind for name, kind in layers.items() if "down" in name or "mlp.c_proj" in name)
        == encoding
    )
    kept = exact_values(nybble, saved)
    assert_same_values(
        {name: kept[name] for name in layers}, {name: expected[name] for name in layers}
    )

    reference = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32)
    assert logprob_error(nybble, folder, reference, *FLOAT_TABLES) < 0.2


@pytest.mark.parametrize("group_size", [16, 40])
def test_groups_that_no_encoding_holds_stay_unquantized(nybble, tmp_path, group_size):
    folder, plain = quantize_folder(tmp_path, *gptq(group_size=group_size, desc_act=True))
    expected = exact_values(nybble, plain)
    assert_same_values(exact_values(nybble, folder), expected)
    saved, _, _ = saved_tensors(nybble, folder, "auto")
    name = f"{UP}.weight"
    assert encodings(saved)[name] == "fp16"
    np.testing.assert_array_equal(exact_values(nybble, saved)[name], expected[name].astype("f2"))
    assert "requantizing" in saved_tensors(nybble, folder, "sym_int4")[2]


@pytest.mark.parametrize(
    ("writer", "file", "settings"),
    [
        (gptq(), "quantize_config.json", {"bits": 4, "group_size": 64, "desc_act": False}),
        (awq(), "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
    ],
)
def test_the_first_folders_of_each_tool(nybble, tmp_path, writer, file, settings):
    """Their settings have a file of their own, the weights another name, and there is no g_idx."""
    folder, plain = quantize_folder(tmp_path, *writer)
    (folder / "config.json").write_text(json.dumps(LLAMA))
    (folder / file).write_text(json.dumps(settings))
    tensors = load_file(folder / "model.safetensors")
    torch.save({k: v for k, v in tensors.items() if "g_idx" not in k}, folder / "model-4bit.pt")
    (folder / "model.safetensors").unlink()
    assert_same_values(exact_values(nybble, folder), exact_values(nybble, plain))


def test_a_module_may_have_its_own_bits(nybble, tmp_path):
    (narrow, settings), (wide, _) = gptq(), gptq(bits=8, group_size=32)
    folder, plain = quantize_folder(
        tmp_path, lambda w: (wide if len(w) == 64 else narrow)(w), settings
    )
    assert_same_values(exact_values(nybble, folder), exact_values(nybble, plain))


def test_fp8_blocks_equal_those_of_transformers(nybble, tmp_path):
    fine_grained = pytest.importorskip("transformers.integrations.finegrained_fp8")
    config = LLAMA | {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
    folder, _ = quantize_folder(tmp_path, *BLOCKS, config)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        pair = {"weight": tensors[name], "weight_scale_inv": tensors.pop(f"{name}_scale_inv")}
        tensors[name] = fine_grained.Fp8Dequantize(None).convert(pair)["weight"]
        del tensors[name.replace("weight", "input_scale")]
    theirs = write_folder(tmp_path / "theirs", config, tensors)
    assert_same_values(exact_values(nybble, folder), exact_values(nybble, theirs))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method is bitsandbytes"),
        ({"bits": 4, "group_size": 64}, "MLX"),
        ({"quant_method": "gptq", "bits": 3}, "bits is 3"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "checkpoint_format is marlin"),
        ({"quant_method": "gptq", "is_marlin_format": True}, "marlin"),
        ({"quant_method": "awq", "version": "gemv"}, "version is gemv"),
        (compressed_tensors() | {"format": "pack-quantized"}, "format is pack-quantized"),
        (compressed_tensors(type="int"), "type is int"),
        (compressed_tensors() | {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_other_kinds_are_refused_by_name(nybble, tmp_path, settings, named):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": settings}))
    message = nybble("info", tmp_path, status=1).stderr
    assert named in message
    assert "original model" in message


def changed(key, change):
    return lambda tensors: tensors.update(
        {f"{UP}.{key}": change(tensors[f"{UP}.{key}"]).contiguous()}
    )


@pytest.mark.parametrize(
    ("writer", "edit", "named"),
    [
        (gptq(), lambda tensors: tensors.pop(f"{UP}.qzeros"), "qzeros"),
        (gptq(desc_act=True), lambda tensors: tensors.pop(f"{UP}.g_idx"), "g_idx"),
        (gptq(), changed("g_idx", lambda groups: groups + 1), "names group 2 of 2"),
        (gptq(), changed("g_idx", lambda groups: groups - 1), "names group -1"),
        (gptq(), changed("qweight", lambda words: words[1:]), "qweight"),
        (gptq(), changed("qzeros", lambda words: words.flatten()), "matrix"),
        (gptq(), changed("scales", lambda scales: scales * torch.nan), "not finite"),
        (gptq(), changed("bias", lambda bias: bias + 1), "does not use"),
        (awq(), changed("scales", lambda scales: scales[1:]), "qzeros"),
        (BLOCKS, lambda tensors: tensors.pop(f"{UP}.weight_scale_inv"), "weight_scale"),
        (BLOCKS, changed("weight_scale_inv", lambda _: torch.ones(3, 1)), "blocks"),
    ],
)
def test_a_damaged_module_is_named(nybble, tmp_path, writer, edit, named):
    folder, _ = quantize_folder(tmp_path, *writer, LLAMA | {"num_hidden_layers": 1})
    edit_tensors(folder, edit)
    message = nybble("convert", folder, tmp_path / "out", status=1).stderr
    assert UP in message
    assert named in message


def test_settings_of_other_weights_are_an_error(nybble, tmp_path):
    quantize, settings = awq()
    folder, _ = quantize_folder(tmp_path, quantize, settings | {"group_size": 128})
    assert "group_size of 128" in nybble("info", folder, status=1).stderr
    edit_json(folder / "config.json", quantization_config=gptq()[1])
    assert "qweight" in nybble("info", folder, status=1).stderr
