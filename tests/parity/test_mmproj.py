"""A GGUF model with its mmproj file gives the logits of the publisher's folder."""

import json
import re

import gguf
import gguf_files
import numpy as np
import nybble as package
import pytest
import vision_models
from vision_models import picture

IMAGE = picture(70, 45, 1)
TYPES = {
    "original-llava": "mlp",
    "smolvlm": "idefics3",
    "qwen2-vl": "qwen2vl_merger",
    "qwen2.5-vl": "qwen2.5vl_merger",
    "minicpm-v": "resampler",
}


def tower_tensors(family, reference):
    """Named by the gguf package. LLaVA's and MiniCPM-V's files come from older scripts."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 3)
    for name, tensor in reference.model.state_dict().items():
        values = tensor.numpy()
        if re.search("language_model|text_model|lm_head|llm", name):
            continue
        if family == "original-llava":
            if re.search(r"layers\.2|post_layernorm", name):
                continue
            name = re.sub(
                r"model\.vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name
            )
        name = name.replace("model.visual", "visual").replace("vpm.", "model.vision_model.")
        if "multi_modal_projector" in name:
            parts = {"mm.{}.{}".format(0 if "_1" in name else 2, name.rsplit(".")[-1]): values}
        elif name.startswith("resampler") and "in_proj" not in name:
            name = name.replace("_proj", "")
            parts = {f"{name}.weight": values.T} if name == "resampler.proj" else {name: values}
        elif "patch_embed.proj" in name:
            parts = {
                "v.patch_embd.weight": values[:, :, 0],
                "v.patch_embd.weight.1": values[:, :, 1],
            }
        elif fused := re.search(r"qkv\.|in_proj_", name):
            thirds = zip("qkv", np.split(values, 3), strict=True)
            parts = {name.replace(fused[0], f"{letter}."): part for letter, part in thirds}
        else:
            parts = {name: values}
        for each, part in parts.items():
            ours = each.startswith(("v.", "mm.", "resampler"))
            final = each if ours else names.get_name(each, (".weight", ".bias"))
            if family in ("original-llava", "minicpm-v"):
                final = re.sub("up|down", lambda way: "up" if way[0] == "down" else "down", final)
            yield final, np.ascontiguousarray(part)


def write_mmproj(path, family, reference, quantized=False):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type(TYPES[family])
    writer.add_vision_head_count(2)
    writer.add_vision_attention_layernorm_eps(1e-5 if "llava" in family else 1e-6)
    processor = getattr(reference, "image_processor", None)
    writer.add_vision_image_mean(list(processor.image_mean) if processor else [0.5] * 3)
    writer.add_vision_image_std(list(processor.image_std) if processor else [0.5] * 3)
    writer.add_vision_projector_scale_factor(2)
    writer.add_vision_n_wa_pattern(2)
    writer.add_uint32("clip.vision.window_size", 24)
    writer.add_uint32("clip.vision.image_min_pixels", 256)
    writer.add_int32("clip.minicpmv_version", 3)
    for name, values in tower_tensors(family, reference):
        if quantized and values.ndim == 2 and values.shape[1] % 32 == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, values)
    gguf_files.finish(writer)


def text_folder(reference, folder):
    """The decoder alone, as a model of its own family."""
    model = reference.model
    decoder = model.llm.model if hasattr(model, "llm") else None
    decoder = decoder or getattr(model.model, "language_model", None) or model.model.text_model
    tensors = {f"model.{name}": tensor for name, tensor in decoder.state_dict().items()}
    tensors["lm_head.weight"] = getattr(model, "llm", model).lm_head.weight.data
    config = json.loads(decoder.config.to_json_string(use_diff=False))
    config["model_type"] = "llama" if config["model_type"] == "llama" else "qwen2"
    vision_models.write_folder(folder, config, tensors)
    reference.tokenizer.save_pretrained(folder)
    return folder


def logits(model, **options):
    loaded = package.load(model, **{"low_bit": "f32", "threads": 1, **options})
    return loaded.logits(loaded.chat_prompt(vision_models.user("What?", [0])), images=IMAGE)


@pytest.mark.parametrize("family", TYPES)
def test_an_mmproj_gives_the_references_logits_also_once_saved(family, tmp_path):
    # The file has no key for MiniCPM-V's resolution, which is always this.
    shape = {"resolution": 448, "patch": 28} if family == "minicpm-v" else {}
    reference = vision_models.FAMILIES[family](tmp_path / "whole", **shape)
    text, mmproj = text_folder(reference, tmp_path / "text"), tmp_path / "mmproj.gguf"
    expected = reference.logits(reference.prompt("What?", [IMAGE]), [IMAGE])
    write_mmproj(mmproj, family, reference)
    assert np.abs(logits(text, mmproj=mmproj) - expected).max() < 1e-3

    write_mmproj(tmp_path / "q8.gguf", family, reference, quantized=True)
    package.convert(text, tmp_path / "saved", low_bit="f32", mmproj=tmp_path / "q8.gguf")
    assert 1e-4 < np.abs(logits(tmp_path / "saved") - expected).max() < 0.3


def test_an_mmproj_is_found_beside_its_own_model_only(tmp_path):
    reference = vision_models.SmolVlm(tmp_path / "whole")
    text = text_folder(reference, tmp_path / "text")

    def sees(model):
        return package.info(tmp_path / model, device="cpu").image_tokens > 0

    gguf_files.convert(text, tmp_path / "Seer-1B-Q4_K_M.gguf")
    write_mmproj(tmp_path / "mmproj-model-f16.gguf", "smolvlm", reference)
    assert sees("Seer-1B-Q4_K_M.gguf")
    gguf_files.convert(text, tmp_path / "Other-1B-F16.gguf")
    assert not sees("Seer-1B-Q4_K_M.gguf")
    (tmp_path / "mmproj-model-f16.gguf").rename(tmp_path / "mmproj-Seer-1B-f16.gguf")
    assert sees("Seer-1B-Q4_K_M.gguf")
    assert not sees("Other-1B-F16.gguf")

    with pytest.raises(package.InvalidArgumentError, match="holds no vision tower"):
        package.info(text, mmproj=tmp_path / "Other-1B-F16.gguf")
    write_mmproj(
        tmp_path / "mmproj-Other.gguf", "minicpm-v", vision_models.MiniCpmV(tmp_path / "m")
    )
    with pytest.warns(package.NybbleWarning, match="belongs to another model"):
        assert not sees("Other-1B-F16.gguf")
