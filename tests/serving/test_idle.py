"""Engines with nothing to do leave the processor alone."""

import os
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import vision_models
from served import wait_until


def thread_states(process):
    """Each thread's state, and its counts of the times that it has left a core."""
    files = sorted(Path(f"/proc/{process.pid}/task").glob("*/status"))
    return [re.findall(r"(?:State|switches):\s+(\w+)", file.read_text()) for file in files]


def is_asleep(process):
    """A thread that spins is not in state S, and one that polls adds to its counts."""
    before = thread_states(process)
    time.sleep(0.5)
    return thread_states(process) == before and all(state[0] == "S" for state in before)


def test_two_engines_with_more_threads_than_cores_answer_and_then_sleep(nybble, tmp_path):
    vision_models.Qwen2Vl(tmp_path)
    threads = min(2 * os.cpu_count(), 64)
    command = [nybble.path, "chat", tmp_path, "-n", "8", "--threads", str(threads)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with ExitStack() as stack:
        chats = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for _ in range(2):  # the second turn wakes them
            for chat in chats:
                chat.stdin.write(b"Hi there\n")
                chat.stdin.flush()
            for chat in chats:
                assert any(b"prompt tokens" in line for line in chat.stderr)
                assert len(thread_states(chat)) >= threads
            wait_until(lambda: all(map(is_asleep, chats)))
        for chat in chats:
            chat.communicate()
            assert chat.returncode == 0
