"""Folders whose weights torch.save wrote."""

import json
import pickle
import shutil
import struct
import zipfile

import pytest
import torch
from quantized_models import (
    LLAMA,
    assert_same_values,
    exact_values,
    save_random_model,
    saved_tensors,
)
from safetensors.torch import load_file

FILE = "pytorch_model.bin"
INDEX = "pytorch_model.bin.index.json"
LEGACY = {"_use_new_zipfile_serialization": False}
NORM = "model.norm.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    config = LLAMA | {"hidden_size": 40, "intermediate_size": 56, "num_hidden_layers": 1}
    return save_random_model(tmp_path_factory.mktemp("torch") / "original", config, torch.bfloat16)


@pytest.fixture(scope="module")
def expected(nybble, original):
    return exact_values(nybble, original)


@pytest.fixture
def tensors(original):
    return {name: each.clone() for name, each in load_file(original / "model.safetensors").items()}


@pytest.fixture
def folder(original, tmp_path):
    (made := tmp_path / "mödel 模型").mkdir()
    shutil.copy(original / "config.json", made)
    return made


def views_of_one_storage(tensors):
    flat = torch.cat([torch.zeros(3), *(each.flatten() for each in tensors.values())])
    parts = flat[3:].split([each.numel() for each in tensors.values()])
    return {name: part.view(tensors[name].shape) for name, part in zip(tensors, parts, strict=True)}


def strided(tensors):
    turned = {name: each.t().contiguous().t() for name, each in tensors.items()}
    return turned | {NORM: tensors[NORM].repeat_interleave(3)[1::3]}


def parameters(tensors):
    wrapped = {name: torch.nn.Parameter(each) for name, each in tensors.items()}
    wrapped[NORM].note = "an attribute"
    tensors["lm_head.weight"].note = b"another"
    return wrapped | {"lm_head.weight": tensors["lm_head.weight"]}


def training_state(tensors):
    state = torch.nn.Module().state_dict()  # which has _metadata
    state.update(tensors)
    return {"epoch": 2**70, "loss": 0.5, "names": ["a", None], "model": state}


@pytest.mark.parametrize(
    "options", [{}, LEGACY, {"pickle_protocol": 5}], ids=["zip", "legacy", "5"]
)
@pytest.mark.parametrize("form", [dict, views_of_one_storage, strided, parameters, training_state])
def test_each_form_of_a_state_dict(nybble, folder, tensors, expected, form, options):
    torch.save(form(tensors), folder / FILE, **options)
    assert_same_values(exact_values(nybble, folder), expected)


def rezip(file, **options):
    """Python's writer aligns nothing."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", **options) as archive:
        archive.comment = b"PK\x05\x06 is no record here, though it begins as one does"
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("zip64", [False, True])
def test_an_archive_by_another_writer(nybble, folder, tensors, expected, monkeypatch, zip64):
    torch.save(tensors, folder / FILE)
    if zip64:  # sizes and offsets then go where those over 4 GB do
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rezip(folder / FILE)
    assert (b"PK\x06\x06" in (folder / FILE).read_bytes()) == zip64
    assert_same_values(exact_values(nybble, folder), expected)


def test_shards(nybble, folder, tensors, expected):
    shards = {name: f"pytorch_model-0000{1 + n % 2}-of-00002.bin" for n, name in enumerate(tensors)}
    first, second = sorted(set(shards.values()))
    for shard, options in ((first, {}), (second, LEGACY)):
        torch.save(
            {k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard, **options
        )
    assert INDEX in nybble("info", folder, status=1).stderr
    (folder / INDEX).write_text(json.dumps({"weight_map": shards}))
    assert_same_values(exact_values(nybble, folder), expected)
    nybble("info", folder / second)

    for shard in (second, first):
        (folder / shard).write_bytes((folder / shard).read_bytes()[:-1])
        assert f"{shard} is cut short" in nybble("info", folder, status=1).stderr
    (folder / first).unlink()
    assert f"{first} is missing" in nybble("info", folder, status=1).stderr


@pytest.mark.parametrize("name", ["model.pt", "weights.pth"])
def test_a_lone_file_among_a_trainers_others(nybble, folder, tensors, expected, name):
    for other in ("training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state_0.pth"):
        torch.save({"step": 1}, folder / other)
    torch.save(tensors, folder / name)
    assert_same_values(exact_values(nybble, folder), expected)
    nybble("info", folder / name)


def test_tied_tensors_that_share_a_storage_are_one_matrix(nybble, folder, tensors):
    (folder / "config.json").write_text(
        (folder / "config.json").read_text().replace("{", '{"tie_word_embeddings": true, ', 1)
    )
    torch.save(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}, folder / FILE)
    assert "lm_head.weight" not in saved_tensors(nybble, folder, "f32")[1]


class MakesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("options", [{}, LEGACY])
def test_a_pickle_runs_nothing(nybble, folder, tensors, options):
    torch.save(tensors | {"extra": MakesAFile(folder / "made")}, folder / FILE, **options)
    assert "io.open" in nybble("info", folder, status=1).stderr
    assert not (folder / "made").exists()
    torch.save(torch.nn.Linear(2, 2), folder / FILE, **options)
    assert "state_dict()" in nybble("info", folder, status=1).stderr


def test_what_is_no_state_dict_is_named(nybble, folder, tensors):
    def refusal():
        message = nybble("info", folder, status=1).stderr
        assert FILE in message
        return message

    for content, named in (
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"", "cut short"),
        (pickle.dumps(list(range(99))), "not a PyTorch file"),
    ):
        (folder / FILE).write_bytes(content)
        assert named in refusal()
    torch.save(tensors[NORM], folder / FILE)
    assert "no dictionary of tensors" in refusal()
    torch.save({NORM: torch.ones(1).expand(2**20, 2**20)}, folder / FILE)
    assert "expand" in refusal()
    torch.save(tensors, folder / FILE)
    rezip(folder / FILE, compression=zipfile.ZIP_DEFLATED)
    assert "compressed" in refusal()

    # An offset that leads past the storage.
    torch.save({NORM: torch.ones(300)[258:]}, folder / FILE)
    offset, beyond = (b"M" + struct.pack("<H", value) for value in (258, 259))
    (folder / FILE).write_bytes((folder / FILE).read_bytes().replace(offset, beyond, 1))
    assert f"lacks data of tensor {NORM}" in refusal()


@pytest.mark.slow
def test_a_real_model(nybble, gpt2, tmp_path):
    for name in ("bin", "safetensors"):
        (tmp_path / name).mkdir()
        shutil.copy(gpt2 / "config.json", tmp_path / name)
    (tmp_path / "safetensors/model.safetensors").symlink_to(gpt2 / "model.safetensors")
    torch.save(load_file(gpt2 / "model.safetensors"), tmp_path / "bin" / FILE, **LEGACY)
    ours, expected = (
        saved_tensors(nybble, tmp_path / n, "sym_int8")[1] for n in ("bin", "safetensors")
    )
    assert ours == expected
