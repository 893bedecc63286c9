"""A chat model's GGUF file with no template gets the one that its family publishes."""

import json

import gguf
import pytest
from tokenizers import pre_tokenizers

MESSAGES = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "Bye"},
]
# The markers, of which the first ends a turn, and the publisher's text for MESSAGES.
FAMILIES = {
    "chatml": (
        ["<|im_end|>", "<|im_start|>"],
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n"
        "<|im_start|>user\nBye<|im_end|>\n<|im_start|>assistant\n",
    ),
    "llama3": (
        ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
        "<s><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\nHello<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nBye<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "gemma": (
        ["<end_of_turn>", "<start_of_turn>"],
        "<s><start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\nHello<end_of_turn>\n"
        "<start_of_turn>user\nBye<end_of_turn>\n<start_of_turn>model\n",
    ),
    "phi3": (
        ["<|end|>", "<|user|>", "<|assistant|>"],
        "<|user|>\nHi<|end|>\n<|assistant|>\nHello<|end|>\n<|user|>\nBye<|end|>\n<|assistant|>\n",
    ),
}


def write_file(path, markers, name="Some Model", eos=1, more_eos=None):
    """Token 1 ends a text, and token 2 a turn."""
    special = ["<s>", "</s>", *markers]
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "aa"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(special + words)
    writer.add_token_types([3] * len(special) + [1] * len(words))
    writer.add_token_merges(["a a"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(eos)
    if more_eos:
        writer.add_array("tokenizer.ggml.eos_token_ids", more_eos)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_a_chat_model_gets_its_familys_template_and_a_base_model_none(nybble, tmp_path, family):
    markers, expected = FAMILIES[family]
    chat = json.dumps({"messages": MESSAGES})
    for sign in ({"eos": 2}, {"more_eos": [1, 2]}, {"name": "Some-8B-Instruct"}):
        file = write_file(tmp_path / "model.gguf", markers, **sign)
        result = nybble.json("tokenize", file, "--chat", input=chat)
        assert result["text"] == expected
        assert result["ids"].count(2) == 3
    base = write_file(tmp_path / "model.gguf", markers)
    assert "no chat template" in nybble("tokenize", base, "--chat", input=chat, status=1).stderr


def test_gemma_takes_a_system_message_in_the_users_turn(nybble, tmp_path):
    markers, expected = FAMILIES["gemma"]
    chat = json.dumps({"messages": [{"role": "system", "content": "Be brief."}, *MESSAGES]})
    file = write_file(tmp_path / "model.gguf", markers, name="Gemma 3 4b It")
    result = nybble.json("tokenize", file, "--chat", input=chat)
    assert result["text"] == expected.replace("Hi", "Be brief.\n\nHi")


def test_gemma_gets_no_space_before_a_text_where_its_file_does_not_say(nybble, tmp_path):
    """Ollama's converter leaves out tokenizer.ggml.add_space_prefix."""
    words = ["<unk>", "<s>", "</s>", "▁", "a"]
    for architecture, expected in [("gemma2", [1, 4]), ("gemma3", [1, 4]), ("llama", [1, 3, 4])]:
        writer = gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(words)
        writer.add_token_scores([0.0] * len(words))
        writer.add_token_types([2, 3, 3, 1, 1])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        assert nybble.json("tokenize", tmp_path / "model.gguf", input="a")["ids"] == expected
