"""IPEX-LLM's speculation and smaller caches reach the engine, and transformers' tokens result."""

import pytest
import torch
from nybble import NybbleWarning
from nybble.transformers import AutoModelForCausalLM, batch

load = AutoModelForCausalLM.from_pretrained
LONG = {"max_new_tokens": 40, "eos_token_id": None}


@pytest.fixture
def requests(monkeypatch):
    """Gains each request that `generate` hands to the engine."""
    seen, translate = [], batch.request

    def record(*arguments):
        seen.append(translate(*arguments))
        return seen[-1]

    monkeypatch.setattr(batch, "request", record)
    return seen


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (None, None)),
        ({"lookahead": 0}, (0, None)),
        ({"lookahead": 3, "max_matching_ngram_size": 2}, (3, 2)),
        ({"prompt_lookup_num_tokens": 5}, (5, None)),
        ({"max_step_draft": 4, "th_stop_draft": 0.8}, (4, None)),
    ],
)
def test_lookups_run_in_the_engine(options, expected, ours, theirs, ids, requests):
    twice = ids.repeat(1, 2)
    assert torch.equal(ours.generate(twice, **LONG, **options), theirs.generate(twice, **LONG))
    assert [(each.lookahead, each.lookup_ngram) for each in requests] == [expected]


def test_the_loop_of_transformers_says_that_it_guesses_nothing(ours, ids):
    with pytest.warns(NybbleWarning, match="lookahead is not applied"):
        ours.generate(ids, max_new_tokens=2, num_beams=2, lookahead=3)


def test_speculative_outlasts_a_growing_context(folders, theirs, ids):
    model = load(folders["llama"], speculative=True, threads=1)
    assert torch.equal(model.generate(ids, **LONG), theirs.generate(ids, **LONG))
    with pytest.warns(NybbleWarning, match="beyond the 256"):
        model.generate(ids.repeat(1, 29), max_new_tokens=1)
    reply = model.engine.generate(ids[0].tolist(), max_tokens=40, temperature=0, ignore_eos=True)
    assert model.engine.info.draft == "a sym_int4 copy"
    assert reply.drafted_tokens >= reply.accepted_tokens > 5


def test_speculative_needs_a_wider_model(folders):
    with pytest.warns(NybbleWarning, match="could only slow"):
        assert not load(folders["llama"], speculative=True, load_in_4bit=True).engine.info.draft


@pytest.mark.parametrize(
    ("variables", "kv_cache"),
    [
        ({"IPEX_LLM_QUANTIZE_KV_CACHE": "1"}, "int8"),
        ({"IPEX_LLM_LOW_MEM": "1"}, "int8"),
        ({"IPEX_LLM_LOW_MEM": "1", "IPEX_LLM_QUANTIZE_KV_CACHE": "0"}, "f16"),
    ],
)
def test_variables_choose_the_cache(variables, kv_cache, folders, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert load(folders["llama"], load_in_4bit=True).engine.info.kv_cache == kv_cache


def test_a_model_in_pytorch_warns_of_a_variable(folders, monkeypatch):
    monkeypatch.setenv("IPEX_LLM_LOW_MEM", "1")
    with pytest.warns(NybbleWarning, match="IPEX_LLM_LOW_MEM is not applied"):
        load(folders["llama"], load_in_4bit=True, optimize_model=False)


def test_compression_unless_in_performance_mode(make, tmp_path, requests, monkeypatch):
    make("llama", max_position_embeddings=2048).save_pretrained(tmp_path)
    model, prompt = load(tmp_path, threads=1), torch.randint(3, 101, (1, 1900))
    whole = model.generate(prompt, **LONG)
    monkeypatch.setenv("IPEX_LLM_COMPRESS_KV_CACHE", "1")
    assert not torch.equal(model.generate(prompt, **LONG), whole)
    monkeypatch.setenv("IPEX_LLM_PERFORMANCE_MODE", "1")
    assert torch.equal(model.generate(prompt, **LONG), whole)
    assert [each.compress_cache for each in requests] == [0, 1024, 0]
