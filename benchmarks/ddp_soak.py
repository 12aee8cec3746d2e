"""Runs two-rank jobs by the hundred, with a fault in every tenth, in two runs side by side.

    python -m benchmarks.ddp_soak [--jobs N]

It counts wrong verdicts and leftover processes, times how soon each fault is named, and exits with 1 if
anything is amiss.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from specrunner import Result, read_run

BARRIER_SECONDS = 3
ALLOWANCE = 2
FAULTS = {"crash": "error", "raise": "failed", "hang": "error", "delay": "error"}
MARK = "DDP_SOAK"


def test_for(number: int) -> dict:
    test = {"name": f"passed {number}", "seed": number, "checks": ["same_as_single", "ranks_agree"]}
    if number % 10 == 9:
        turn = number // 10
        action = list(FAULTS)[turn % 4]
        fault = {"rank": turn // 4 % 2, "step": 1 + turn % 3, "action": action}
        fault |= {"seconds": 60} if action == "delay" else {}
        test["name"] = f"{FAULTS[action]} {number} rank {fault['rank']}"
        test["parallel"] = {"mode": "ddp", "barrier_timeout": BARRIER_SECONDS, "fault": fault}
    return test


def is_right(result: Result) -> bool:
    status, _, *culprit = result.case.test.split(" ", 2)
    return result.verdict.status == status and "".join(culprit) in result.verdict.headline.lower()


def leftovers(mark: str) -> int:
    count = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            count += process.environ().get(MARK) == mark
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300, help="in each of the two runs")
    jobs, mark = parser.parse_args().jobs, uuid.uuid4().hex
    defaults = {
        "op": [{"nn.Linear": [8, 16]}, "nn.Tanh", {"nn.Linear": [16, 4]}],
        "inputs": {"x": {"shape": [16, 8]}},
        "parallel": {"mode": "ddp"},
        "timeout": 60,
    }
    with tempfile.TemporaryDirectory() as folder:
        spec = {"defaults": defaults, "tests": [test_for(number) for number in range(jobs)]}
        Path(folder, "soak.yaml").write_text(json.dumps(spec))
        started = time.monotonic()
        command = [sys.executable, "-m", "specrunner", "run", "soak.yaml", "--json"]
        reports = [Path(folder, f"{name}.json") for name in ("first", "second")]
        for process in [
            subprocess.Popen(
                [*command, report], cwd=folder, env=os.environ | {MARK: mark}, stdout=subprocess.DEVNULL
            )
            for report in reports
        ]:
            process.wait()
        seconds, left = time.monotonic() - started, leftovers(mark)
        results = [result for report in reports for result in read_run(report).results]
    wrong = [result for result in results if not is_right(result)]
    # A job's time is shared out among its two cases, and includes the steps before the fault.
    slowest = max((2 * each.duration for each in results if each.verdict.kind == "BarrierTimeout"), default=0)
    for result in wrong:
        print(f"{result.case.name}: {result.verdict.status}. {result.verdict.headline}")
    print("| jobs | wrong verdicts | leftover processes | longest job with a late rank (s) | total (s) |")
    print("|--:|--:|--:|--:|--:|")
    print(f"| 2 × {jobs} | {len(wrong)} | {left} | {slowest:.1f} | {seconds:.0f} |")
    return int(bool(wrong or left or slowest > BARRIER_SECONDS + ALLOWANCE))


if __name__ == "__main__":
    sys.exit(main())
