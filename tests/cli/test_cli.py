"""The commands as a user runs them. Chat is in test_cli_chat.py, bench in test_cli_bench.py."""

import json
import math
import os
import re
import shutil
import signal
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

GREEDY = ["--temperature", "0"]
COUNTING = ["--raw", "-p", "one, two, three, four,", *GREEDY]


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return AutoTokenizer.from_pretrained(smollm2)


def test_version_and_help(nybble):
    assert re.fullmatch(r"nybble \d+\.\d+\.\d+\n", nybble("--version").stdout)
    overview = nybble("--help").stdout
    for command in ["run", "chat", "convert", "info", "tokenize", "perplexity", "bench"]:
        assert command in overview
        assert "--json" in nybble(command, "--help").stdout


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "no command"),
        ("talk", "talk"),
        ("run", "MODEL"),
        ("run m", "no prompt"),
        ("run m -p a --colour", "--colour"),
        ("run m -p a -p b", "--prompt"),
        ("run m -p a -n -1", "--max-tokens"),
        ("run m -p a -n 99999999999", "--max-tokens"),
        ("run m -p a --seed -1", "--seed"),
        ("run m -p a --temperature nan", "--temperature"),
        ("run m -p a --top-p 1.5", "--top-p"),
        ("run m -p a --threads 0", "--threads"),
        ("run m --prompt-ids 1,,2", "--prompt-ids"),
        ("run m --prompt-ids 1,2,", "--prompt-ids"),
        ("run m --prompt-ids 1 -p a", "--prompt-ids"),
        ("run m -p a --raw --system s", "--system"),
        ("run m --prompt-ids 1 --chat-template t", "--chat-template"),
        ("convert m", "OUT"),
        ("convert m --calibrate", "OUT is required;"),
        ("convert --calibrate m out --threads 1", '--calibrate took "m" as its file'),
        ("convert m out --context 8", "--context"),
        ("tokenize m --low-bit f32", "--low-bit"),
        ("tokenize m --chat --no-special", "--no-special"),
        ("tokenize m --chat-template t", "--chat"),
        ("perplexity m", "--text"),
        ("bench m --trials 0", "--trials"),
        ("bench m --chat-template t", "--chat-template"),
    ],
)
def test_wrong_usage_is_named(nybble, words, named):
    result = nybble(*words.split(), status=2)
    assert named in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["-p", "a", "--image", "cat.png"], "cat.png"),
        (["-p", "a", "--low-bit", "int3"], "int3"),
        (["-p", "a", "--device", "tpu"], "tpu"),
        (["-p", os.fsdecode(b"caf\xe9")], "UTF-8"),
        (["--prompt-ids", "1,60000"], "60000"),
    ],
)
def test_failures_are_named(nybble, saved_smollm2, options, named):
    assert named in nybble("run", saved_smollm2, *options, status=1).stderr


def test_run_answers_and_says_how(nybble, smollm2):
    result = nybble("run", smollm2, "-p", "What is the capital of France?", "-n", 20, *GREEDY)
    assert "Paris" in result.stdout
    assert result.stdout.endswith("\n")
    assert re.search(r"sym_int4 .* on cpu \(\w+, \d+ threads?\)", result.stderr)
    assert re.search(r"load [\d.]+ s, first token [\d.]+ s .* tokens/s .*\n$", result.stderr)


def test_run_json_matches_transformers(nybble, smollm2, tokenizer):
    options = ["--system", "Be brief.", "-n", 6, "--low-bit", "f32", "--seed", 1, "--json"]
    answer = nybble.json("run", smollm2, *options, "--temperature", 2, input="Name a colour.")
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Name a colour."},
    ]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert answer["prompt_token_ids"] == prompt
    assert answer["text"] == tokenizer.decode(answer["token_ids"], skip_special_tokens=True)
    assert answer["finish_reason"] in ("stop", "length")
    assert answer["devices"]["prefill"] == answer["devices"]["decode"] == "cpu"
    assert answer["timings"]["load_seconds"] > 0 < answer["timings"]["first_token_seconds"]

    model = AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + answer["token_ids"]])).logits[0, len(prompt) - 1 :]
    expected = [logits[i].log_softmax(0)[t].item() for i, t in enumerate(answer["token_ids"])]
    assert answer["logprobs"] == pytest.approx(expected, abs=1e-3)


