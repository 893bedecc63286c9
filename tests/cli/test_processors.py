"""One binary for every processor: old ones and Arm run under qemu."""

import json
import platform
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RUN = ["run", ROOT / "tests/api/saved-v1", "--prompt-ids", "1,2,3", "-n", "8", "--json"]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def output_of(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


@pytest.mark.parametrize(
    ("cpu", "isa"), [("qemu64", "portable"), ("SandyBridge", "portable"), ("Haswell", "avx2")]
)
@pytest.mark.parametrize("low_bit", ["auto", "bf16"])
def test_an_old_processor_gets_kernels_that_it_can_run(nybble, cpu, isa, low_bit):
    arguments = [*RUN, "--low-bit", low_bit]
    emulated = output_of("qemu-x86_64", "-cpu", cpu, nybble.path, *arguments)
    assert f"({isa}," in emulated.stderr
    expected = nybble.json(*arguments, env={"NYBBLE_ISA": isa})
    assert json.loads(emulated.stdout)["token_ids"] == expected["token_ids"]


def test_an_unknown_cap_is_refused(nybble):
    message = nybble(*RUN, env={"NYBBLE_ISA": "avx3"}, status=1).stderr
    assert "NYBBLE_ISA" in message
    assert "avx2" in message


def test_wide_instruction_sets_share_no_function_with_the_program(bin_dir):
    """The linker keeps one copy of a weak function, and it could be one full of AVX-512."""
    objects = list((bin_dir.parent / "src").rglob("*avx*.cpp.o"))
    assert len(objects) == 5
    for file in objects:
        symbols = output_of("nm", "--demangle", file).stdout.splitlines()
        assert [line for line in symbols if " W " in line] == [], file.name


@pytest.mark.slow
def test_arm_passes_the_kernel_tests():
    build = ROOT / "build/arm"
    output_of("cmake", "-G", "Ninja", "-S", ROOT / "cmake/arm-tests", "-B", build)
    output_of("cmake", "--build", build)
    output_of("qemu-aarch64", build / "bin/quant_tests")
    tests = build / "bin/backends_tests"
    report = output_of("qemu-aarch64", "-cpu", "max", tests, "--gtest_filter=*neon_dot").stdout
    assert "OK ] Cpu/Kernel.Linear/neon_dot" in report
    # A processor with no dot products must fall to the portable kernels.
    report = output_of(
        "qemu-aarch64", "-cpu", "cortex-a53", tests, "--gtest_filter=*Linear*"
    ).stdout
    assert "OK ] Cpu/Kernel.Linear/portable" in report
    assert "neon_dot" not in report
