"""Times `specrunner validate` beside `python -c "import torch"`: small files, large suites, and refusals.

    python -m benchmarks.validate_speed [WORD]

WORD keeps the rows whose label holds it. Each figure is the least CPU time of three whole processes, which
varies less than wall time on a busy machine.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

RUNS = 3
INVALID = 2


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


def one_test(rows: str) -> str:
    return f"tests:\n  - name: sweep\n    op: F.gelu\n    inputs: {{x: {{shape: [$a, $b]}}}}\n    {rows}\n"


def matrix(count: int) -> str:
    return one_test(f"matrix: {{a: {{from: 1, to: 10}}, b: {{from: 1, to: {count // 10}}}}}")


def written_rows(count: int) -> str:
    return one_test(
        "cases:" + "".join(f"\n      - {{a: {number % 7}, b: {number}}}" for number in range(count))
    )


def aliases_of_aliases() -> str:
    levels = (f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9))
    return "\n".join(["x-0: &a0 1", *levels])


def suites() -> Iterator[tuple[str, str, int]]:
    """A label, a file's text, and how many such files."""
    for count in (5, 1000, 10_000, 50_000):
        yield f"{count:,} tests in a file", separate_tests(count), 1
    for count in (5000, 50_000):
        yield f"{count:,} cases from a matrix", matrix(count), 1
    for count in (5000, 50_000):
        yield f"{count:,} rows under `cases`", written_rows(count), 1
    for count in (500, 5000):
        yield f"{count:,} files of 10 tests", separate_tests(10), count
    yield "refused: over 20 MB", "#" * 20_000_001, 1
    yield "refused: nesting of 50,000", "[" * 50_000, 1
    yield "refused: 387 million values by aliases", aliases_of_aliases(), 1
    yield "refused: 5 million values written out", "[" + "1," * 5_000_001 + "]", 1
    yield "refused: a billion cases", matrix(10**9), 1


def measure(*arguments: str, code: int = 0) -> tuple[float, float]:
    """CPU seconds and peak megabytes of a Python process."""
    runs = []
    for _ in range(RUNS):
        # Linux counts the memory of the process that forks towards its child's peak, so a small one forks.
        command = [sys.executable, "-S", "-c", _STARTER, sys.executable, *arguments]
        status, seconds, kilobytes = subprocess.check_output(command, text=True).split()[-3:]
        if os.waitstatus_to_exitcode(int(status)) != code:
            sys.exit(f"{' '.join(arguments)} did not end with {code}")
        runs.append((float(seconds), int(kilobytes) / 1024))
    return min(runs)


_STARTER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def main(word: str = "") -> None:
    torch_seconds, megabytes = measure("-c", "import torch")
    print("| `specrunner validate` on | CPU time | × `import torch` | Peak memory |\n|---|--:|--:|--:|")
    print(f"| (`import torch` itself) | {torch_seconds:.2f} s | 1.00 | {megabytes:.0f} MB |")
    for label, text, files in suites():
        if word in label:
            with tempfile.TemporaryDirectory() as folder:
                for number in range(files):
                    Path(folder, f"{number}.yaml").write_text(text, encoding="utf-8")
                code = INVALID if label.startswith("refused") else 0
                seconds, megabytes = measure("-m", "specrunner", "validate", folder, code=code)
            print(
                f"| {label} | {seconds:.2f} s | {seconds / torch_seconds:.2f} | {megabytes:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
