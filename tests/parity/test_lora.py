"""Adapters against peft."""

import json
import shutil

import peft
import pytest
import torch
from gguf_files import convert
from quantized_models import (
    FLOAT_TABLES,
    LLAMA,
    edit_json,
    edit_tensors,
    gptq,
    logprob_error,
    quantize_folder,
    save_random_model,
    saved_tensors,
)
from test_gguf_families import make, one_thread_without_gradients  # noqa: F401
from transformers import AutoModelForCausalLM

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL = LLAMA | {"hidden_size": 48, "intermediate_size": 70}
TIED = SMALL | {"tie_word_embeddings": True}
GPT2 = {"model_type": "gpt2", "vocab_size": 101, "n_embd": 48, "n_head": 3, "n_layer": 2}
ALL = {"target_modules": "all-linear"}
WEIGHTS = "adapter_model.safetensors"
EXACT = ("--low-bit", "f32")

CASES = {
    "plain": (SMALL, {}),
    "rslora": (SMALL, ALL | {"use_rslora": True}),
    "patterns": (
        SMALL,
        ALL
        | {"rank_pattern": {"q_proj": 9, r"^model\.layers\.1\..*(up|down)_proj": 2, "proj": 1}}
        | {"alpha_pattern": {"layers.0.mlp.up_proj": 1, "[kv]_proj": 20}},
    ),
    "one-layer": (SMALL, ALL | {"target_modules": ["o_proj"], "layers_to_transform": [1]}),
    "biases": (SMALL | {"model_type": "qwen2"}, {"bias": "all"}),
    "fused": (SMALL | {"model_type": "phi3"}, ALL),
    "fan-in-fan-out": (
        GPT2,
        {"target_modules": ["c_attn", "c_fc", "lm_head"], "fan_in_fan_out": True},
    ),
    "embedding-and-head": (SMALL, {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied-embedding": (TIED, {"target_modules": ["embed_tokens"]}),
    "tied-head": (TIED, {"target_modules": ["lm_head"]}),
    "kept-tied": (TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved-modules": (SMALL, {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "tied-saved-module": (TIED, {"modules_to_save": ["embed_tokens"]}),
    "kept-tied-saved-module": (
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
}


def load(base):
    return AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)


def train(base, folder, save=None, **settings):
    """Saves a random adapter, and gives the model that peft makes of the two folders."""
    model = peft.get_peft_model(load(base), peft.LoraConfig(**{"r": 5, "lora_alpha": 7} | settings))
    torch.manual_seed(len(folder.name))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            spread = 0.3 / parameter.shape[-1] ** 0.5 if "lora_" in name else 0.1
            parameter.data += spread * torch.randn_like(parameter)
    model.save_pretrained(folder, **save or {})
    return peft.PeftModel.from_pretrained(load(base), folder).eval()


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_on_a_float_model_and_on_a_saved_one(nybble, tmp_path, name):
    config, settings = CASES[name]
    base, adapter = save_random_model(tmp_path / "base", config), tmp_path / "adäpter 1"
    reference = train(base, adapter, {"save_embedding_layers": "head" in name}, **settings)
    assert logprob_error(nybble, base, reference, *EXACT) > 0.05
    assert logprob_error(nybble, base, reference, *EXACT, "--lora", adapter) < 1e-3

    merged, tensors, _ = saved_tensors(nybble, base, "f32", "--lora", adapter)
    assert not any("lora" in name for name in tensors)
    assert logprob_error(nybble, merged, reference, *EXACT) < 1e-3

    saved, _, _ = saved_tensors(nybble, base, "f32")
    assert logprob_error(nybble, saved, reference, *EXACT, "--lora", adapter) < 1e-3
    again, _, _ = saved_tensors(nybble, saved, "f32", "--lora", adapter)
    assert logprob_error(nybble, again, reference, *EXACT) < 1e-3


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_a_quantized_model_keeps_its_codes(nybble, tmp_path, family):
    base, plain = quantize_folder(tmp_path, *gptq(desc_act=True), LLAMA | {"model_type": family})
    adapter = tmp_path / "adapter"
    reference = train(plain, adapter, {"safe_serialization": False}, **ALL, lora_alpha=15)
    assert (adapter / "adapter_model.bin").exists()
    assert logprob_error(nybble, base, reference, *EXACT, "--lora", adapter) < 1e-3
    assert logprob_error(nybble, base, reference, *FLOAT_TABLES, "--lora", adapter) < 0.2
    assert logprob_error(nybble, base, reference, *FLOAT_TABLES) > 1

    _, before, _ = saved_tensors(nybble, base, "auto", *FLOAT_TABLES)
    saved, after, messages = saved_tensors(nybble, base, "auto", *FLOAT_TABLES, "--lora", adapter)
    assert "requantiz" not in messages
    assert before.items() < after.items()
    assert logprob_error(nybble, saved, reference) < 0.2


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_an_adapter_on_a_gguf_file(nybble, tmp_path, family):
    base, adapter = make(family, tmp_path / "base"), tmp_path / "adapter"
    reference = train(base, adapter, **ALL)
    file = convert(base, tmp_path / "model.gguf")
    assert logprob_error(nybble, file, reference, *EXACT, "--lora", adapter) < 1e-3

    def nest(tensors):
        """As in an adapter that was trained on a vision model, such as Gemma 3."""
        for name in list(tensors):
            tensors[name.replace(".model.model.", ".model.language_model.model.")] = tensors.pop(
                name
            )

    edit_tensors(adapter, nest, WEIGHTS)
    assert logprob_error(nybble, file, reference, *EXACT, "--lora", adapter) < 1e-3


def test_heads_that_gguf_reorders_are_refused(nybble, tmp_path):
    base, adapter = make("qwen3_5", tmp_path / "base"), tmp_path / "adapter"
    train(base, adapter, target_modules=["in_proj_z"])
    nybble("info", base, "--lora", adapter)
    file = convert(base, tmp_path / "model.gguf")
    assert "another order in GGUF" in nybble("info", file, "--lora", adapter, status=1).stderr


def test_a_second_adapter_adds_to_a_saved_one(nybble, tmp_path):
    base = save_random_model(tmp_path / "base", SMALL)
    train(base, tmp_path / "first", **ALL).merge_and_unload().save_pretrained(tmp_path / "merged")
    reference = train(tmp_path / "merged", tmp_path / "second", r=3)
    saved, _, _ = saved_tensors(nybble, base, "f32")
    saved, _, _ = saved_tensors(nybble, saved, "f32", "--lora", tmp_path / "first")
    assert logprob_error(nybble, saved, reference, *EXACT, "--lora", tmp_path / "second") < 1e-3


def test_requantizing_a_table_is_said(nybble, tmp_path):
    base, adapter = save_random_model(tmp_path / "base", SMALL), tmp_path / "adapter"
    reference = train(
        base, adapter, {"save_embedding_layers": False}, target_modules=["embed_tokens"]
    )
    saved, _, _ = saved_tensors(nybble, base, "sym_int8")
    adapted, _, messages = saved_tensors(nybble, saved, "auto", "--lora", adapter)
    assert "embed_tokens.weight, which is therefore requantized" in messages
    assert logprob_error(nybble, adapted, reference) < 0.2


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    root = tmp_path_factory.mktemp("lora")
    train(save_random_model(root / "base", SMALL), root / "adapter")
    return root / "base", root / "adapter"


@pytest.fixture
def refusal(nybble, pair, tmp_path):
    """`refusal()` is the message for `tmp_path`, which begins as a good adapter."""
    shutil.copytree(pair[1], tmp_path, dirs_exist_ok=True)
    return lambda base=pair[0]: nybble("info", base, "--lora", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("peft_type", "IA3"),
        ("lora_bias", True),
        ("init_lora_weights", "pissa_niter_4"),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [5]),
        ("rank_pattern", {"q_proj": 3}),
        ("lora_alpha", "16"),
    ],
)
def test_a_setting_is_refused_by_name(refusal, tmp_path, key, value):
    edit_json(tmp_path / "adapter_config.json", **{key: value})
    message = refusal()
    assert "adapter_config.json" in message
    assert key in message


def test_an_adapter_of_another_model(refusal, tmp_path):
    wider = save_random_model(tmp_path / "wider", SMALL | {"hidden_size": 64})
    assert "[64, 64], but the adapter changes one of [48, 48]" in refusal(wider)
    shorter = save_random_model(tmp_path / "shorter", SMALL | {"num_hidden_layers": 1})
    assert "model.layers.1.self_attn.q_proj, which this model does not have" in refusal(shorter)


def test_an_adapter_that_is_not_whole(refusal, tmp_path):
    grown = {"base_model.model.lm_head.weight": torch.ones(103, 48)}
    edit_tensors(tmp_path, lambda tensors: tensors.update(grown), WEIGHTS)
    assert "from 101 tokens to 103" in refusal()
    lost = "base_model.model.model.layers.0.self_attn.q_proj.lora_B.weight"
    edit_tensors(tmp_path, lambda tensors: [tensors.pop(name) for name in (lost, *grown)], WEIGHTS)
    assert "lora_B of model.layers.0.self_attn.q_proj is missing" in refusal()
    (tmp_path / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal()
    (tmp_path / WEIGHTS).unlink()
    assert f"has no {WEIGHTS}" in refusal()
    (tmp_path / "adapter_config.json").unlink()
    assert "has no adapter_config.json" in refusal()


def test_an_adapter_given_as_the_model(nybble, pair, tmp_path):
    base, adapter = pair
    shutil.copytree(adapter, tmp_path, dirs_exist_ok=True)
    assert json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    for _ in ("alone", "with its model's settings"):
        message = nybble("info", tmp_path, status=1).stderr
        assert str(base) in message
        assert "--lora" in message
        shutil.copy(base / "config.json", tmp_path)
    shutil.copy(base / "model.safetensors", tmp_path)
    assert "not applied" in nybble("info", tmp_path).stderr
    assert "not applied" not in nybble("info", tmp_path, "--lora", tmp_path).stderr


@pytest.mark.slow
def test_a_real_model(nybble, smollm2, saved_smollm2, tmp_path):
    reference = train(smollm2, tmp_path, **ALL, lora_alpha=12)
    assert logprob_error(nybble, smollm2, reference, *EXACT, "--lora", tmp_path) < 2e-3
    unadapted = logprob_error(nybble, saved_smollm2, reference)
    assert logprob_error(nybble, saved_smollm2, reference, "--lora", tmp_path) < unadapted / 4
