"""Tiny random models, and transformers' own run of them as the reference."""

import os
import subprocess
import sys
from pathlib import Path

import nybble
import pytest
import torch
import transformers
from nybble.transformers import AutoModelForCausalLM

LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
CONFIGS = {
    "llama": {**LLAMA, "max_position_embeddings": 256},
    "qwen2": {**LLAMA, "max_position_embeddings": 256, "tie_word_embeddings": True},
    "gpt2": {"n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 64},
    "gpt_neox": {key: value for key, value in LLAMA.items() if key != "num_key_value_heads"},
}


def pytest_collection_modifyitems(items):
    """A warning of ours that no test expects fails it."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings("error::nybble.NybbleWarning"), append=False)


@pytest.fixture(scope="session", autouse=True)
def _one_torch_thread():
    """At these sizes, more only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def make():
    """`make("llama")` gives the same new model of transformers each time."""

    def make(family, **changes):
        tokens = {"vocab_size": 101, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        settings = {**tokens, "initializer_range": 0.2, **CONFIGS[family], **changes}
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **settings)
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    return make


@pytest.fixture(scope="session")
def folders(make, tmp_path_factory):
    root = tmp_path_factory.mktemp("models é")
    for family in CONFIGS:
        make(family).save_pretrained(root / family)
    return {family: root / family for family in CONFIGS}


@pytest.fixture(scope="session")
def theirs(make):
    return make("llama")


@pytest.fixture(scope="session")
def ours(folders):
    return AutoModelForCausalLM.from_pretrained(folders["llama"], threads=1)


@pytest.fixture
def ids():
    return torch.randint(3, 101, (1, 9), generator=torch.Generator().manual_seed(1))


@pytest.fixture
def padded():
    ids = torch.randint(3, 101, (3, 9), generator=torch.Generator().manual_seed(2))
    mask = (torch.arange(9) >= torch.tensor([[0], [4], [8]])).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


@pytest.fixture(scope="session")
def tokenizer():
    """Its words are w0 to w100."""
    import tokenizers

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(101)}, unk_token="w1")
    backend = tokenizers.Tokenizer(words)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="w0",
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


@pytest.fixture(scope="session")
def letters():
    """A tokenizer that the engine reads too. Its 101 tokens are single characters."""
    import tokenizers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())[:100]
    vocabulary = {letter: index for index, letter in enumerate([*alphabet, "Ġ"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.fixture(scope="session")
def no_accelerator():
    if any(each.usable and each.name in ("gpu", "npu") for each in nybble._core.devices()):
        pytest.skip("this machine has an Intel GPU or NPU")


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter that finds this build, and asserts its exit status."""
    paths = [os.environ.get("PYTHONPATH"), str(Path(nybble.__file__).parent.parent)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def run(*arguments, status=0, input=""):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=environment, input=input, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def smollm2():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"
