"""The Auto classes of the tasks that stay in PyTorch, over Nybble's linear layers."""

from contextlib import nullcontext

import nybble.transformers
import pytest
import torch
import transformers
from nybble import NybbleWarning

SHARED = {"vocab_size": 101, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BERT = {
    "model_type": "bert",
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 1,
    "num_attention_heads": 3,
    "num_labels": 3,
    "initializer_range": 0.1,
}
WHISPER = {
    "model_type": "whisper",
    "d_model": 48,
    "num_mel_bins": 8,
    "max_source_positions": 6,
    "decoder_start_token_id": 1,
    "init_std": 0.1,
    **{
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in (("layers", 1), ("attention_heads", 3), ("ffn_dim", 80))
    },
}


def inputs_for(task, padded):
    if task == "SpeechSeq2Seq":
        return {"input_features": torch.randn(3, 8, 12), "decoder_input_ids": padded["input_ids"]}
    if task == "MultipleChoice":
        return {name: value[None] for name, value in padded.items()}
    return padded


@pytest.mark.parametrize(
    "task",
    [
        "SequenceClassification",
        "TokenClassification",
        "MaskedLM",
        "QuestionAnswering",
        "NextSentencePrediction",
        "MultipleChoice",
        "SpeechSeq2Seq",
    ],
)
@torch.inference_mode()
def test_a_task_follows_transformers_and_saves(task, padded, tmp_path):
    settings = {**SHARED, **(WHISPER if task == "SpeechSeq2Seq" else BERT)}
    if task == "QuestionAnswering":
        settings["num_labels"] = 2  # start and end
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings)
    theirs = getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()
    theirs.save_pretrained(tmp_path / "float")
    inputs = inputs_for(task, padded)
    expected = theirs(**inputs)[0]

    auto = getattr(nybble.transformers, f"AutoModelFor{task}")
    in_pytorch = task == "SpeechSeq2Seq"  # a BERT's layers run in the engine
    with pytest.warns(NybbleWarning, match="linear layers") if in_pytorch else nullcontext():
        model = auto.from_pretrained(tmp_path / "float", load_in_low_bit="sym_int8")
    assert isinstance(model, type(theirs))
    linear = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    assert {layer.weight.matrix.low_bit for layer in linear} == {"sym_int8"}
    scores = model(**inputs)[0]
    assert 0 < (scores - expected).norm() / expected.norm() < 0.05

    model.save_low_bit(tmp_path / "saved")
    assert torch.equal(auto.load_low_bit(tmp_path / "saved")(**inputs)[0], scores)
