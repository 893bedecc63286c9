"""A kill or a full disk leaves nothing half-written that loads, and harms nothing.

test_long_chats.py kills a chat as it saves.
"""

import random
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import vision_models
from mock_hub import MockHub
from small_disk import small_disk
from test_hub import MODEL, NEEDED, Fetcher, content

ROUNDS = 12


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its saved form has several files beside the weights."""
    folder = tmp_path_factory.mktemp("source")
    vision_models.Qwen2Vl(folder)
    return folder


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk") as made:
        yield made


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def kill_when(process, is_due, delay=0):
    with process:
        while process.poll() is None and not is_due():
            time.sleep(0.0001)
        time.sleep(delay)
        process.kill()


def bytes_under(folder):
    try:
        return sum(path.stat().st_size for path in folder.rglob("*") if not path.is_dir())
    except FileNotFoundError:  # renamed meanwhile
        return 0


class Conversion:
    """Replaces a saved model by one of another type."""

    def __init__(self, nybble, source, scratch):
        self.nybble, self.source = nybble, source
        for kind in ("sym_int4", "f32"):
            run(*self.command(scratch / kind, kind), check=True)
        self.old_folder = scratch / "sym_int4"
        self.old, self.new = content(self.old_folder), content(scratch / "f32")
        self.size = sum(map(len, self.new.values()))

    def command(self, target, kind="f32"):
        options = ["--low-bit", kind, "--threads", "1", "--skip-divergence"]
        return [self.nybble.path, "convert", self.source, target, *options]


def test_killing_convert(nybble, source, tmp_path):
    job, draw = Conversion(nybble, source, tmp_path), random.Random(0)
    caught = 0
    for turn in range(ROUNDS):
        target = tmp_path / str(turn) / "model"
        target.parent.mkdir()
        before = content(shutil.copytree(job.old_folder, target)) if turn % 4 else {}
        # The small files come first or last, so half of the moments lie near either end.
        written = draw.choice([draw.randrange(job.size)] * 2 + [1, job.size - draw.randrange(9000)])
        due = bytes_under(target.parent) + written
        process = subprocess.Popen(job.command(target), stderr=subprocess.DEVNULL)
        kill_when(process, lambda: bytes_under(target.parent) >= due)  # noqa: B023

        assert content(target) in (before, job.new)
        for remains in set(target.parent.iterdir()) - {target}:
            caught += 1
            if content(remains) not in (job.old, job.new):
                nybble("run", remains, "--prompt-ids", 1, "-n", 1, "--threads", 1, status=1)
    assert caught


def test_convert_fills_the_disk(nybble, source, disk, tmp_path):
    job, draw = Conversion(nybble, source, tmp_path), random.Random(0)
    shutil.copytree(job.old_folder, disk.view / "model")
    for room in [0, 4096, job.size - 1, *draw.sample(range(job.size), 5)]:
        with disk.with_room_for(room):
            result = run(*disk.enter, *job.command(disk.folder / "model"))
        assert result.returncode == 1
        assert "free some space" in result.stderr
        assert content(disk.view / "model") == job.old
        assert [path.name for path in disk.view.iterdir()] == ["model"]


def test_a_chat_fills_the_disk(nybble, source, disk):
    def chat(*options, said=""):
        flags = ["-n", 1, "--threads", 1, *options, disk.folder / "chat"]
        return run(*disk.enter, nybble.path, "chat", source, *flags, input=said)

    assert chat("--save", said="Hi " * 50).returncode == 0
    before = content(disk.view)

    def second_turn(room):
        with disk.with_room_for(room):
            result = chat("--resume", disk.folder / "chat", "--save", said="Hello " * 50)
        assert result.returncode == 1
        assert "free some space" in result.stderr
        assert list(content(disk.view)) == ["chat"]

    second_turn(0)
    assert content(disk.view) == before
    assert "Resumed 2 messages" in chat("--resume").stderr
    second_turn(len(before["chat"]))  # the messages fit, and their cache does not
    assert "Resumed 4 messages" in chat("--resume").stderr


class Update:
    """A second commit of a model, of which a cache holds the first."""

    def __init__(self, driver, hub, home, enter=()):
        self.fetcher = Fetcher(driver("hub_driver").path, hub, home)
        self.enter, self.first = list(enter), hub.commit
        self.fetch(check=True)
        hub.commit, hub.revisions = "b2" * 20, ["main", "next"]
        self.files = hub.files = {name: data + b" " for name, data in NEEDED.items()}

    def fetch(self, revision="main", offline=False, **options):
        env = self.fetcher.env | {"HF_HUB_OFFLINE": str(int(offline))}
        return run(*self.enter, self.fetcher.program, f"{MODEL}@{revision}", env=env, **options)

    def check(self, seen=Path):
        """Returns whether the download was left unfinished."""
        assert content(seen(self.fetch(offline=True, check=True).stdout)) == NEEDED
        left = self.fetch("next", offline=True)
        assert left.returncode == 1 or content(seen(left.stdout)) == self.files
        assert content(seen(self.fetch("next", check=True).stdout)) == self.files
        return left.returncode == 1


def test_killing_a_download(driver, tmp_path):
    draw, unfinished = random.Random(0), 0
    for turn in range(ROUNDS):
        with closing(MockHub(NEEDED)) as hub:
            update = Update(driver, hub, tmp_path / str(turn))
            requests = len(hub.requests)
            due = requests + draw.randint(1, requests)
            process = update.fetcher.start(f"{MODEL}@next")
            kill_when(process, lambda: len(hub.requests) >= due, draw.random() / 300)  # noqa: B023
            unfinished += update.check()
    assert unfinished


def test_a_download_fills_the_disk(driver, disk):
    def seen(path):
        return disk.view / Path(path).relative_to(disk.folder)

    draw = random.Random(0)
    for room in [0, *draw.sample(range(40_000), 3), *draw.sample(range(300_000), 2)]:
        with closing(MockHub(NEEDED)) as hub:
            update = Update(driver, hub, disk.folder / "home", disk.enter)
            with disk.with_room_for(room):
                result = update.fetch("next")
            assert result.returncode == 1
            assert "free some space" in result.stderr
            assert update.check(seen)
        shutil.rmtree(disk.view / "home")


def test_a_model_on_a_read_only_disk_runs(nybble, source, disk):
    name = "my modèle 模型"
    shutil.copytree(source, disk.view / name)
    disk.remount("ro")
    options = ["-p", "Hi", "-n", 4, "--temperature", 0, "--threads", 1]
    result = run(*disk.enter, nybble.path, "run", disk.folder / name, *options, check=True)
    assert result.stdout == run(nybble.path, "run", source, *options, check=True).stdout