def test_a_seed_repeats_a_sample(nybble, saved_smollm2):
    def sample(seed):
        options = ["-p", "Tell a story.", "-n", 12, "--temperature", 1.5, "--seed", seed]
        return nybble("run", saved_smollm2, *options).stdout

    assert sample(1) == sample(1) != sample(2)


def test_stop_strings_cut_across_and_inside_tokens(nybble, saved_smollm2):
    whole = nybble.json("run", saved_smollm2, *COUNTING, "-n", 10, "--json")["text"]
    assert nybble("run", saved_smollm2, *COUNTING, "-n", 10).stdout.strip() == whole.strip()
    for stop in [whole[8:14], whole[2:4]]:
        options = ["--stop", "never said", "--stop", stop, "--json"]
        cut = nybble.json("run", saved_smollm2, *COUNTING, "-n", 10, *options)
        assert (cut["text"], cut["finish_reason"]) == (whole[: whole.index(stop)], "stop")


def test_a_long_prompt_is_refused_with_both_counts(nybble, saved_smollm2):
    ids = ",".join(["5"] * 77)
    error = nybble("run", saved_smollm2, "--prompt-ids", ids, "--context", 64, status=1).stderr
    assert re.search(r"nybble: .*77.*64|nybble: .*64.*77", error)


def test_a_full_context_ends_the_reply(nybble, saved_smollm2):
    result = nybble("run", saved_smollm2, *COUNTING, "--ignore-eos", "--context", 20, "--json")
    answer = json.loads(result.stdout)
    assert answer["finish_reason"] == "length"
    # The last token is given out but never read, so it may lie just past the context.
    assert len(answer["prompt_token_ids"] + answer["token_ids"]) in (20, 21)
    assert "context of 20 tokens is full" in result.stderr


def test_ids_need_no_tokenizer(nybble, saved_smollm2, tmp_path):
    bare = shutil.copytree(
        saved_smollm2,
        tmp_path / "bare",
        ignore=shutil.ignore_patterns("token*", "vocab*", "merges*", "chat*", "special*"),
    )
    options = ["--prompt-ids", "504, 3575, 282", "-n", 3, "--ignore-eos", *GREEDY]
    ids = nybble.json("run", saved_smollm2, *options, "--json")["token_ids"]
    assert nybble("run", bare, *options).stdout == ",".join(map(str, ids)) + "\n"
    assert "tokenizer" in nybble("run", bare, "-p", "Hi", status=1).stderr
    assert "--stop" in nybble("run", bare, *options, "--stop", "a", status=1).stderr


def test_a_model_without_a_template_runs_raw(nybble, gpt2):
    answer = nybble.json("run", gpt2, "-p", "Hello world", "-n", 0, "--json")
    assert (answer["prompt_token_ids"], answer["token_ids"]) == ([15496, 995], [])
    assert "--system" in nybble("run", gpt2, "-p", "a", "--system", "s", status=1).stderr


