"""Experts and recurrent state through generate, its cache and its beams."""

import nybble
import pytest
import torch
import transformers
from nybble.transformers import AutoModelForCausalLM

SIZES = {
    **{"vocab_size": 101, "hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256},
    **{"initializer_range": 0.2, "pad_token_id": 0, "eos_token_id": None},
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
DELTA_NET = {
    **{"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]},
    **{"linear_num_key_heads": 2, "linear_key_head_dim": 8},
    **{"linear_num_value_heads": 4, "linear_value_head_dim": 8},
}
FAMILIES = {
    "mixtral": {},
    "qwen3_moe": EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": {**DELTA_NET, **EXPERTS, "shared_expert_intermediate_size": 16},
}
RECURRENT = "qwen3_5_text"


def build(family):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {family}")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.fill_(-4)  # forgets slowly, so that a wrong state shows
    return model


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    """The model of transformers, and ours."""
    folder = tmp_path_factory.mktemp(RECURRENT)
    theirs = build(RECURRENT)
    theirs.save_pretrained(folder)
    return theirs, AutoModelForCausalLM.from_pretrained(folder, threads=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_loads_saves_and_adopts(family, ids, tmp_path):
    theirs = build(family)
    theirs.save_pretrained(tmp_path / "model")
    expected = theirs(ids).logits
    ours = AutoModelForCausalLM.from_pretrained(tmp_path / "model", threads=1)
    ours.save_low_bit(tmp_path / "saved")
    reloaded = AutoModelForCausalLM.load_low_bit(tmp_path / "saved", threads=1)
    for model in (ours, reloaded):
        assert model.engine.info.family == family
        torch.testing.assert_close(model(ids).logits, expected, atol=1e-3, rtol=0)

    adopted = nybble.optimize_model(theirs, low_bit="sym_int8")
    assert adopted.engine.info.low_bit == "sym_int8"
    assert (adopted(ids).logits - expected).std() < 0.2 * expected.std()


def test_the_published_folder_with_its_tower(ids, tmp_path):
    text = build(RECURRENT).config.to_dict()
    tower = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "patch_size": 2}
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=tower)
    theirs = transformers.AutoModelForImageTextToText.from_config(config).eval()
    theirs.save_pretrained(tmp_path)
    ours = AutoModelForCausalLM.from_pretrained(tmp_path, threads=1)
    assert ours.engine.info.family == "qwen3_5"
    assert torch.equal(ours.generate(ids, max_new_tokens=5), theirs.generate(ids, max_new_tokens=5))


@pytest.mark.parametrize("settings", [{}, {"num_beams": 4}, {"no_repeat_ngram_size": 2}])
def test_generate_in_batches_and_beams(recurrent, padded, settings):
    expected, actual = (each.generate(**padded, max_new_tokens=8, **settings) for each in recurrent)
    assert torch.equal(actual, expected)


def test_a_cache_is_cropped_and_continued(recurrent):
    theirs, ours = recurrent
    ids = torch.randint(3, 101, (2, 60), generator=torch.Generator().manual_seed(3))
    cache = ours(ids[:, :40])[1]
    for kept, end in ((40, 41), (41, 50), (47, 48), (25, 60), (3, 5)):
        cache.crop(kept)
        logits = ours(ids[:, kept:end], past_key_values=cache).logits
        torch.testing.assert_close(logits, theirs(ids[:, :end]).logits[:, kept:], atol=1e-3, rtol=0)
