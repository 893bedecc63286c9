"""`from_gguf`, and GGUF files in the rest of the Python package."""

import copy
import json

import nybble
import pytest
import tokenizers
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from gguf_files import convert
from nybble.transformers import AutoModelForCausalLM

TEXTS = ["A low-bit model answers as it did before.", " Ünï 模型<|im_end|>\n"]
TEMPLATE = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"


@pytest.fixture(scope="module")
def folder(make, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    backend = tokenizers.ByteLevelBPETokenizer()
    special = ["<pad>", "<s>", "<stop>", "<|im_end|>"]
    backend.train_from_iterator(TEXTS * 2, 280, special_tokens=special, show_progress=False)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", 1)]
    )
    backend.save(str(folder / "tokenizer.json"))
    settings = dict(zip(["pad_token", "bos_token", "eos_token"], special, strict=False))
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": TEMPLATE})
    )
    make("llama", vocab_size=280, intermediate_size=96).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def file(folder, tmp_path_factory):
    def suggest(writer, _):
        writer.add_add_bos_token(True)
        writer.add_eom_token_id(7)
        writer.add_float32("general.sampling.temp", 0.7)
        writer.add_int32("general.sampling.top_k", 20)

    path = tmp_path_factory.mktemp("file é") / "model.gguf"
    return convert(folder, path, Type.Q8_0, pre="gpt-2", edit=suggest)


@pytest.fixture(scope="module")
def loaded(file):
    return AutoModelForCausalLM.from_gguf(file, threads=1)


def test_the_model_is_the_files_as_it_is(folder, file, loaded, ids):
    model, _ = loaded
    assert type(model).__name__ == "LlamaForCausalLM"
    assert "sym_int8" in repr(model)
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids).logits
    assert (model(ids).logits - expected).norm() < 0.05 * expected.norm()
    with pytest.warns(nybble.NybbleWarning, match="requantizing"):
        assert "sym_int4" in repr(AutoModelForCausalLM.from_gguf(file, low_bit="sym_int4")[0])


def test_stop_tokens_and_sampling(file, loaded, tmp_path):
    settings = loaded[0].generation_config
    assert (settings.eos_token_id, settings.temperature, settings.top_k) == ([2, 7, 3], 0.7, 20)
    nybble.load(file).save(tmp_path / "saved")
    for model in (file, tmp_path / "saved"):
        info = nybble.load(model).info
        assert info.stop_tokens == [2, 3, 7]
        assert (info.sampling.temperature, info.sampling.top_k) == (pytest.approx(0.7), 20)


def test_the_tokenizer_does_as_the_folders(folder, loaded):
    ours = copy.deepcopy(loaded[1])
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    theirs.chat_template = "{{ bos_token }}" + TEMPLATE  # as llama.cpp runs the file's
    chat = [{"role": "user", "content": TEXTS[0]}]
    texts = [*TEXTS, "a<new> b"]
    results = []
    for tokenizer in (ours, theirs):
        tokenizer.add_tokens(["<new>"])
        batch = tokenizer(texts, padding=True, return_special_tokens_mask=True)
        results.append(
            [
                *(batch[key] for key in ("input_ids", "attention_mask", "special_tokens_mask")),
                tokenizer(*TEXTS, truncation=True, max_length=9).input_ids,
                tokenizer.batch_decode(batch.input_ids),
                tokenizer.batch_decode(batch.input_ids, skip_special_tokens=True),
                tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"],
                tokenizer.tokenize(TEXTS[1]),
                len(tokenizer),
            ]
        )
    assert results[0] == results[1]


def test_saving_the_pair(loaded, tmp_path):
    model, tokenizer = loaded
    inputs = tokenizer(TEXTS[0], return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=5, do_sample=False)
    model.save_low_bit(tmp_path / "saved")
    tokenizer.save_pretrained(tmp_path / "saved")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(
        TEXTS[0], return_tensors="pt"
    )
    again = AutoModelForCausalLM.load_low_bit(tmp_path / "saved")
    assert torch.equal(again.generate(**inputs, max_new_tokens=5, do_sample=False), expected)
    assert nybble.load(tmp_path / "saved").tokenize(TEXTS[0]) == inputs.input_ids[0].tolist()


def test_refusals(folder, file):
    with pytest.raises(ValueError, match="from_gguf"):
        AutoModelForCausalLM.from_pretrained(file)
    with pytest.raises(ValueError, match="from_pretrained"):
        AutoModelForCausalLM.from_gguf(folder)
    with pytest.raises(ValueError, match="num_hidden_layers"):
        AutoModelForCausalLM.from_gguf(file, num_hidden_layers=1)
    with pytest.raises(ValueError, match="holds no vision tower"):
        AutoModelForCausalLM.from_gguf(file, mmproj=file)
    with pytest.raises(NotImplementedError, match="optimize_model"):
        AutoModelForCausalLM.from_gguf(file, optimize_model=False)
