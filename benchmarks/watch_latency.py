"""Times `run --watch` from a save to its verdict, beside a fresh `specrunner run` of the same spec.

python -m benchmarks.watch_latency
"""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.commands import ENVIRONMENT, SPECRUNNER, median_seconds

FILES = {
    "a.yaml": "tests: [{name: t, op: ops.swish, inputs: {x: {shape: [4, 8]}}, checks: [gradcheck, runs]}]\n",
    "ops.py": "def swish(x):\n    return x * x.sigmoid()\n",
}


def main(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / name).write_text(text)
    command = [*SPECRUNNER, "run", "a.yaml"]
    (fresh,) = median_seconds({"fresh": command}, folder, runs=3).values()
    print("| Saved | To the verdict, median of 10 | Slowest | A fresh run |\n|---|--:|--:|--:|")
    with subprocess.Popen(
        [*command, "--watch"], cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE
    ) as watch:
        verdicts = (line for line in watch.stdout if b"2 passed" in line)
        next(verdicts)
        for name, text in FILES.items():
            times = []
            for save in range(10):
                time.sleep(0.5)
                started = time.perf_counter()
                (folder / name).write_text(f"{text}# {save}\n")
                next(verdicts)
                times.append(time.perf_counter() - started)
            print(f"| `{name}` | {statistics.median(times):.2f} s | {max(times):.2f} s | {fresh:.2f} s |")
        watch.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
