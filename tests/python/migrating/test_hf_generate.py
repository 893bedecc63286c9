"""`generate` against that of transformers, unquantized."""

import copy
from concurrent.futures import ThreadPoolExecutor

import nybble
import pytest
import torch
import transformers
from nybble.transformers import AutoModelForCausalLM
from nybble.utils import BenchmarkWrapper
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList


class Recorder:
    def __init__(self):
        self.calls = []

    def put(self, tokens):
        self.calls.append(tokens.tolist())

    def end(self):
        self.calls.append("end")


class StopAtMultiple(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **options):
        return input_ids[:, -1] % 7 == 0


class OnlyEven(transformers.LogitsProcessor):
    def __call__(self, input_ids, scores):
        return scores.masked_fill(torch.arange(scores.shape[1]) % 2 == 1, -torch.inf)


@pytest.fixture
def forwards(ours):
    """Gains an item whenever the loop of transformers calls our forward pass."""
    calls = []
    with ours.register_forward_hook(lambda *_: calls.append(1)):
        yield calls


MANY_ENDS = list(range(2, 101, 6))
IN_ENGINE = {
    "greedy": {},
    "ends": {"eos_token_id": MANY_ENDS, "pad_token_id": 1},
    "no end": {"eos_token_id": None},
    "least": {"eos_token_id": MANY_ENDS, "min_new_tokens": 14},
    "least length": {"eos_token_id": MANY_ENDS, "min_length": 20},
    "criterion": {"stopping_criteria": StoppingCriteriaList([StopAtMultiple()])},
    "criterion, no end": {
        "stopping_criteria": StoppingCriteriaList([StopAtMultiple()]),
        "eos_token_id": None,
    },
    "no cache": {"use_cache": False},
    "top 1": {"do_sample": True, "top_k": 1, "num_return_sequences": 2},
    "tiny nucleus": {"do_sample": True, "top_p": 1e-4, "temperature": 0.7},
    "min p": {"do_sample": True, "min_p": 1.0},
}
IN_THEIR_LOOP = {
    "beams": {"num_beams": 3},
    "beams that end": {"num_beams": 4, "num_return_sequences": 2, "eos_token_id": MANY_ENDS},
    "beams, no cache": {"num_beams": 2, "use_cache": False},
    "sampled beams": {"num_beams": 2, "do_sample": True},
    "n-grams": {"no_repeat_ngram_size": 1},
    "typical": {"do_sample": True, "typical_p": 0.5},
    "least, sampled": {"do_sample": True, "eos_token_id": MANY_ENDS, "min_new_tokens": 9},
    "processor": {"logits_processor": LogitsProcessorList([OnlyEven()])},
    "allowed": {"prefix_allowed_tokens_fn": lambda row, ids: [5, 6, 7]},
}


@pytest.mark.parametrize("case", [*IN_ENGINE, *IN_THEIR_LOOP])
def test_equals_transformers(case, ours, theirs, ids, padded, forwards):
    options = {**IN_ENGINE, **IN_THEIR_LOOP}[case]
    for inputs in ({"input_ids": ids}, padded):
        results = []
        for model in (ours, theirs):
            torch.manual_seed(3)
            results.append(model.generate(**inputs, max_new_tokens=20, **options).tolist())
        assert results[0] == results[1]
    assert bool(forwards) == (case in IN_THEIR_LOOP)


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@pytest.mark.parametrize("beams", [1, 3])
def test_other_families(family, beams, folders, make, padded):
    options = {**padded, "max_new_tokens": 20, "num_beams": beams}
    model = AutoModelForCausalLM.from_pretrained(folders[family], threads=1)
    assert torch.equal(model.generate(**options), make(family).generate(**options))


