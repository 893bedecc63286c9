"""`nybble chat`, through a pipe and on a terminal."""

import fcntl
import json
import os
import select
import subprocess
import termios
import time

import pytest

CTRL_C, CTRL_D, LEFT, UP, BACKSPACE = "\x03", "\x04", "\x1b[D", "\x1b[A", "\x7f"
PATIENCE_SECONDS = 300


class Terminal:
    """A program whose controlling terminal, input and standard error are one pseudo-terminal."""

    def __init__(self, *command, pipe_output):
        self.keyboard, screen = os.openpty()
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=screen,
            stdout=subprocess.PIPE if pipe_output else screen,
            stderr=screen,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)
        self.unread = b""

    def expect(self, text):
        """Returns what was shown before `text`."""
        while text.encode() not in self.unread:
            assert select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.keyboard, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        os.write(self.keyboard, keys.encode())

    def answer(self, keys):
        self.expect("\n> ")
        # libedit shows the prompt before it takes over the keys, and an earlier Ctrl-D is lost.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while termios.tcgetattr(self.keyboard)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.005)
        self.press(keys)

    def messages(self):
        output, _ = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0
        return [message["content"] for message in json.loads(output)["messages"]]


@pytest.fixture
def terminal(nybble):
    opened = []

    def start(*words, pipe_output=True):
        opened.append(Terminal(nybble.path, *words, pipe_output=pipe_output))
        return opened[-1]

    yield start
    for session in opened:
        session.process.kill()
        session.process.communicate()
        os.close(session.keyboard)


def test_piped_lines_are_turns_that_remember(nybble, saved_smollm2):
    lines = "My name is Ottoline.\r\n\nWhat is my name?"
    result = nybble("chat", saved_smollm2, "--temperature", 0, "-n", 24, input=lines)
    assert "Ottoline" in result.stdout.splitlines()[-1]
    assert "cached" in result.stderr


def test_commands_and_a_turn_that_does_not_fit(nybble, saved_smollm2):
    lines = ["Hi", "/clear", "/help", "/nope", "word " * 200, "/a/b is\\", "what?", "/exit", "Late"]
    options = ["--system", "Be brief.", "--context", 64, "-n", 2, "--json"]
    result = nybble("chat", saved_smollm2, *options, input="\n".join(lines), status=1)
    messages = json.loads(result.stdout)["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant"]
    assert messages[1]["content"] == "/a/b is\nwhat?"
    for said in ["/exit ", "/nope is not a command", "the context holds 64"]:
        assert said in result.stderr


def test_a_model_without_a_template_is_refused(nybble, gpt2):
    assert "--chat-template" in nybble("chat", gpt2, status=1).stderr


def test_line_editing_and_history(terminal, saved_smollm2):
    chat = terminal("chat", saved_smollm2, "-n", 1, "--json")
    chat.answer(f"café 世界{BACKSPACE}{LEFT}{LEFT}s\r")
    chat.answer(f"{UP}!\r")
    chat.answer(CTRL_D)
    assert chat.messages()[::2] == ["cafés 世", "cafés 世!"]


def test_ctrl_c_stops_the_reply_and_not_the_program(terminal, saved_smollm2):
    chat = terminal("chat", saved_smollm2, "--ignore-eos", "--temperature", 0, "--json")
    chat.answer("never sent")
    chat.expect("sent")
    chat.press(CTRL_C)
    chat.answer("What is the capital of France?\r")
    chat.expect("Paris")
    chat.press(CTRL_C)
    chat.expect("[stopped")
    chat.answer("/exit\r")
    question, reply = chat.messages()
    assert question == "What is the capital of France?"
    assert "Paris" in reply


def test_a_terminal_gets_no_control_sequence(nybble, terminal, saved_smollm2):
    prompt = "\x1b[0m ".join(["red", "green", "blue", "black", "white", "pink", "grey"])
    options = ["--raw", "-p", prompt, "-n", 8, "--temperature", 0]
    assert "\x1b[" in nybble("run", saved_smollm2, *options).stdout
    shown = terminal("run", saved_smollm2, *options, pipe_output=False).expect("first token")
    assert "\\u001b[" in shown
    assert "\x1b" not in shown
