"""Vision towers and encoders run outside the engine, and have the same guards."""

import nybble as package
import pytest
import torch
import transformers
import vision_models
from huggingface_hub import snapshot_download

IMAGE = vision_models.picture(40, 30, 1)


def overwrite(file):
    file.write_bytes(file.read_bytes()[:-1000] + bytes(1000))


def test_a_tower_is_not_read_from_an_overwritten_file(tmp_path):
    vision_models.Qwen2Vl(tmp_path)
    model = package.load(tmp_path, threads=1)
    overwrite(tmp_path / "model.safetensors")
    with pytest.raises(package.FileError, match="was overwritten"):
        model.chat("What?", images=IMAGE, max_tokens=1)


def test_encoded_images_are_kept_by_cache_scope(tmp_path):
    vision_models.Qwen2Vl(tmp_path)
    model = package.load(tmp_path, threads=1)
    replies = [
        model.chat("What?", images=IMAGE, max_tokens=1, cache_scope=scope) for scope in "aba"
    ]
    assert [reply.encoded_images for reply in replies] == [1, 1, 0]
    assert [reply.cached_tokens > 0 for reply in replies] == [False, False, True]


def test_an_encoder_refuses_once_its_file_is_overwritten(tmp_path):
    source, saved = tmp_path / "source", tmp_path / "saved"
    minilm = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns="*.json")
    transformers.AutoTokenizer.from_pretrained(minilm).save_pretrained(source)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(num_hidden_layers=1, **shape)
    transformers.BertModel(config).save_pretrained(source)
    package.convert(source, saved, threads=1)
    encoder = package.load_encoder(saved, threads=1)
    encoder.embed(["Hi"])
    overwrite(saved / "nybble.safetensors")
    with pytest.raises(package.FileError, match="was overwritten"):
        encoder.embed(["Hi"])
