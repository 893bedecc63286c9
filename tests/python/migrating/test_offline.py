"""What the engine has downloaded, as for `nybble run`, loads with no network."""

import nybble
import pytest
import torch
from mock_hub import MockHub
from nybble.transformers import AutoModelForCausalLM


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    return tmp_path / "cache"


def download(folder, monkeypatch):
    """The repository also has its vocabulary in forms that the engine leaves there."""
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    hub = MockHub(files | {"vocab.json": b"{}", "merges.txt": b"#", "tokenizer.model": b"?"})
    monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
    try:
        return nybble.info("owner/name").folder
    finally:
        hub.close()


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_a_float_model(shard_size, theirs, letters, cache, monkeypatch, tmp_path, ids):
    theirs.save_pretrained(tmp_path / "model", max_shard_size=shard_size)
    letters.save_pretrained(tmp_path / "model")
    assert not (download(tmp_path / "model", monkeypatch) / "vocab.json").exists()
    for whole in (True, False):
        model = AutoModelForCausalLM.from_pretrained(
            "owner/name", cache_dir=cache, local_files_only=True, optimize_model=whole
        )
        assert hasattr(model, "engine") == whole
        assert torch.equal(model.generate(ids), theirs.generate(ids))


def test_a_saved_model(ours, letters, cache, monkeypatch, tmp_path, ids):
    ours.save_low_bit(tmp_path / "model")
    letters.save_pretrained(tmp_path / "model")
    snapshot = download(tmp_path / "model", monkeypatch)
    offline = {"cache_dir": cache, "local_files_only": True}
    model = AutoModelForCausalLM.load_low_bit("owner/name", **offline)
    assert torch.equal(model.generate(ids), ours.generate(ids))

    (snapshot / "nybble.safetensors").unlink()
    with pytest.raises(nybble.Error, match=r"nybble\.safetensors"):
        AutoModelForCausalLM.load_low_bit("owner/name", **offline)
