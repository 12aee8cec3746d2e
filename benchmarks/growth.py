"""Runs a suite at a usual size and at ten times that, along each way that suites grow.

python -m benchmarks.growth
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.commands import seconds_and_megabytes

SMALL = "op: F.gelu, inputs: {x: {shape: [3]}}, checks: [runs]"
OPS = """
def chatter(x, megabytes):
    for _ in range(megabytes * 10):
        print("." * 100_000)
    return x * 2
"""


def tests(count: int) -> list[str]:
    return ["tests:\n" + "".join(f"  - {{name: t{n}, seed: {n}, {SMALL}}}\n" for n in range(count))]


def one_test(keys: str) -> list[str]:
    return [f"tests: [{{name: t, {keys}}}]"]


SUITES: dict[str, tuple[int, Callable[[int], list[str]]]] = {
    "tests in a file": (1000, tests),
    "files of 10 tests": (100, lambda count: tests(10) * count),
    "matrix rows": (2000, lambda count: one_test(f"{SMALL}, matrix: {{seed: {{from: 1, to: {count}}}}}")),
    "elements in a `gradcheck`": (
        300_000,
        lambda count: one_test(f"op: F.gelu, inputs: {{x: {{shape: [{count}]}}}}"),
    ),
    "DDP steps": (
        50,
        lambda count: one_test(
            "op: {nn.Linear: [300, 300]}, inputs: {x: {shape: [8, 300]}}, parallel: {mode: ddp}, "
            f"train: {{steps: {count}}}"
        ),
    ),
    "MB printed": (
        100,
        lambda count: one_test(
            f"op: ops.chatter, inputs: {{x: {{shape: [3]}}, mb: {count}}}, checks: [runs]"
        ),
    ),
}


def measure(texts: list[str]) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ops.py").write_text(OPS)
        for number, text in enumerate(texts):
            Path(folder, f"{number}.yaml").write_text(text)
        reports = ["--junit", "out.xml", "--json", "out.json", "--html", "out.html"]
        return seconds_and_megabytes(["run", ".", *reports], Path(folder))


def main() -> None:
    print("| Suite | Time | Main process | Largest worker |\n|---|--:|--:|--:|")
    for label, (size, suite) in SUITES.items():
        times, main, worker = zip(measure(suite(size)), measure(suite(10 * size)), strict=True)
        cells = "{:.1f} → {:.1f} s | {:.0f} → {:.0f} MB | {:.0f} → {:.0f} MB".format(*times, *main, *worker)
        print(f"| {size:,} → {10 * size:,} {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
