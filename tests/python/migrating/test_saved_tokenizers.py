"""Whose tokenizer a folder has after `save_low_bit`."""

import copy
import shutil

import pytest
import transformers
from nybble import NybbleWarning
from nybble.transformers import AutoModelForCausalLM


@pytest.fixture
def model_with(folders, letters, tmp_path):
    """A model whose own folder has a tokenizer with that chat template."""

    def model_with(family, template):
        source = shutil.copytree(folders[family], tmp_path / template)
        own = copy.deepcopy(letters)
        own.chat_template = template
        own.save_pretrained(source)
        (source / "preprocessor_config.json").write_text("{}")
        return AutoModelForCausalLM.from_pretrained(source, threads=1)

    return model_with


def save_changed(letters, folder):
    changed = copy.deepcopy(letters)
    changed.add_tokens(["<mine>"])
    changed.chat_template = "mine"
    changed.save_pretrained(folder)


def template_of(folder):
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder).chat_template


@pytest.mark.parametrize("earlier", [None, "llama", "gpt2"])
def test_a_scripts_tokenizer_is_kept(earlier, model_with, letters, tmp_path):
    saved = tmp_path / "saved"
    if earlier:
        model_with(earlier, "earlier").save_low_bit(saved)
    save_changed(letters, saved)
    model = model_with("llama", "later")
    for _ in range(2):
        model.save_low_bit(saved)
        assert template_of(saved) == "mine"
        assert "<mine>" in (saved / "tokenizer.json").read_text()
    assert (saved / "preprocessor_config.json").exists()


def test_a_lone_file_is_kept_and_completed(model_with, letters, tmp_path):
    (saved := tmp_path / "saved").mkdir()
    backend = copy.deepcopy(letters.backend_tokenizer)
    backend.add_tokens(["<mine>"])
    backend.save(str(saved / "tokenizer.json"))
    model_with("llama", "own").save_low_bit(saved)
    assert "<mine>" in (saved / "tokenizer.json").read_text()
    assert template_of(saved) == "own"


@pytest.mark.parametrize("earlier", ["llama", "gpt2"])
def test_an_earlier_models_own_tokenizer_goes_with_it(earlier, model_with, tmp_path):
    model_with(earlier, "base").save_low_bit(tmp_path / "saved")
    model_with("llama", "instruct").save_low_bit(tmp_path / "saved")
    assert template_of(tmp_path / "saved") == "instruct"
    assert not list((tmp_path / "saved").glob("previous-*"))


def test_one_that_was_saved_for_an_earlier_model_is_put_aside(model_with, letters, tmp_path):
    saved = tmp_path / "saved"
    save_changed(letters, saved)
    model_with("gpt2", "earlier").save_low_bit(saved)
    model_with("llama", "later").save_low_bit(saved)
    assert template_of(saved) == "later"
    assert [template_of(each) for each in saved.glob("previous-tokenizer-*")] == ["mine"]


@pytest.mark.slow
def test_another_vocabulary_is_kept_with_a_warning(model_with, smollm2, tmp_path):
    saved = tmp_path / "saved"
    model_with("gpt2", "earlier").save_low_bit(saved)
    transformers.AutoTokenizer.from_pretrained(smollm2).save_pretrained(saved)
    before = (saved / "tokenizer.json").read_bytes()
    with pytest.warns(NybbleWarning, match="not this model's"):
        model_with("llama", "later").save_low_bit(saved)
    assert (saved / "tokenizer.json").read_bytes() == before
