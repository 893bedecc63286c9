"""The forward pass and its cache against those of transformers, unquantized."""

import copy

import pytest
import torch
from transformers import DynamicCache


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=0)


def test_logits_and_loss(ours, theirs):
    ids = torch.randint(101, (2, 90), generator=torch.Generator().manual_seed(0))
    labels = ids.masked_fill(ids % 3 == 0, -100)
    got, expected = ours(ids, labels=labels), theirs(ids, labels=labels)
    assert_close(got.logits, expected.logits)
    assert_close(got.loss, expected.loss)
    assert_close(ours(ids, labels=labels, return_dict=False)[0], expected.loss)
    for kept in (2, torch.tensor([5, 0, 70])):
        assert_close(ours(ids, logits_to_keep=kept).logits, theirs(ids, logits_to_keep=kept).logits)


def test_any_mask(ours, theirs, ids):
    mask = torch.tensor([[0, 0] + [1] * 7, [1] * 6 + [0] * 3, [1, 0, 1] * 3, [0] * 9])
    inputs = {
        "input_ids": ids.repeat(4, 1),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(0),
    }
    got, expected = ours(**inputs).logits, theirs(**inputs).logits
    assert_close(got[mask == 1], expected[mask == 1])
    assert not got[mask == 0].any()


def test_embeddings(ours, theirs, ids):
    assert torch.equal(ours.model.embed_tokens(ids), theirs.get_input_embeddings()(ids))
    embeddings = torch.randn(2, 7, 64, generator=torch.Generator().manual_seed(0))
    assert_close(ours(inputs_embeds=embeddings).logits, theirs(inputs_embeds=embeddings).logits)


@pytest.mark.parametrize("seed", range(8))
def test_any_series_of_cache_operations(seed, ours, theirs):
    def run(model):
        random = torch.Generator().manual_seed(seed)
        cache, size, results = DynamicCache(), 2, []
        for step in range(12):
            count = int(torch.randint(3, 12, (), generator=random))
            inputs = {"input_ids": torch.randint(101, (size, count), generator=random)}
            if step % 3 == seed % 3:
                inputs = {"inputs_embeds": torch.randn(size, count, 64, generator=random)}
            output = model(**inputs, past_key_values=cache, use_cache=True)
            assert output.past_key_values is cache
            results += [output.logits, cache.get_seq_length()]
            match int(torch.randint(6, (), generator=random)):
                case 0:
                    cache.crop(-2)
                case 1:
                    cache.reorder_cache(torch.randint(size, (size,), generator=random))
                case 2 if size < 4:
                    cache.batch_repeat_interleave(2)
                    size *= 2
                case 3:
                    cache.batch_select_indices(torch.tensor([size - 1]))
                    size = 1
                case 4:
                    fork = copy.deepcopy(cache)
                    model(torch.ones(size, 1, dtype=torch.long), past_key_values=fork)
        return results

    with torch.no_grad():
        assert_close(run(ours), run(theirs))


def test_a_scripts_own_loop(ours, theirs, ids):
    past, tokens = None, ids
    for _ in range(8):
        output = ours(tokens[:, -1:] if past else tokens, past_key_values=past)
        past = output.past_key_values
        tokens = torch.cat([tokens, output.logits[:, -1:].argmax(-1)], 1)
    assert torch.equal(tokens, theirs.generate(ids, max_new_tokens=8, eos_token_id=None))
    with pytest.raises(NotImplementedError, match="get_seq_length"):
        past[0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "exactly one"),
        ({"input_ids": torch.tensor([1, 2])}, "batch x length"),
        ({"input_ids": torch.tensor([[1.0]])}, "integers"),
        ({"input_ids": torch.tensor([[101]])}, "101"),
        ({"input_ids": torch.tensor([[-1]])}, "outside the vocabulary"),
        ({"input_ids": torch.zeros(1, 0, dtype=torch.long)}, "empty"),
        ({"inputs_embeds": torch.zeros(1, 2, 3)}, "x 64"),
        ({"inputs_embeds": torch.full((1, 2, 64), torch.nan)}, "not finite"),
        ({"input_ids": torch.tensor([[1]]), "attention_mask": torch.ones(1, 2)}, "attention_mask"),
    ],
)
def test_bad_input(inputs, message, ours):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        ours(**inputs)


def test_a_cache_with_tensors_is_refused_and_kept(ours, theirs, ids):
    foreign = theirs(ids).past_key_values
    with pytest.raises(ValueError, match="past_key_values"):
        ours(ids, past_key_values=foreign)
    assert foreign.get_seq_length() == 9
