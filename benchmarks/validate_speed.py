"""Times `specrunner validate` beside `python -c "import torch"`, and planning at the sizes of large suites.

    python benchmarks/validate_speed.py

Each figure is the least CPU time of several whole processes, which varies less than wall time on a busy machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 3
PLAN = "import sys; from specrunner.plan import make_plan; sys.exit(bool(make_plan(sys.argv[1:]).invalid))"


def separate_tests(count: int) -> str:
    return "tests:\n" + "".join(
        f"  - name: test {number}\n"
        f"    op: F.softmax\n"
        f"    inputs:\n"
        f"      input: {{shape: [{number % 7 + 1}, {number + 1}]}}\n"
        f"    options: {{dim: 1}}\n"
        f"    checks: [gradcheck]\n"
        for number in range(count)
    )


def one_matrix(count: int) -> str:
    return (
        "tests:\n"
        "  - name: sweep\n"
        "    op: F.softmax\n"
        f"    matrix: {{rows: {{from: 1, to: 10}}, columns: {{from: 1, to: {count // 10}}}}}\n"
        "    inputs:\n"
        "      input: {shape: [$rows, $columns]}\n"
        "    options: {dim: 1}\n"
    )


def measure(*arguments: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes of a Python process."""
    runs = []
    for _ in range(RUNS):
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(arguments)} ended with {process.returncode}")
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(runs)


def main() -> None:
    validate = ("-m", "specrunner", "validate")
    jobs = [
        ("validate, 5 tests", validate, separate_tests(5)),
        ("validate, 1,000 tests", validate, separate_tests(1000)),
        ("plan, 5,000 tests", ("-c", PLAN), separate_tests(5000)),
        ("plan, matrix of 5,000", ("-c", PLAN), one_matrix(5000)),
        ("plan, matrix of 50,000", ("-c", PLAN), one_matrix(50_000)),
    ]
    torch_seconds, _ = measure("-c", "import torch")
    print(f"{'import torch':24}{torch_seconds:6.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "spec.yaml")
        for label, command, text in jobs:
            spec.write_text(text, encoding="utf-8")
            seconds, megabytes = measure(*command, str(spec))
            print(f"{label:24}{seconds:6.2f} s  {seconds / torch_seconds:5.2f} × import torch  {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
