"""The families whose code only their publishers have, and every dense family on every path."""

# ruff: noqa: F811  (fixtures of other modules, taken as arguments)

import numpy as np
import pytest
from publisher_models import MAKERS, MASK, SOP, baichuan, chatglm, chatglm1, random_prompt
from quantized_models import edit_json
from test_devices import environment  # noqa: F401
from test_families import (  # noqa: F401
    CONFIGS,
    NEW_TOKENS,
    PROMPT_TOKENS,
    TOLERANCE,
    one_thread_without_gradients,
    run,
    save_random_model,
)

NATIVE = ["gemma2", "gemma3", "gemma3-with-tower", "phi3", "phi4-mini", "smollm3", "glm", "glm4"]
PUBLISHERS = ["minicpm", "qwen-long-prompt", "baichuan-7b", "baichuan2-13b", "chatglm1", "chatglm2"]


def assert_matches(run, folder, reference, prompt, new_tokens):
    tokens, logits = run(folder, prompt, new_tokens)
    expected = reference(prompt, tokens[:-1]).numpy()
    assert expected.std() > 0.5
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", MAKERS)
def test_logits(run, tmp_path, name):
    folder = tmp_path / "model"
    assert_matches(run, folder, MAKERS[name](folder), random_prompt(PROMPT_TOKENS), NEW_TOKENS)


def test_baichuan2_is_known_by_its_vocabulary(run, tmp_path):
    reference = baichuan(tmp_path / "model", second=True, vocab_size=125696)
    assert_matches(run, tmp_path / "model", reference, random_prompt(6), 2)


def test_chatglm2_32k_divides_its_positions(run, tmp_path):
    rotary = {"rope_scaling": {"rope_type": "linear", "factor": 16.0}}
    reference = chatglm(tmp_path / "model", rotary=rotary, rope_ratio=16, padded_vocab_size=65024)
    assert_matches(run, tmp_path / "model", reference, random_prompt(6), 2)


UNCERTAIN = {
    "normalize_head": lambda folder, on: baichuan(folder, second=on, vocab_size=102),
    "alibi": lambda folder, on: baichuan(
        folder, alibi=on, model_max_length=4096, max_position_embeddings=4096
    ),
    "rope_ratio_divides_positions": lambda folder, on: chatglm(
        folder,
        rope_ratio=4,
        rotary={"rope_scaling": {"rope_type": "linear", "factor": 4.0}}
        if on
        else {"rope_theta": 4e4},
    ),
}


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize("key", UNCERTAIN)
def test_a_variant_that_the_settings_do_not_tell_must_be_set(run, nybble, tmp_path, key, on):
    folder = tmp_path / "model"
    reference = UNCERTAIN[key](folder, on)
    assert f"{key} is missing" in nybble("info", folder, status=1).stderr
    edit_json(folder / "config.json", **{key: on})
    assert_matches(run, folder, reference, random_prompt(20), 2)


def test_a_model_that_was_saved_with_a_guessed_variant_still_opens(run, nybble, tmp_path):
    folder, saved = tmp_path / "model", tmp_path / "saved"
    reference = chatglm(folder, rope_ratio=4, rotary={"rope_theta": 4e4})
    edit_json(folder / "config.json", rope_ratio_divides_positions=False)
    nybble("convert", folder, saved, "--low-bit", "f32")
    edit_json(saved / "config.json", rope_ratio_divides_positions=None)
    assert_matches(run, saved, reference, random_prompt(20), 2)


def test_chatglm1_fills_a_blank_within_the_prompt(run, tmp_path):
    reference = chatglm1(tmp_path / "model")
    assert_matches(run, tmp_path / "model", reference, [5, 6, MASK, 7, 8, SOP, 9, 10], 5)


@pytest.fixture
def make(environment, monkeypatch, tmp_path):
    """Writes a model of any family, and lets the programs find OpenVINO."""
    for variable, value in environment.items():
        monkeypatch.setenv(variable, str(value))

    def make(name, layers=2):
        if name in MAKERS:
            MAKERS[name](tmp_path / "model", layers=layers)
        else:
            save_random_model(tmp_path / "model", {**CONFIGS[name], "num_hidden_layers": layers})
        return tmp_path / "model"

    return make


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma2", "smollm3", "glm4", "baichuan2-13b", "chatglm1"])
def test_enough_layers_for_the_npu_to_fold(run, make, name):
    folder, prompt = make(name, layers=8), random_prompt(70)
    tokens, expected = run(folder, prompt, 4)
    others, logits = run(folder, prompt, 4, device="npu-emulated")
    assert others == tokens
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("name", NATIVE + PUBLISHERS)
def test_saved_and_on_other_devices(run, nybble, make, tmp_path, name):
    folder, saved = make(name), tmp_path / "saved"
    prompt = random_prompt(PROMPT_TOKENS)

    tokens, exact = run(folder, prompt, 25)
    for device in ("reference", "openvino-cpu", "npu-emulated"):
        others, logits = run(folder, prompt, 25, device=device)
        assert others == tokens, device
        np.testing.assert_allclose(logits, exact, rtol=0, atol=TOLERANCE, err_msg=device)

    nybble("convert", folder, saved, "--low-bit", "sym_int4")
    tokens, rounded = run(folder, prompt, 25, low_bit="sym_int4")
    others, reloaded = run(saved, prompt, 25, low_bit="auto")
    assert others == tokens
    np.testing.assert_array_equal(reloaded, rounded)

    def distance(logits, expected):
        return (logits - expected)[:PROMPT_TOKENS].std() / expected.std()

    # Random matrices this small round badly, but unrelated logits would be 1.4 apart.
    assert 0 < distance(rounded, exact) < 0.7
    _, scalar = run(saved, prompt, 25, low_bit="auto", device="reference")
    _, lowered = run(saved, prompt, 25, low_bit="auto", device="openvino-cpu")
    assert distance(rounded, scalar) < 0.1
    assert distance(lowered, scalar) < 0.02
