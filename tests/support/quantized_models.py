"""Writes a float folder again as GPTQ, AWQ or FP8, and as the floats that those codes stand for.

The layouts are those of AutoGPTQ's QuantLinear, GPTQModel, AutoAWQ's WQLinear_GEMM and the FP8
modules of transformers and compressed-tensors.
"""

import json

import numpy as np
import test_families
import torch
from safetensors.torch import load_file, save_file

# No two sides are alike, and the MLP's is no whole number of groups of 64.
LLAMA = {
    **{"model_type": "llama", "vocab_size": 101, "hidden_size": 128, "intermediate_size": 160},
    **{"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2},
    **{"max_position_embeddings": 128, "pad_token_id": 0},
}
# So that all that rounds, beyond the folder's own codes, is the activations.
FLOAT_TABLES = tuple(f"--keep-float={name}" for name in ("embed_tokens", "wte", "lm_head"))
AWQ_OUTPUTS = [0, 2, 4, 6, 1, 3, 5, 7]

save_random_model = torch.no_grad()(test_families.save_random_model)


def write_folder(folder, config, tensors):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    contiguous = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_tensors(folder, edit, name="model.safetensors"):
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / name).items()}
    edit(tensors)
    save_file(tensors, folder / name, metadata={"format": "pt"})


def quantize_folder(root, quantize, settings, config=LLAMA):
    """`quantize(weight)` gives a module's tensors and its floats. Returns both folders."""
    stored = load_file(save_random_model(root / "float", config) / "model.safetensors")
    plain = dict(stored)
    for name in [
        name for name in stored if name.endswith(("proj.weight", "c_attn.weight", "c_fc.weight"))
    ]:
        turn = torch.t if ".c_" in name else torch.clone  # GPT-2's Conv1D
        tensors, floats = quantize(turn(stored.pop(name)))
        plain[name] = turn(floats)
        for key, tensor in tensors.items():
            stored.setdefault(name.removesuffix("weight") + key, tensor)
    quantized = write_folder(root / "quantized", config | {"quantization_config": settings}, stored)
    return quantized, write_folder(root / "plain", config, plain)


def pack_words(fields, bits):
    """Along the last axis, from the low bits up."""
    fields = fields.numpy().astype(np.uint32).reshape(*fields.shape[:-1], -1, 32 // bits)
    words = np.bitwise_or.reduce(fields << np.arange(0, 32, bits, dtype=np.uint32), axis=-1)
    return torch.from_numpy(words.view(np.int32))


def round_to_grid(weight, groups, bits, symmetric, dtype):
    """Codes as [inputs, outputs]; zeros and scales as [groups, outputs]; and the floats."""
    top = 2**bits - 1
    shape = (int(groups.max()) + 1, len(weight))
    scales = (weight.abs().max() * (1 + torch.rand(shape)) / top).to(dtype)
    zeros = torch.full(shape, 2 ** (bits - 1))
    if not symmetric:
        zeros += torch.randint(-2, 3, shape)
        zeros[0, 1::7], zeros[-1, 2::7] = 0, top
    codes = (weight.T / scales[groups].float() + zeros[groups]).round().clamp(0, top).long()
    return codes, zeros, scales, (scales[groups].float() * (codes - zeros[groups])).T


def gptq(bits=4, group_size=64, desc_act=False, sym=False, writer="autogptq", dtype=torch.float16):
    def quantize(weight):
        inputs = weight.shape[1]
        groups = torch.arange(inputs) // (inputs if group_size < 0 else group_size)
        if desc_act:
            groups = groups[torch.randperm(inputs)]
        codes, zeros, scales, floats = round_to_grid(weight, groups, bits, sym, dtype)
        qzeros = {
            "autogptq": pack_words((zeros - 1) % 2**bits, bits),
            "gptqmodel": pack_words(zeros, bits) - pack_words(torch.ones_like(zeros), bits),
            "v2": pack_words(zeros, bits),
        }[writer]
        tensors = {"qweight": pack_words(codes.T, bits).T, "qzeros": qzeros, "scales": scales}
        return tensors | {"g_idx": groups.int(), "bias": torch.zeros(len(weight)).half()}, floats

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size}
    settings |= {"desc_act": desc_act, "sym": sym}
    if writer != "autogptq":
        settings["checkpoint_format"] = "gptq_v2" if writer == "v2" else "gptq"
        settings["meta"] = {"quantizer": ["optimum:1.24.0", "gptqmodel:2.2.0"]}
    return quantize, settings


def awq(group_size=32):
    def pack(fields):
        return pack_words(fields.reshape(len(fields), -1, 8)[..., AWQ_OUTPUTS].flatten(1), 4)

    def quantize(weight):
        groups = torch.arange(weight.shape[1]) // group_size
        codes, zeros, scales, floats = round_to_grid(weight, groups, 4, False, torch.float16)
        return {"qweight": pack(codes), "qzeros": pack(zeros), "scales": scales}, floats

    settings = {"quant_method": "awq", "bits": 4, "group_size": group_size}
    return quantize, settings | {"version": "GEMM", "zero_point": True}


def fp8(settings, name, block=(None, None), dtype=torch.float8_e4m3fn, scale_dtype=torch.float32):
    """A side of None is the whole matrix's. One scale for all is stored with no dimensions."""

    def quantize(weight):
        rows, columns = (
            torch.arange(size) // (side or size)
            for size, side in zip(weight.shape, block, strict=True)
        )
        scales = weight.abs().max() / 400 * (1 + torch.rand(rows[-1] + 1, columns[-1] + 1))
        scales = scales.to(scale_dtype)
        each = scales[rows][:, columns].float()
        codes = (weight / each).to(dtype)
        stored = scales.squeeze() if block == (None, None) else scales
        return {"weight": codes, name: stored, "input_scale": torch.ones(1)}, codes.float() * each

    return quantize, settings


def compressed_tensors(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", **weights}}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    return settings | {"config_groups": {"group_0": group}, "sparsity_config": {}}


def saved_tensors(nybble, folder, low_bit, *options):
    """Converts a model, and gives the new folder, its tensors' bytes and the warnings."""
    out = folder.with_name(f"{folder.name}-{low_bit}-{len(list(folder.parent.iterdir()))}")
    result = nybble("convert", folder, out, "--low-bit", low_bit, "--threads", 2, *options)
    tensors = load_file(out / "nybble.safetensors")
    return out, {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}, result.stderr


def exact_values(nybble, folder, *options):
    """Each tensor as the model has it, in f32 and in the order of a saved model."""
    tensors = saved_tensors(nybble, folder, "f32", *options)[1]
    return {name: np.frombuffer(data, np.float32) for name, data in tensors.items()}


def assert_same_values(ours, expected):
    assert ours.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(ours[name], values, err_msg=name)


def logprob_error(nybble, folder, reference, *options):
    """The largest error in the log-probabilities of a greedy reply, by a model of transformers."""
    prompt = list(range(3, 43, 2))
    reply = nybble.json(
        *("run", folder, "--prompt-ids", ",".join(map(str, prompt)), "-n", 12, "--ignore-eos"),
        *("--temperature", 0, "--threads", 1, "--device", "cpu", "--json", *options),
    )
    tokens = reply["token_ids"]
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    expected = logits.log_softmax(-1)[range(len(tokens)), tokens]
    return float((torch.tensor(reply["logprobs"]) - expected).abs().max())
