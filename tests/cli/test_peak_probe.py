"""The loop that `nybble bench` finds the processor's peak with, as the compiler built it."""

import platform
import re
import subprocess

import pytest

MULTIPLY = r"vpmaddubsw|vpdpbusd"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 code")
@pytest.mark.parametrize("trait", ["Avx2", "AvxVnni", "Avx512Vnni"])
def test_it_does_nothing_but_multiply_and_add(nybble, trait):
    """A copy or a spill between the multiplies would set the pace, and lower the peak."""

    def read(*command):
        return subprocess.check_output([*command, nybble.path], text=True)

    name = rf"^(\w+) (\w+) t \S*exercise_multipliers\S*\d{trait}E"
    start, size = (int(word, 16) for word in re.search(name, read("nm", "-S"), re.M).groups())
    code = read("objdump", "-d", f"--start-address={start}", f"--stop-address={start + size}")
    lines = [line.split("\t")[2] for line in code.splitlines() if line.count("\t") == 2]
    multiplies = [index for index, line in enumerate(lines) if re.search(MULTIPLY, line)]
    assert len(multiplies) >= 12
    loop = lines[multiplies[0] : multiplies[-1] + 1]
    assert [line for line in loop if "mov" in line or "(" in line] == []
