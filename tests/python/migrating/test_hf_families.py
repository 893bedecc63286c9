"""The dense families through the Auto classes, with and without a class in transformers."""

import nybble
import nybble.transformers
import pytest
import torch
import transformers
from nybble.transformers import AutoModelForCausalLM
from publisher_models import MAKERS, random_prompt, stand_in


@pytest.mark.parametrize(
    ("name", "auto_class", "model_class"),
    [
        ("minicpm", "AutoModelForCausalLM", "MiniCPMForCausalLM"),
        ("qwen", "AutoModelForCausalLM", "QWenLMHeadModel"),
        ("baichuan2-13b", "AutoModelForCausalLM", "BaichuanForCausalLM"),
        ("chatglm1", "AutoModel", "ChatGLMForConditionalGeneration"),
        ("chatglm2", "AutoModel", "ChatGLMForConditionalGeneration"),
    ],
)
def test_a_publishers_folder_loads_without_its_code(name, auto_class, model_class, tmp_path):
    reference = MAKERS[name](tmp_path / "model")
    auto = getattr(nybble.transformers, auto_class)
    model = auto.from_pretrained(tmp_path / "model", trust_remote_code=True, threads=1)
    assert type(model).__name__ == model_class
    assert (model.config.vocab_size, model.config.num_hidden_layers) == (101, 2)

    prompt = random_prompt(40)
    ids = torch.tensor([prompt])
    torch.testing.assert_close(model(ids).logits[0], reference(prompt, []), rtol=0, atol=1e-3)
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
    output = model.generate(ids, **options)
    tokens = output[0, len(prompt) :].tolist()
    assert tokens == reference(prompt, tokens[:-1])[-6:].argmax(-1).tolist()

    rounded = auto.from_pretrained(tmp_path / "model", load_in_4bit=True, threads=1)
    rounded.save_low_bit(tmp_path / "saved")
    reloaded = auto.load_low_bit(tmp_path / "saved", trust_remote_code=True, threads=1)
    assert torch.equal(reloaded(ids).logits, rounded(ids).logits)


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "phi3", "smollm3", "glm", "glm4"])
def test_a_class_of_transformers_moves_into_the_engine(family, ids, tmp_path):
    theirs = stand_in(family, layers=2, head_dim=12)
    expected, embeddings = theirs(ids).logits, theirs.get_input_embeddings()(ids)
    theirs.save_pretrained(tmp_path)
    opened = AutoModelForCausalLM.from_pretrained(tmp_path, threads=1)
    for ours in (opened, nybble.optimize_model(theirs, low_bit="f32")):
        assert ours.engine.info.family == family
        torch.testing.assert_close(ours(ids).logits, expected, rtol=0, atol=1e-3)
        rows = ours.get_input_embeddings()(ids)
        if family != "gemma2":  # whose embeddings transformers 4 gives unscaled
            torch.testing.assert_close(rows, embeddings)
        torch.testing.assert_close(ours(inputs_embeds=rows).logits, expected, rtol=0, atol=1e-3)


def test_gemma3_with_a_tower(ids, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config={**sizes, "vocab_size": 101, "head_dim": 8},
        vision_config={**sizes, "num_attention_heads": 1},
    )
    theirs = transformers.Gemma3ForConditionalGeneration(config).eval()
    theirs.save_pretrained(tmp_path)
    options = {"max_new_tokens": 3, "do_sample": False}
    ours = AutoModelForCausalLM.from_pretrained(tmp_path, threads=1)
    assert ours.engine.info.family == "gemma3"
    assert torch.equal(ours.generate(ids, **options), theirs.generate(ids, **options))
    with pytest.warns(nybble.NybbleWarning, match="would drop its vision tower"):
        nybble.optimize_model(theirs)
