"""Calls at the edges: each gives the result of transformers, or is refused."""

import json
import shutil

import pytest
import torch
import transformers
from nybble.transformers import AutoModelForCausalLM

load = AutoModelForCausalLM.from_pretrained


@pytest.fixture
def right_padded(padded):
    return {name: tensor.flip(1) for name, tensor in padded.items()}


def test_crop_to_zero(ours, theirs, ids):
    caches = [model(ids).past_key_values for model in (ours, theirs)]
    for cache in caches:
        cache.crop(0)
    assert caches[0].get_seq_length() == caches[1].get_seq_length()


def test_assistant_model(ours, theirs, folders, make, ids):
    options = {"max_new_tokens": 16, "eos_token_id": None}
    expected = theirs.generate(ids, **options)
    # A copy of the model guesses every token, so that nothing is cropped, and Qwen2 guesses few.
    for family in ("llama", "qwen2"):
        ported = load(folders[family], threads=1)
        for model, assistant in ((ours, ported), (ours, make(family)), (theirs, ported)):
            assert torch.equal(model.generate(ids, assistant_model=assistant, **options), expected)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(
    "options", [{"num_beams": 2}, {"no_repeat_ngram_size": 2}, {"num_beams": 2, "use_cache": False}]
)
def test_a_right_padded_row_is_refused_in_their_loop(options, count, ours, right_padded):
    with pytest.raises(NotImplementedError, match=r"padded on the right.*padding_side"):
        ours.generate(**right_padded, max_new_tokens=count, **options)


def test_in_the_engines_loop_it_is_continued_as_if_alone(ours, theirs, right_padded):
    options = {"max_new_tokens": 6, "eos_token_id": None}
    got = ours.generate(**right_padded, **options)
    for row, ids, mask in zip(got, *right_padded.values(), strict=True):
        assert torch.equal(row[-6:], theirs.generate(ids[mask == 1][None], **options)[0, -6:])


def test_the_loss_of_padded_rows(ours, theirs, padded, right_padded):
    def loss(model, input_ids, attention_mask):
        labels = input_ids.masked_fill(attention_mask == 0, -100)
        return model(input_ids, attention_mask, labels=labels).loss

    same_rows = {name: tensor.clone() for name, tensor in padded.items()}
    for tensor in same_rows.values():
        for row, count in enumerate((padded["attention_mask"] == 0).sum(1).tolist()):
            tensor[row] = tensor[row].roll(-count)
    for inputs in (padded, same_rows):
        torch.testing.assert_close(loss(ours, **inputs), loss(theirs, **same_rows))
    for inputs in (padded, right_padded):
        with pytest.raises(NotImplementedError, match="-100"):
            ours(**inputs, labels=inputs["input_ids"])


def test_positions_that_count_padding(ours, theirs, folders, padded):
    inputs = {**padded, "position_ids": torch.arange(9).expand(3, 9)}
    real = padded["attention_mask"] == 1
    got, expected = ours(**inputs).logits, theirs(**inputs).logits
    torch.testing.assert_close(got[real], expected[real], atol=1e-3, rtol=0)
    with pytest.raises(NotImplementedError, match="position_ids"):
        load(folders["gpt2"], threads=1)(**inputs)
    with pytest.raises(NotImplementedError, match="position_ids"):
        ours(**inputs | {"attention_mask": torch.tensor([1, 0, 1]).repeat(3, 3)})


def test_min_new_tokens_never_picks_a_row_that_has_no_token(make, letters, tmp_path, ids):
    reference = make("llama", vocab_size=404)
    reference.save_pretrained(tmp_path)
    letters.save_pretrained(tmp_path)
    options = {"min_new_tokens": 12, "max_new_tokens": 16, "eos_token_id": list(range(2, 101, 2))}
    expected = reference.generate(ids, suppress_tokens=list(range(101, 404)), **options)
    assert torch.equal(load(tmp_path, threads=1).generate(ids, **options), expected)


@pytest.mark.slow
def test_a_chat_model_gets_none_of_the_engines_chat_sampling(smollm2):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    ours = load(smollm2)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    # Longer than any window of a penalty, and it invites repetition.
    text = "Apple, pear, plum. " + "One, two, three. " * 14 + "List a few fruits."
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    for options in ({}, {"repetition_penalty": 1.5}, {"do_sample": True, "top_k": 1}):
        got, expected = (m.generate(**inputs, max_new_tokens=24, **options) for m in (ours, theirs))
        assert torch.equal(got, expected)


@pytest.mark.parametrize("stated", [{}, {"do_sample": False}, {"do_sample": True}])
def test_a_save_neither_adds_nor_loses_do_sample(stated, folders, tmp_path):
    source = shutil.copytree(folders["llama"], tmp_path / "source")
    (source / "generation_config.json").write_text(json.dumps(stated))
    load(source, threads=1).save_low_bit(tmp_path / "saved")
    saved = json.loads((tmp_path / "saved/generation_config.json").read_text())
    assert saved.get("do_sample") == stated.get("do_sample")
