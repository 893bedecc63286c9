"""The Auto classes download as `nybble run` does, and what it has loads with no network."""

from contextlib import closing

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


@pytest.fixture
def hub(cache, monkeypatch):
    with closing(MockHub({})) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
        yield hub


def files_of(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_arguments_for_the_hub(hub, cache, folders, theirs, tmp_path, ids):
    hub.files = files_of(folders["gpt2"]) | files_of(folders["llama"], "small/")
    wanted = {name for name in hub.files if name.startswith("small/")}
    hub.files["small/pytorch_model.bin"] = b"the same weights again"
    hub.revisions = ["v2"]
    options = {"revision": "v2", "subfolder": "small", "cache_dir": tmp_path / "other"}
    load = AutoModelForCausalLM.from_pretrained
    with pytest.raises(nybble.NotFoundError, match="local_files_only"):
        load("owner/name", local_files_only=True, **options)
    assert not hub.requests

    model = load("owner/name", token="made-up", **options)
    assert torch.equal(model.generate(ids), theirs.generate(ids))
    assert hub.downloaded() == wanted
    assert hub.requests[0][2]["Authorization"] == "Bearer made-up"
    assert not cache.exists()

    hub.requests.clear()
    load("owner/name", **options)
    assert not hub.requests
    load("owner/name", force_download=True, **options)
    assert hub.downloaded() == wanted


def test_saved_layers_come_from_the_hub(hub, folders, tmp_path, ids):
    options = {"load_in_4bit": True, "optimize_model": False}
    model = AutoModelForCausalLM.from_pretrained(folders["llama"], **options)
    model.save_low_bit(tmp_path / "saved")
    hub.files = files_of(tmp_path / "saved")
    for load in (AutoModelForCausalLM.from_pretrained, AutoModelForCausalLM.load_low_bit):
        assert torch.equal(load("owner/name")(ids).logits, model(ids).logits)


def download(folder, monkeypatch):
    """The repository also has its vocabulary in forms that the engine leaves there."""
    files = files_of(folder)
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
    with pytest.raises(nybble.NotFoundError, match="not wholly in"):
        AutoModelForCausalLM.load_low_bit("owner/name", **offline)
