"""The peak memory of a two-rank job with a million parameters, for a short training and a long one.

    python -m benchmarks.ddp_memory

Each figure is the largest sum, over all processes of the run, of the proportional set size. Linux only.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SPEC = """
tests:
  - name: a million parameters
    op: {nn.Linear: [1000, 1000]}
    inputs: {x: {shape: [8, 1000]}}
    parallel: {mode: ddp}
    train: {optimizer: optim.Adam, steps: STEPS}
    checks: [same_as_single, ranks_agree, checkpoint]
"""


def peak_bytes(steps: int) -> int:
    peak = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(SPEC.replace("STEPS", str(steps)))
        command = [sys.executable, "-m", "specrunner", "run", "spec.yaml"]
        run = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [run, *run.children(True)]))
            time.sleep(0.1)
    if run.returncode:
        sys.exit("The spec did not pass.")
    return peak


if __name__ == "__main__":
    short, long = peak_bytes(10), peak_bytes(100)
    print("| 10 steps (MB) | 100 steps (MB) | ratio |\n|--:|--:|--:|")
    print(f"| {short / 1e6:.0f} | {long / 1e6:.0f} | {long / short:.2f} |")
