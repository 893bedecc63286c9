"""One caller's requests cost another neither its cached prefix nor its reply."""

import shutil

import nybble
import pytest
from core_support import IDS, tiny_folder, tiny_tensors
from safetensors.numpy import save_file


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_repeated_request_evicts_no_prefix(tmp_path, temperature):
    model = nybble.load(tiny_folder(tmp_path), threads=1, context=256, cache_tokens=512)
    document = [token % 97 for token in range(200)]
    model.generate(document, max_tokens=1)
    for seed in range(520):
        model.generate(IDS, max_tokens=3, temperature=temperature, seed=seed)
    assert model.generate([*document, 1], max_tokens=1).cached_tokens == len(document)


def test_a_draft_that_overflows_is_dropped_with_a_warning(tmp_path, capfd):
    source, draft = tiny_folder(tmp_path / "model"), tiny_folder(tmp_path / "draft")
    tensors = tiny_tensors()
    tensors["model.layers.0.post_attention_layernorm.weight"] *= 1e30
    save_file(tensors, draft / "model.safetensors")
    options = {"low_bit": "f32", "threads": 1}
    asked = {"prompt": [IDS, IDS[:3]], "max_tokens": 20, "ignore_eos": True}
    model = nybble.load(source, draft=str(draft), **options)
    replies = model.generate(**asked)
    expected = nybble.load(source, **options).generate(**asked)
    assert [reply.token_ids for reply in replies] == [reply.token_ids for reply in expected]
    assert capfd.readouterr().err.count("no longer guesses ahead") == 1


def test_a_reloaded_model_needs_no_files_and_leaves_the_first_usable(tmp_path):
    source = tiny_folder(tmp_path / "model")
    first = nybble.load(source, threads=1, context=64)
    shutil.rmtree(source)
    second = first.reload(threads=1, context=256)
    assert (first.info.context, second.info.context) == (64, 256)
    assert (second.logits(IDS) == first.logits(IDS)).all()
    with pytest.raises(nybble.Error, match="low_bit"):
        first.reload(low_bit="nf4")
