"""compress_cache against SnapKV in PyTorch, as an attention function of transformers."""

import numpy as np
import nybble as package
import pytest
import torch
import vision_models
from test_families import CONFIGS, one_thread_without_gradients  # noqa: F401
from test_hybrid_families import QWEN3_5, save_model
from torch.nn import functional
from transformers import AttentionInterface, AutoModelForCausalLM

OBSERVED = 32
PROMPT = np.random.default_rng(0).integers(0, 101, 300).tolist()
GREEDY = {"max_tokens": 40, "temperature": 0, "ignore_eos": True, "logprobs": True}
MODELS = {"llama": CONFIGS["llama"], "gemma2": CONFIGS["gemma2-low-caps"], "qwen3_5": QWEN3_5}


def with_snapkv(model, prompt_length, kept):
    """The tokens after the prompt then see only its kept keys, in a single pass over them all."""

    def attend(module, query, key, value, mask, scaling, softcap=None, sliding_window=None, **_):
        group = query.shape[1] // key.shape[1]
        scores = query[0] @ key[0].repeat_interleave(group, 0).mT * scaling
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        places = torch.arange(scores.shape[-1])
        back = places[:, None] - places
        scores.masked_fill_((back < 0) | (back >= (sliding_window or len(places))), -torch.inf)
        if not sliding_window:
            earlier = prompt_length - OBSERVED
            votes = scores[:, earlier:prompt_length].softmax(-1)[..., :earlier].sum(1)
            pooled = functional.max_pool2d(votes[None], (group, 7), (group, 1), (0, 3))[0]
            ranked = pooled.argsort(dim=-1, descending=True, stable=True)
            for head, slots in enumerate(ranked.repeat_interleave(group, 0)):
                scores[head, prompt_length:, slots[kept - OBSERVED :]] = -torch.inf
        mixed = scores.softmax(-1) @ value[0].repeat_interleave(group, 0)
        return mixed.transpose(0, 1)[None], None

    AttentionInterface.register("snapkv", attend)
    model.config.get_text_config()._attn_implementation = "snapkv"
    return model


def assert_follows(logits, tokens, logprobs):
    """`logits` are of the prompt and of the tokens."""
    expected = torch.as_tensor(logits)[-len(tokens) - 1 : -1].log_softmax(-1)
    np.testing.assert_allclose(logprobs, expected[range(len(tokens)), tokens], rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_replies_follow_pytorch(nybble, tmp_path, name):
    folder = save_model(tmp_path / "model", MODELS[name])
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def check(kept, tokens, logprobs):
        logits = with_snapkv(reference, len(PROMPT), kept)(torch.tensor([PROMPT + tokens])).logits
        assert_follows(logits[0], tokens, logprobs)

    # In a cache that the prompt fills, then going on from its cached pages, and guessing ahead.
    for cache_tokens in (384, 1024):
        model = package.load(folder, low_bit="f32", context=384, cache_tokens=cache_tokens)
        whole = model.generate(PROMPT, **GREEDY)
        for kept in (33, 100, 256):
            reply = model.generate(PROMPT, compress_cache=kept, lookahead=8, **GREEDY)
            check(kept, reply.token_ids, reply.logprobs)
            assert reply.logprobs != whole.logprobs
        for kept in (0, len(PROMPT)):
            assert model.generate(PROMPT, compress_cache=kept, **GREEDY).logprobs == whole.logprobs

    ids = ",".join(map(str, PROMPT))
    options = ("--low-bit", "f32", "--context", 384, "--device", "reference", "--ignore-eos")
    reply = nybble.json(
        "run", folder, "--prompt-ids", ids, "-n", 8, "--compress-cache", 100, *options, "--json"
    )
    check(100, reply["token_ids"], reply["logprobs"])


def test_an_images_tokens_are_compressed_with_the_text(tmp_path):
    reference = vision_models.FAMILIES["qwen2-vl"](tmp_path)
    images = [vision_models.picture(120, 90, 1)]
    text = "Say what this picture shows, and where."
    ids = reference.prompt(text, images)
    model = package.load(tmp_path, low_bit="f32")
    options = {**GREEDY, "max_tokens": 8}
    reply = model.chat(text, images=images, compress_cache=40, **options)
    assert reply.logprobs != model.chat(text, images=images, **options).logprobs
    with_snapkv(reference.model, len(ids), 40)
    assert_follows(reference.logits(ids + reply.token_ids, images), reply.token_ids, reply.logprobs)


def test_a_device_that_cannot_is_refused_by_name(tmp_path):
    if not next(each for each in package.devices() if each.name == "openvino-cpu").usable:
        pytest.skip("OpenVINO is not installed")
    folder = save_model(tmp_path / "model", MODELS["gemma2"])
    model = package.load(folder, low_bit="f32", context=384, prefill_device="openvino-cpu")
    assert len(model.generate(PROMPT, **GREEDY).token_ids) == GREEDY["max_tokens"]
    with pytest.raises(package.UnsupportedError, match=r"compress_cache.*openvino-cpu"):
        model.generate(PROMPT, compress_cache=100)
