"""How long input past each stated limit takes to be refused, under a cap on memory.

make && scripts/python.sh test -m bench.features.refusals

A command's time includes starting the program. The status is 1 if a case is slow or not refused.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

from bench.common.cache import REPOSITORY

sys.path.append(str(REPOSITORY / "tests/support"))

from limit_cases import CASES, make_models

ALLOWED_SECONDS = 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, default=REPOSITORY / "build/release/bin/nybble")
    parser.add_argument("--rows", default="", help="a pattern for the rows to run")
    arguments = parser.parse_args()

    times = []
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        models = make_models(Path(scratch))
        print("| Input past the limit of | Seconds | Fault |\n| --- | --- | --- |")
        for case in (case for case in CASES if re.search(arguments.rows, case.row)):
            with (
                tempfile.TemporaryDirectory() as folder,
                case.prepared(arguments.program, models, Path(folder)) as attempt,
            ):
                start = time.perf_counter()
                said = attempt()
                seconds = time.perf_counter() - start
            fault = "slow" if seconds > ALLOWED_SECONDS else ""
            if not re.search(case.message, said):
                fault = f"said {said[-200:]!r}"
            faults += bool(fault)
            times.append(seconds)
            print(f"| {case.row} | {seconds:.3f} | {fault} |", flush=True)
    print(f"\n{len(times)} cases, {faults} at fault; the slowest took {max(times):.2f} s")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
