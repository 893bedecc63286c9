"""A model that Nybble cannot run is refused before its weights are downloaded."""

import json
from contextlib import closing

import gguf
import numpy as np
import pytest
import test_gguf_families
import vision_models
from gguf import GGMLQuantizationType as Type
from gguf_files import finish
from mock_hub import MockHub
from test_families import one_thread_without_gradients  # noqa: F401

MAKERS = test_gguf_families.MAKERS | vision_models.FAMILIES


@pytest.fixture
def refusal(nybble, tmp_path):
    """The error for a repository of these files, after which no weights may be in the cache."""

    def run(files, model="owner/name", **variables):
        with closing(MockHub(files)) as hub:
            hub.expired_token = "hf_old"
            env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_CACHE": tmp_path / "cache", **variables}
            message = nybble("info", model, env=env, status=1).stderr
        assert all(blob.stat().st_size < 5000 for blob in tmp_path.glob("cache/*/blobs/*"))
        return message

    return run


def gguf_parts(folder, architecture, kinds, **options):
    """Their header is longer than one read of the connection."""
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "m.gguf", architecture, **options)
    writer.add_string("general.description", "long " * 300_000)
    for index, kind in enumerate(kinds):
        blocks = np.zeros(gguf.quant_shape_to_byte_shape((64, 256), kind), np.uint8)
        writer.add_tensor(f"blk.{index}.ffn_up.weight", blocks, raw_dtype=kind)
    finish(writer)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("architecture", "kinds", "options", "cause"),
    [
        ("mamba", [Type.Q4_0], {}, '"mamba", a family that Nybble does not have'),
        ("llama", [Type.Q4_K, Type.IQ3_S], {}, "has type IQ3_S"),
        ("llama", [Type.Q4_K, Type.TQ1_0], {"split_max_tensors": 1}, "has type TQ1_0"),
        ("llama", [Type.IQ2_S], {"split_max_tensors": 1, "small_first_shard": True}, "IQ2_S"),
        ("llama", [Type.F16], {"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_a_gguf_file_is_refused_from_its_header(
    refusal, tmp_path, architecture, kinds, options, cause
):
    assert cause in refusal(gguf_parts(tmp_path / "files", architecture, kinds, **options))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama", "rope_scaling": {"rope_type": "odd"}}, "rope_type"),
        ({"model_type": "llama", "hidden_act": "odd"}, "hidden_act"),
        ({"model_type": "chatglm", "quantization_bit": 4}, "quantization_bit"),
        ({"model_type": "qwen", "visual": {"width": 1}}, "Qwen-VL"),
        ({"model_type": "baichuan", "vocab_size": 80000}, "normalize_head"),
        ({"model_type": "bert", "position_embedding_type": "alibi"}, "position_embedding_type"),
        ({"model_type": "llava", "vision_config": {"model_type": "siglip"}}, "siglip"),
        ({"model_type": "minicpmv", "version": 2.5}, "MiniCPM-V 2.6"),
    ],
)
def test_a_folder_is_refused_from_its_settings(refusal, config, cause):
    files = {"config.json": json.dumps(config).encode(), "model.safetensors": bytes(5000)}
    assert cause in refusal(files)


def test_an_expired_token_is_reported_once(refusal):
    files = {"config.json": b'{"model_type": "llama"}', "model.safetensors": bytes(9)}
    message = refusal(files, HF_TOKEN="hf_old")
    assert message.count("does not accept the token") == 1
    assert "model.safetensors" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
def test_settings_that_run_are_not_refused(refusal, tmp_path, name):
    MAKERS[name](tmp_path / "model")
    config = (tmp_path / "model/config.json").read_bytes()
    message = refusal({"config.json": config, "model.safetensors": bytes(9)})
    assert "model.safetensors" in message.splitlines()[-1]
