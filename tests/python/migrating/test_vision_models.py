"""Vision models through nybble.transformers, against the same calls of transformers."""

import copy

import nybble
import pytest
import torch
import transformers
import vision_models
from nybble.transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageTextToText
from vision_models import VERSION_4, picture, pillow_class

IMAGES = [picture(70, 45, 1), picture(19, 37, 2)]
GREEDY = {"max_new_tokens": 5, "do_sample": False, "pad_token_id": 257}


def written(family, folder):
    """Without its tokenizer, past whose last token the engine would emit none."""
    reference = vision_models.FAMILIES[family](folder)
    (folder / "tokenizer.json").unlink()
    return reference


def padded_batch(reference):
    """Two rows of different lengths, each with its own image."""
    rows = [
        reference.prompt(text, [image]) for text, image in zip(("A?", "What?"), IMAGES, strict=True)
    ]
    length = max(map(len, rows))
    ids = torch.tensor([[257] * (length - len(row)) + row for row in rows])
    mask = torch.tensor([[0] * (length - len(row)) + [1] * len(row) for row in rows])
    nested = isinstance(reference, vision_models.SmolVlm)
    inputs = reference.pixels([[image] for image in IMAGES] if nested else IMAGES)
    if "image_grid_thw" in inputs and not VERSION_4:
        inputs["mm_token_type_ids"] = (ids == 258).int()
    return {"input_ids": ids, "attention_mask": mask, **inputs}


@pytest.mark.parametrize("family", ["llava", "smolvlm", "qwen2.5-vl"])
def test_pixel_values_give_what_they_do_in_transformers(family, tmp_path):
    if VERSION_4 and family == "smolvlm":
        pytest.skip("transformers 4.57 gives its patches the positions of their neighbours")
    reference = written(family, tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(tmp_path, threads=1)
    assert model.engine.info.vision_low_bit == "f32"
    inputs = reference.inputs(reference.prompt("What?", IMAGES), IMAGES)
    with torch.no_grad():
        assert (model(**inputs).logits - reference.model(**inputs).logits).abs().max() < 1e-3

    batch = padded_batch(reference)
    for more in ({}, {"num_beams": 2}, {"use_cache": False}):
        expected = reference.model.generate(**batch, **GREEDY, **more)
        assert torch.equal(model.generate(**batch, **GREEDY, **more), expected), more

    with pytest.raises(nybble.InvalidArgumentError, match="image tokens, but pixel_values makes"):
        model(**{**inputs, "input_ids": inputs["input_ids"][:, :20]})


def test_optimize_model_moves_a_vision_model_and_makes_room_for_its_image(tmp_path):
    reference = written("qwen2-vl", tmp_path / "float")
    inputs = reference.inputs(reference.prompt("What?", IMAGES), IMAGES)
    expected = reference.model.generate(**inputs, **GREEDY)
    small = AutoModelForImageTextToText.from_pretrained(tmp_path / "float", image_tokens=8)
    assert torch.equal(small.generate(**inputs, **GREEDY), expected)

    model = nybble.optimize_model(reference.model, "sym_int4", modules_to_not_convert=["visual"])
    assert (model.engine.info.low_bit, model.engine.info.vision_low_bit) == ("sym_int4", "f32")
    model.save_low_bit(tmp_path / "saved")
    saved = AutoModelForImageTextToText.load_low_bit(tmp_path / "saved")
    assert torch.equal(saved(**inputs).logits, model(**inputs).logits)


class Tower(torch.nn.Module):
    def __init__(self, reference):
        super().__init__()
        self.vision_tower = copy.deepcopy(reference.model.model.vision_tower)
        self.image_processor = pillow_class("CLIPImageProcessor")(**reference.preparation)


class OlderLlava(transformers.LlamaForCausalLM):
    """Has the modules of the original LLaVA's class, under their names."""

    def __init__(self, reference):
        settings = {key: value for key, value in reference.config.items() if key != "model_type"}
        super().__init__(transformers.LlamaConfig(**settings))
        whole = reference.model
        self.model.load_state_dict(whole.model.language_model.state_dict())
        self.lm_head.load_state_dict(whole.lm_head.state_dict())
        projector = copy.deepcopy(whole.model.multi_modal_projector)
        self.model.vision_tower = Tower(reference)
        self.model.mm_projector = torch.nn.Sequential(
            projector.linear_1, torch.nn.GELU(), projector.linear_2
        )


class Llava(OlderLlava):
    def generate(self, *arguments, **options):
        raise AssertionError("the engine's own must take its place")


def test_the_original_llavas_class_generates_from_images(tmp_path):
    reference = written("original-llava", tmp_path / "float")
    marked = torch.tensor([[256, 40, -200, 41, 42, -200, 43]])
    ids = [256, 40, *[258] * 16, 41, 42, *[258] * 16, 43]
    inputs = reference.inputs(ids, IMAGES)
    images = inputs["pixel_values"]
    expected = reference.model.generate(**inputs, **GREEDY)[:, len(ids) :]

    model = nybble.optimize_model(Llava(reference), low_bit=None)
    assert model.get_vision_tower().image_processor.crop_size["height"] == 28
    assert torch.equal(
        model.generate(marked, images=images, image_sizes=[(1, 1)], **GREEDY), expected
    )
    logits = model(marked, images=images).logits[0].numpy()
    assert abs(logits - reference.logits(ids, IMAGES)).max() < 1e-3
    with pytest.raises(nybble.InvalidArgumentError, match="mark 2 images"):
        model.generate(marked, images=images[:1], **GREEDY)

    older = nybble.optimize_model(OlderLlava(reference), low_bit=None)
    whole = older.generate(marked, images=images, **GREEDY)
    assert torch.equal(whole, torch.cat([marked, expected], 1))

    model.save_low_bit(tmp_path / "saved")
    for loaded in (
        AutoModelForCausalLM.load_low_bit(tmp_path / "saved"),
        AutoModelForCausalLM.from_pretrained(tmp_path / "float"),
        nybble.load_low_bit(Llava(reference), tmp_path / "saved"),
    ):
        assert torch.equal(loaded.generate(marked, images=images, **GREEDY), expected)


@pytest.mark.skipif(VERSION_4, reason="transformers 4 has no MiniCPM-V to compare with")
def test_minicpm_v_chats_as_its_publishers_code_does(tmp_path):
    reference = vision_models.MiniCpmV(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, trust_remote_code=True)
    ids = reference.prompt("What?", IMAGES)
    reply = []
    for _ in range(3):
        reply.append(int(reference.logits(ids + reply, IMAGES)[-1, :265].argmax()))
    expected = reference.tokenizer.decode(reply, skip_special_tokens=True)

    options = {"sampling": False, "num_beams": 1, "repetition_penalty": 1.0, "max_new_tokens": 3}
    messages = [{"role": "user", "content": [*IMAGES, "What?"]}]
    assert model.chat(image=None, msgs=messages, tokenizer=None, **options) == expected
    assert "".join(model.chat(None, messages, None, stream=True, **options)) == expected
    assert model.chat(None, [messages, messages], None, **options) == [expected] * 2
    with pytest.raises(nybble.UnsupportedError, match="image_tokens"):
        model.chat(None, messages, None, max_slice_nums=2)
