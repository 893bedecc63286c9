"""A call that only PyTorch can serve moves the model there, if it can be loaded again."""

import nybble.transformers
import pytest
import torch
import transformers
from nybble import NybbleWarning

IDS = torch.tensor([[5, 9, 2, 7]])


@pytest.fixture(params=["llama", "phi3"])
def models(request, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    tokens = {"vocab_size": 50, "pad_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(
        request.param, num_hidden_layers=1, **sizes, **tokens
    )
    theirs = transformers.AutoModelForCausalLM.from_config(config).eval()
    theirs.save_pretrained(tmp_path)
    ours = nybble.transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(ours(IDS).logits, theirs(IDS).logits, atol=1e-4, rtol=0)
    assert ours.generate(IDS, max_new_tokens=2).shape == (1, 6)
    assert ours.engine.info.family == request.param
    return ours, theirs


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model(IDS, output_hidden_states=True).hidden_states,
        lambda model: (
            model.generate(
                IDS, max_new_tokens=2, output_hidden_states=True, return_dict_in_generate=True
            ).hidden_states
        ),
        lambda model: model.state_dict(),
        lambda model: model.resize_token_embeddings(64).weight[:50],
    ],
)
def test_it_leaves_the_engine_and_says_so(models, ask):
    ours, theirs = models
    with pytest.warns(NybbleWarning, match="loaded again"):
        found = ask(ours)
    torch.testing.assert_close(found, ask(theirs))
    assert isinstance(ours, type(theirs))


@pytest.mark.parametrize("name", ["output_hidden_states", "output_attentions"])
def test_a_model_with_no_source_refuses(name, make):
    with pytest.raises(nybble.UnsupportedError, match=name):
        nybble.optimize_model(make("llama"))(IDS, **{name: True})
