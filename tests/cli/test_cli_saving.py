"""What `chat` and `convert` write, and what they leave alone."""

import json
import os
import signal
import subprocess

import pytest
from letters_model import write_letters_model
from test_cli_chat import Terminal

QUICK = ["-n", "3", "--ignore-eos", "--temperature", "0", "--threads", "1"]


@pytest.fixture(scope="module")
def letters_model(tmp_path_factory):
    return write_letters_model(tmp_path_factory.mktemp("letters"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "trip.chat"


@pytest.fixture
def chat(nybble, letters_model):
    return lambda *words, **how: nybble("chat", letters_model, *QUICK, *words, **how)


@pytest.fixture
def asked(chat):
    """The user's messages in a saved chat, each of which has its reply."""

    def asked(file):
        messages = json.loads(chat("--resume", file, "--json").stdout)["messages"]
        assert [said["role"] for said in messages] == ["user", "assistant"] * (len(messages) // 2)
        return [said["content"] for said in messages[::2]]

    return asked


@pytest.fixture
def start(nybble, letters_model):
    def start(*words):
        command, pipe = [nybble.path, "chat", letters_model, *QUICK, *words], subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)

    return start


def say(process, line):
    process.stdin.write(f"{line}\n".encode())
    assert process.stdout.readline()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, "closed pipe"])
def test_every_finished_turn_outlasts_the_program(start, asked, file, ending):
    with start("--save", file) as process:
        say(process, "one")
        say(process, "two")
        if ending == "closed pipe":
            process.stdout.close()
            process.stdin.write(b"three\n")
        else:
            process.send_signal(ending)
        assert process.wait() != 0
    assert asked(file) == ["one", "two"]


def test_every_finished_turn_outlasts_the_terminal(nybble, letters_model, asked, file):
    terminal = Terminal(
        nybble.path, "chat", letters_model, *QUICK, "--save", file, pipe_output=False
    )
    terminal.answer("one\r")
    terminal.expect("prompt tokens")
    os.close(terminal.keyboard)
    terminal.process.wait()
    assert asked(file) == ["one"]


def test_a_turn_writes_no_cache_and_the_end_does(start, chat, file):
    with start("--save", file) as process:
        say(process, "one")
        assert "saved without one" in chat("--resume", file).stderr
        process.communicate()
    assert "with 0 tokens" not in chat("--resume", file).stderr


def test_another_conversation_is_refused_before_the_model_loads(nybble, chat, file, tmp_path):
    chat("--save", file, input="one")
    chat("--save", other := tmp_path / "other", input="two")
    before = file.read_bytes()
    for words in ([], ["--resume", other]):
        error = nybble("chat", tmp_path / "absent", "--save", file, *words, status=1).stderr
        assert f"--resume {file}" in error
    assert f"--resume {file}" in chat(input=f"three\n/save {file}", status=1).stderr
    assert file.read_bytes() == before

    (notes := tmp_path / "notes").write_text("mine")
    error = nybble("chat", tmp_path / "absent", "--save", notes, status=1).stderr
    assert "is not a saved chat" in error


def test_a_conversation_replaces_its_own_start_and_stays_private(chat, asked, file):
    chat(input=f"one\n/save {file}\ntwo\n/save {file}")
    file.chmod(0o600)
    chat("--resume", file, "--save", file, input="three")
    assert asked(file) == ["one", "two", "three"]
    assert file.stat().st_mode & 0o777 == 0o600


def test_clear_goes_on_in_another_file(chat, asked, file):
    said = chat("--save", file, input="one\n/clear\ntwo\nthree\n/clear\nfour\n/clear").stderr
    stored = {path.name: asked(path) for path in file.parent.iterdir()}
    assert stored == {
        "trip.chat": ["one"],
        "trip-2.chat": ["two", "three"],
        "trip-3.chat": ["four"],
    }
    assert f"saved in {file.with_name('trip-2.chat')}" in said
    chat("--resume", file, input=f"/clear\nfive\n/save {file}", status=1)
    assert asked(file) == ["one"]


def test_clear_keeps_a_resumed_system_message(chat, file):
    chat("--system", "be brief", "--save", file, input="one")
    messages = json.loads(chat("--resume", file, "--json", input="/clear").stdout)["messages"]
    assert messages == [{"role": "system", "content": "be brief"}]


def test_two_chats_with_one_file_both_keep_their_turns(start, chat, asked, file):
    with start("--save", file) as process:
        say(process, "one")
        chat("--resume", file, "--save", file, input="two")
        process.communicate(b"three\n")
    assert asked(file) == ["one", "two"]
    assert asked(file.with_name("trip-2.chat")) == ["one", "three"]


@pytest.mark.parametrize("name", ["out.gguf", "out.Q4_0.GGUF", "model.safetensors", "model.onnx"])
def test_convert_refuses_the_name_of_a_file(nybble, letters_model, tmp_path, name):
    error = nybble("convert", letters_model, tmp_path / name, status=1).stderr
    assert "writes a folder" in error
    assert "nybble.safetensors" in error
    assert list(tmp_path.iterdir()) == []


def test_convert_takes_a_dotted_name_and_a_folder_that_is_there(nybble, letters_model, tmp_path):
    (tmp_path / "out.gguf").mkdir()
    for name in ("Qwen2.5-0.5B", "out.gguf"):
        nybble("convert", letters_model, tmp_path / name, "--skip-divergence")
        assert (tmp_path / name / "nybble.safetensors").is_file()