def test_repetition_penalty(ours, theirs, ids, padded, forwards):
    options = {"max_new_tokens": 40, "repetition_penalty": 1.7}
    least = {"eos_token_id": MANY_ENDS, "min_new_tokens": 30}
    for more in ({}, least):
        expected = theirs.generate(ids, **options, **more)
        assert torch.equal(ours.generate(ids, **options, **more), expected)
    assert not forwards
    assert torch.equal(ours.generate(**padded, **options), theirs.generate(**padded, **options))


def test_streamer_gets_the_same_calls(ours, theirs, padded, forwards):
    streamers = Recorder(), Recorder()
    for model, streamer in zip((ours, theirs), streamers, strict=True):
        model.generate(**padded, max_new_tokens=20, eos_token_id=MANY_ENDS, streamer=streamer)
    assert streamers[0].calls == streamers[1].calls
    assert not forwards


def test_a_tokenizer_for_stop_strings_keeps_the_engines_loop(ours, tokenizer, ids, forwards):
    assert ours.generate(ids, max_new_tokens=2, tokenizer=tokenizer).shape == (1, 11)
    assert not forwards


def test_generation_config_and_default_length(ours, theirs, ids):
    config = GenerationConfig(max_length=15, eos_token_id=2, pad_token_id=0)
    for options in ({"generation_config": config}, {}):
        assert torch.equal(ours.generate(ids, **options), theirs.generate(ids, **options))


def test_a_folders_own_settings_apply(make, tmp_path, ids):
    reference = make("llama")
    reference.generation_config.update(num_beams=2, suppress_tokens=list(range(3, 60)))
    reference.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(model.generate(ids), reference.generate(ids))


def test_scores(ours, theirs, ids):
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_scores": True}
    got, expected = ours.generate(ids, **options), theirs.generate(ids, **options)
    torch.testing.assert_close(got.scores, expected.scores, atol=1e-3, rtol=0)


def test_seed_repeats_and_rows_differ(ours, ids, forwards):
    def sample(seed):
        torch.manual_seed(seed)
        options = {"do_sample": True, "num_return_sequences": 2, "max_new_tokens": 20}
        return ours.generate(ids, **options).tolist()

    assert sample(1) == sample(1) != sample(2)
    assert sample(1)[0] != sample(1)[1]
    assert not forwards


def test_samples_follow_the_distribution_of_transformers(ours, theirs, ids, forwards):
    options = {"do_sample": True, "temperature": 0.6, "top_k": 8, "top_p": 0.9, "max_new_tokens": 1}
    reference = theirs.generate(ids, **options, return_dict_in_generate=True, output_scores=True)
    expected = reference.scores[0][0].softmax(0)
    torch.manual_seed(0)
    drawn = ours.generate(ids, **options, num_return_sequences=1500)[:, -1]
    shares = drawn.bincount(minlength=101) / len(drawn)
    assert shares[expected == 0].sum() == 0
    assert (shares - expected).abs().max() < 0.04
    assert not forwards


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"repetition_penalty": 1.5}])
@pytest.mark.filterwarnings("ignore:Passing `repetition_penalty`")
def test_inputs_embeds(options, ours, theirs, padded):
    embeddings = ours.get_input_embeddings()(padded["input_ids"]) * 1.5
    inputs = {"inputs_embeds": embeddings, "attention_mask": padded["attention_mask"], **options}
    got, expected = (model.generate(**inputs, max_new_tokens=12) for model in (ours, theirs))
    assert torch.equal(got, expected)


def test_a_conversation_goes_on_from_its_cache(ours, theirs, padded, forwards):
    def talk(model):
        cache = transformers.DynamicCache()
        options = {"max_new_tokens": 6, "past_key_values": cache, "eos_token_id": None}
        first = model.generate(**padded, **options, return_dict_in_generate=True)
        assert first.past_key_values is cache
        longer = torch.cat([first.sequences, torch.tensor([[7, 8]] * 3)], 1)
        mask = torch.nn.functional.pad(padded["attention_mask"], (0, 8), value=1)
        return model.generate(
            longer, attention_mask=mask, **options
        ).tolist(), cache.get_seq_length()

    assert talk(ours) == talk(theirs)
    assert not forwards


