"""The text that the commands read: from pipes, beside -p, and as other systems save it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import tokenizers
from letters_model import write_letters_model

TEXT = "Café, 世界 😀.\nA second line\n\nThe end\n"
SAVED_AS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "joined files": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{TEXT}".encode("utf-16-be"),
    "no mark": TEXT.encode("utf-16-le"),
}
QUICK = ["-n", "1", "--json", "--threads", "1", "--context", "128"]


@pytest.fixture(scope="module")
def letters_model(tmp_path_factory):
    return write_letters_model(tmp_path_factory.mktemp("letters"))


@pytest.fixture(scope="module")
def text_of(smollm2):
    """The prompt that `run --json` says it gave the model."""
    tokenizer = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    return lambda output: tokenizer.decode(
        json.loads(output)["prompt_token_ids"], skip_special_tokens=False
    )


@pytest.fixture
def prompt(nybble, saved_smollm2, text_of):
    return lambda *words, **how: text_of(nybble("run", saved_smollm2, *QUICK, *words, **how).stdout)


@pytest.fixture
def start(nybble, saved_smollm2):
    def start(command, *words, stdin=subprocess.PIPE):
        words = [nybble.path, command, saved_smollm2, *QUICK, *words]
        return subprocess.Popen(words, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    return start


def test_piped_text_and_the_prompt_both_reach_the_model(prompt):
    whole = "user\nThe word is PEAR.\n\nWhat is the word?<|im_end|>"
    assert whole in prompt("-p", "What is the word?", input="The word is PEAR.\n")
    assert prompt("--raw", "-p", "b", input="a") == "a\n\nb"
    assert prompt("--raw", "-p", "b", input="a\n \n\n") == "a\n\nb"
    assert prompt("--raw", "-p", "b", input=" \r\n") == "b"


def test_a_slow_pipe_is_announced_and_read_to_its_end(start, text_of):
    with start("run", "--raw", "-p", "c") as process:
        process.stdin.write(b"a ")
        process.stdin.flush()
        assert b"--no-stdin" in process.stderr.readline()
        assert text_of(process.communicate(b"b\n")[0]) == "a b\n\nc"


def test_no_stdin_leaves_an_open_pipe_unread(start, text_of):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", 0) as rest, os.fdopen(writing, "wb", 0) as pipe:
        pipe.write(b"the next line of a script")
        with start("run", "--raw", "-p", "b", "--no-stdin", stdin=rest) as process:
            assert text_of(process.communicate()[0]) == "b"
        assert rest.read(100) == b"the next line of a script"


def test_the_unreadable_input_that_nohup_leaves_is_empty(start, text_of):
    with (
        Path(os.devnull).open("wb") as null,
        start("run", "--raw", "-p", "b", stdin=null) as process,
    ):
        assert text_of(process.communicate()[0]) == "b"


def test_input_that_an_option_names_is_no_prompt(prompt):
    template = "[{{ messages[0].content }}]"
    assert prompt("-p", "b", "--chat-template", "/dev/stdin", input=template) == "[b]"


def test_piped_text_beside_ids_is_refused(nybble):
    assert "--no-stdin" in nybble("run", "m", "--prompt-ids", 1, input="a", status=2).stderr


def test_calibration_takes_piped_text(nybble, letters_model, tmp_path):
    text = "the quick brown fox jumps over the lazy dog " * 40
    (file := tmp_path / "text").write_text(text)

    def weights(*words, input=""):
        options = ["--skip-divergence", "--threads", 1, "--calibrate", *words]
        nybble("convert", letters_model, tmp_path / "out", *options, input=input)
        return (tmp_path / "out/nybble.safetensors").read_bytes()

    assert weights(input=text) == weights(file) != weights("--no-stdin", input=text)


@pytest.mark.parametrize("form", SAVED_AS)
def test_run_reads_a_file_as_its_clean_form(prompt, form):
    assert prompt("--raw", input=SAVED_AS[form]) == TEXT


def test_an_argument_from_a_windows_file_is_read_as_its_clean_form(prompt):
    word = "\ufeffone\r\ntwo\r"  # "$(cat FILE)"
    assert prompt("-p", word, "--system", word).count("\none\ntwo<|im_end|>") == 2


@pytest.mark.parametrize("form", SAVED_AS)
def test_chat_reads_a_file_as_its_clean_form(nybble, letters_model, form):
    messages = nybble.json("chat", letters_model, *QUICK, input=SAVED_AS[form])["messages"]
    assert [said["content"] for said in messages[::2]] == [*filter(None, TEXT.splitlines())]


def test_chat_takes_a_line_of_spaces_as_blank(nybble, letters_model):
    assert nybble.json("chat", letters_model, *QUICK, input=" \t\n")["messages"] == []


def test_chat_takes_a_command_with_spaces_after_it(nybble, letters_model):
    lines = "one\n/clear \ntwo \n/exit\t\nthree\n"
    messages = nybble.json("chat", letters_model, *QUICK, input=lines)["messages"]
    assert [said["content"] for said in messages[::2]] == ["two "]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_chat_answers_a_line_before_the_next_comes(start, encoding):
    # In UTF-16 these characters have the bytes of line ends.
    lines = ["a", "\u0a0d\u0d0a\u0100", "b"]
    with start("chat") as process:
        for line, end in zip(lines, ["\n", "\r", "\r\n"], strict=True):
            process.stdin.write((line + end).encode(encoding))
            process.stdin.flush()
            assert any(b"prompt tokens" in note for note in process.stderr)
        messages = json.loads(process.communicate()[0])["messages"]
    assert [said["content"] for said in messages[::2]] == lines


@pytest.mark.parametrize("command", ["run", "chat"])
@pytest.mark.parametrize("data", ["ab\n".encode("utf-32"), b"abcd\0\n"])
def test_nuls_never_reach_the_model(nybble, letters_model, command, data):
    assert "NUL" in nybble(command, letters_model, *QUICK, input=data, status=1).stderr


def test_a_long_integer_reaches_the_template_whole(nybble, saved_smollm2, tmp_path):
    (template := tmp_path / "template").write_text("{{ number }}")
    conversation = {"messages": [{"role": "user", "content": "a"}], "number": 10**23 + 1}
    options = ["--chat", "--chat-template", template]
    rendered = nybble.json("tokenize", saved_smollm2, *options, input=json.dumps(conversation))
    assert rendered["text"] == str(10**23 + 1)


def test_run_says_that_a_model_has_no_template(nybble, letters_model, tmp_path):
    for file in letters_model.iterdir():
        if file.suffix != ".jinja":
            (tmp_path / file.name).symlink_to(file)
    assert "no chat template" in nybble("run", tmp_path, "-p", "a", *QUICK).stderr
    assert "no chat template" not in nybble("run", tmp_path, "-p", "a", "--raw", *QUICK).stderr
