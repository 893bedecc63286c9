"""A real file system that can be filled or made read-only, in a mount namespace of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


class SmallDisk:
    """Programs started with `enter` see it at `folder`; this process sees it at `view`."""

    def __init__(self, folder, holder):
        self.folder = folder
        self.view = Path(f"/proc/{holder}/root{folder}")
        self.enter = [
            shutil.which("nsenter"),
            f"--target={holder}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]

    def remount(self, option):
        subprocess.run([*self.enter, "mount", "-o", f"remount,{option}", self.folder], check=True)

    @contextmanager
    def with_room_for(self, size):
        filler = self.view / "filler"
        space = os.statvfs(self.view)
        filler.write_bytes(bytes(space.f_bavail * space.f_frsize - size))
        yield
        filler.unlink()


@contextmanager
def small_disk(folder):
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system lets no user mount a tmpfs")
        yield SmallDisk(folder, holder.pid)
