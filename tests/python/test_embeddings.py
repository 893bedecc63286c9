"""`load_encoder`, and BERT through the Auto classes."""

import numpy as np
import nybble
import nybble.transformers
import pytest
import torch
import transformers
from nybble import _core

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat sleeps.", "Cats nap in the sun all afternoon.", "Interest rates rose."]


def test_embeddings_and_scores():
    encoder = nybble.load_encoder(MINILM)
    rows = encoder.embed(TEXTS)
    assert rows.shape == (3, encoder.info.hidden_size)
    assert rows[0] @ rows[1] > rows[0] @ rows[2] + 0.3
    assert np.array_equal(encoder.embed("sleeps.", prefix="A cat "), rows[0])
    assert encoder.embed([]).shape == (0, 384)
    with pytest.raises(nybble.InvalidArgumentError, match="text 301 has 302 tokens"):
        encoder.embed(["a"] * 300 + ["a " * 300], truncate=False)
    reranker = nybble.load_encoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    assert reranker.rerank("What did the central bank do to rates?", TEXTS).argmax() == 2


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_automodel_runs_its_layers_in_the_engine(family, attention, tmp_path, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 3}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=99, num_hidden_layers=2, initializer_range=0.2, **sizes
    )
    theirs = transformers.AutoModel.from_config(config).eval().half().float()
    theirs.save_pretrained(tmp_path)
    model = nybble.transformers.AutoModel.from_pretrained(
        tmp_path, load_in_low_bit="fp16", attn_implementation=attention
    )
    calls, run = [], _core.run_encoder_layers
    monkeypatch.setattr(_core, "run_encoder_layers", lambda *a: calls.append(1) or run(*a))

    ids = torch.randint(3, 99, (3, 100))
    padded = torch.ones_like(ids)
    padded[0, 60:] = padded[1, :7] = 0
    holed = padded * (torch.arange(100) != 20)
    with torch.no_grad():
        for mask, fused in ((None, 1), (padded, 2), (holed, 2)):
            found, expected = (each(ids, attention_mask=mask) for each in (model, theirs))
            torch.testing.assert_close(found.to_tuple(), expected.to_tuple(), atol=1e-3, rtol=0)
            assert len(calls) == fused
        assert len(model(ids, output_hidden_states=True).hidden_states) == 3
    assert model(ids).last_hidden_state.requires_grad
    assert len(calls) == 2