def test_context_and_cache_grow(make, ids):
    reference = make("llama", max_position_embeddings=16)
    model = nybble.optimize_model(copy.deepcopy(reference), low_bit="f32")
    options = {"max_new_tokens": 20, "eos_token_id": None}
    with pytest.warns(nybble.NybbleWarning, match="beyond the 16"):
        assert torch.equal(model.generate(ids, **options), reference.generate(ids, **options))

    model = nybble.optimize_model(make("llama"), low_bit="f32")
    before = model.engine.info.cache_bytes
    batch = torch.arange(3, 93).view(6, 15)
    options = {"max_new_tokens": 4, "num_beams": 2}
    assert torch.equal(model.generate(batch, **options), make("llama").generate(batch, **options))
    assert model.engine.info.cache_bytes > before
    kept = model.generate(batch, **options)[0, :15].tolist()
    assert model.engine.generate(kept, max_tokens=1).cached_tokens == 14


def test_a_full_context_is_reported(folders, ids):
    limited = AutoModelForCausalLM.from_pretrained(folders["llama"], max_context_len=12)
    for model, length in (
        (limited, 12),
        (AutoModelForCausalLM.from_pretrained(folders["gpt2"]), 64),
    ):
        with pytest.warns(nybble.NybbleWarning, match="context full"):
            assert model.generate(ids, max_new_tokens=99, eos_token_id=None).shape[1] == length
    with pytest.raises(ValueError, match=r"18 tokens .* max_context_len"):
        limited.generate(ids.repeat(1, 2), max_new_tokens=1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"lookahead": -3}, "lookahead"),
        ({"cache_implementation": "quantized"}, "quantized"),
        ({"max_new_tokenz": 3}, "max_new_tokenz"),
        ({"position_ids": torch.arange(9)[None] * 2}, "position_ids"),
        ({"position_ids": torch.tensor([[0, 0, 0, 0, 0, 0, 0, 0, 8]])}, "position_ids"),
    ],
)
def test_refusals_name_the_argument(options, named, ours, ids):
    with pytest.raises((ValueError, NotImplementedError), match=named):
        ours.generate(ids, max_new_tokens=2, **options)


def test_threads_share_a_model(ours, theirs, ids):
    prompts = [ids[:, :length] for length in range(3, 9)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda prompt: ours.generate(prompt, max_new_tokens=15), prompts))
    for prompt, result in zip(prompts, results, strict=True):
        assert torch.equal(result, theirs.generate(prompt, max_new_tokens=15))


def test_pipeline(ours, theirs, tokenizer):
    def texts(model):
        pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
        return pipeline(["w5 w6 w7", "w9"], max_new_tokens=8, do_sample=False, batch_size=2)

    assert texts(ours) == texts(theirs)
    assert type(ours).__name__ == type(theirs).__name__


@pytest.mark.parametrize("beams", [1, 2])
def test_benchmark_wrapper(beams, ours, ids, capsys):
    wrapper = BenchmarkWrapper(ours, do_print=True).eval()
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "num_beams": beams}
    assert torch.equal(wrapper.generate(ids, **options), ours.generate(ids, **options))
    assert min(wrapper.first_cost, wrapper.rest_cost_mean, wrapper.peak_memory) > 0
    assert wrapper.encoder_time == 0
    assert "(5 tokens)" in capsys.readouterr().out
    assert wrapper.config is ours.config


def test_benchmark_wrapper_leaves_no_prompt_for_the_next_run(ours):
    prompt = torch.arange(90, 70, -1)[None]
    BenchmarkWrapper(ours).generate(prompt, max_new_tokens=2)
    assert ours.engine.generate(prompt[0].tolist(), max_tokens=1).cached_tokens == 0