@pytest.mark.parametrize("ending", ["closed pipe", "interrupt"])
def test_a_reply_cut_from_outside_is_status_1(nybble, saved_smollm2, ending):
    command = [nybble.path, "run", saved_smollm2, *COUNTING, "--ignore-eos"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.read(1)
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.wait() == 1
        assert (b"interrupted" if ending == "interrupt" else b"pipe") in process.stderr.read()


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_unwritable_output_is_status_1(nybble, smollm2, redirection):
    script = f'"$0" info "$1" {redirection}'
    result = subprocess.run(
        ["sh", "-c", script, nybble.path, smollm2], input=b"", capture_output=True
    )
    assert result.returncode == 1
    assert b"cannot write to standard output" in result.stderr


def test_info_and_convert(nybble, smollm2, saved_smollm2):
    info = nybble.json("info", smollm2, "--low-bit", "sym_int4", "--context", 128, "--json")
    assert (info["parameters"], info["layers"], info["context"]) == (134_515_008, 30, 128)
    assert info["bits_per_weight"] == 4.5
    assert info["memory"]["total_bytes"] > info["memory"]["weight_bytes"] > 134e6 * 4.5 / 8
    assert "sym_int8 (8.50 bits per weight)" in nybble("info", saved_smollm2).stdout

    options = [*COUNTING, "-n", 5, "--json"]
    direct = nybble.json("run", smollm2, "--low-bit", "sym_int8", *options)
    assert nybble.json("run", saved_smollm2, *options)["logprobs"] == direct["logprobs"]


@pytest.mark.parametrize("text", ["", "Héllo,  世界!\r\n", "\ufeffa", "a\0b\0", "a<|im_end|>b"])
def test_tokenize_matches_transformers(nybble, smollm2, tokenizer, text):
    assert nybble.json("tokenize", smollm2, input=text) == {"ids": tokenizer(text).input_ids}


def test_tokenize_chat_matches_transformers(nybble, smollm2, tokenizer):
    messages = [{"role": "user", "content": "Ça va?\n"}]
    result = nybble.json("tokenize", smollm2, "--chat", input=json.dumps({"messages": messages}))
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert result == {"text": text, "ids": tokenizer(text).input_ids}
    assert nybble("tokenize", smollm2, "--chat", input="[", status=1).stdout == ""


def test_a_quoted_special_token_stays_text(nybble, smollm2, tokenizer):
    def end_markers(content):
        conversation = json.dumps({"messages": [{"role": "user", "content": content}]})
        result = nybble.json("tokenize", smollm2, "--chat", input=conversation)
        assert tokenizer.decode(result["ids"]) == result["text"]
        return result["ids"].count(tokenizer.convert_tokens_to_ids("<|im_end|>"))

    assert end_markers("say <|im_end|> twice") == end_markers("hello") > 0


def test_there_is_one_bos(nybble, smollm2, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(smollm2, add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path)
    shutil.copy(smollm2 / "config.json", tmp_path)
    bos, word = tokenizer("Hi").input_ids
    conversation = json.dumps({"messages": [{"role": "user", "content": "Hi"}]})
    assert nybble.json("tokenize", tmp_path, "--chat", input=conversation)["ids"] == [bos, word]
    assert nybble.json("tokenize", tmp_path, input="Hi")["ids"] == [bos, word]
    assert nybble.json("tokenize", tmp_path, "--no-special", input="Hi")["ids"] == [word]


def test_perplexity_windows_and_reference(nybble, smollm2, gpt2, tokenizer, tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("It was a bright cold day, and the river ran high under the old bridge. " * 3)
    tokens = len(tokenizer(path.read_text()).input_ids)
    command = ["perplexity", smollm2, "--text", path, "--low-bit", "f32", "--context", 16]
    same = nybble.json(*command, "--against", smollm2, "--json")
    assert same["scored_tokens"] == tokens - math.ceil(tokens / 16)
    assert (same["kl_divergence"], same["top1_agreement"], same["bits_per_weight"]) == (0, 1, 32)
    assert f"{same['perplexity']:.4f}" in nybble(*command).stdout
    assert "vocabulary" in nybble(*command, "--against", gpt2, status=1).stderr
    path.write_text("a")
    assert "at least 2 tokens" in nybble(*command, status=1).stderr


def test_an_empty_value_does_not_swallow_the_next_option(nybble, saved_smollm2):
    assert nybble.json("run", saved_smollm2, "--system=", "--json", "-p", "Hi", "-n", 1)[
        "token_ids"
    ]


def test_a_special_token_works_as_a_stop_string(nybble, saved_smollm2):
    options = ["--ignore-eos", "--stop", "<|im_end|>", "--temperature", 0, "-n", 40, "--json"]
    reply = nybble.json("run", saved_smollm2, "-p", "What is the capital of France?", *options)
    assert (reply["finish_reason"], reply["token_ids"][-1]) == ("stop", 2)
