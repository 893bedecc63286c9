"""Threads, signals, forks, exit and memory."""

import json
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import nybble
import pytest
from core_support import SMOLLM2, run_script, tiny_folder


@pytest.fixture(scope="module")
def model():
    return nybble.load(SMOLLM2, context=2048)


@contextmanager
def interrupted(chance=10):
    """Presses Ctrl-C at that chance. Pending signals merge, so a deaf call gives only one."""
    chances = iter(range(chance - 1, -(10**9), -1))

    def handle(*_):
        if next(chances) == 0:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_stops_loading_and_saving(model, tmp_path):
    with interrupted():
        nybble.load(model.info.folder)
    with interrupted():
        model.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_stops_a_prompt_and_frees_the_engine(model):
    with interrupted():
        model.generate([list(range(2000)), list(range(1, 2001))], max_tokens=1)
    assert "Paris" in model.generate("The capital of France is", max_tokens=2).text


def test_ctrl_c_stops_saving_and_resuming_a_chat(model, tmp_path):
    file, short = tmp_path / "chat", [{"role": "user", "content": "Hi"}]
    model.save_chat(file, short)
    before = file.read_bytes()
    with interrupted(chance=4):
        model.save_chat(file, [{"role": "user", "content": "word " * 1900}])
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == before

    fresh = nybble.load(SMOLLM2, low_bit="f32", kv_cache=model.info.kv_cache, context=64, threads=1)
    with interrupted(chance=4):  # while it reads all the weights, to compare them
        fresh.resume_chat(file)
    assert model.resume_chat(file) == short


def test_ctrl_c_stops_a_download_that_gets_no_answer(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("HF_TOKEN", raising=False)

        def give_up(progress):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            nybble.load("owner/name", on_progress=give_up)


def test_other_threads_run_meanwhile(model):
    ticks = []
    done = threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(None)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread runs only when this one gives way
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        for call in (
            lambda: nybble.info(model.info.folder),
            lambda: model.tokenize("many words " * 200_000),
            lambda: model.generate([1, 2, 3], max_tokens=8, ignore_eos=True),
        ):
            ticks.clear()
            call()
            assert ticks
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()


def test_threads_get_their_own_replies(tmp_path):
    model = nybble.load(tiny_folder(tmp_path))

    def work(seed):
        options = {"max_tokens": 30, "temperature": 1, "seed": seed, "ignore_eos": True}
        return model.generate([seed, 1, 2], **options).token_ids

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(40))) == list(map(work, range(40)))


def test_another_thread_may_close_a_stream(model):
    stream = model.stream([1, 2, 3], ignore_eos=True)
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(stream.reply)
        model.generate([1], max_tokens=2)
        stream.close()
        assert isinstance(reply.exception(), nybble.CancelledError)


def test_a_forked_child_gets_an_error_and_can_load_again(tmp_path):
    script = """
        import os, sys, numpy, nybble
        model = nybble.load(sys.argv[1], threads=2)
        expected = model.generate([1, 2], max_tokens=4).token_ids
        stream = model.stream([1, 2], ignore_eos=True)
        ones = numpy.ones((64, 64), "f")
        layer = nybble._core.Linear.quantize(ones, "f32")
        if os.fork() == 0:
            for call in (lambda: model.generate([1]), stream.reply, lambda: model.save("unused")):
                try:
                    call()
                except nybble.ForkError:
                    print("refused")
            del model, stream
            print(nybble.load(sys.argv[1]).generate([1, 2], max_tokens=4).token_ids == expected)
            print(layer(ones)[0, 0])
            sys.exit()
        print(os.wait()[1], stream.reply().token_ids[:4] == expected)
    """
    output = run_script(script, tiny_folder(tmp_path)).stdout.split()
    assert output == ["refused"] * 3 + ["True", "64.0", "0", "True"]


def test_exit_is_clean_while_daemon_threads_work(tmp_path):
    script = """
        import sys, threading, nybble
        model = nybble.load(sys.argv[1])
        started = threading.Semaphore(0)
        def repeat(call):
            while True:
                call()
                started.release()
        calls = lambda: model.generate([1], ignore_eos=True), lambda: nybble.load(sys.argv[1])
        for call in calls:
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        for _ in range(10):
            started.acquire()
        unread = model.stream([1], ignore_eos=True)
    """
    for _ in range(5):
        assert run_script(script, tiny_folder(tmp_path)).stderr == ""


@pytest.mark.slow
def test_fifty_loads_leave_memory_flat():
    script = """
        import json, os, sys, nybble
        def usage():
            pages = int(open("/proc/self/statm").read().split()[1])
            counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
            return [round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1), *counts]
        after = []
        for _ in range(50):
            model = nybble.load(sys.argv[1])
            model.generate("Hello", max_tokens=2)
            loaded = usage()
            del model
            after.append(usage())
        print(json.dumps([loaded, after]))
    """
    loaded, after = json.loads(run_script(script, SMOLLM2).stdout)
    print("[MB, threads, files] loaded:", loaded, "freed:", [after[n] for n in (0, 9, 24, 49)])
    assert after[-1][0] < loaded[0] - 80
    # The allocator settles in the first rounds.
    assert after[-1][0] <= max(megabytes for megabytes, *_ in after[:10]) + 4
    assert after[-1][1:] == after[0][1:]
