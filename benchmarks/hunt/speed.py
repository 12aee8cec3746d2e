"""Times `hunt` on ops of [4, 128] with `matches`, beside importing torch and beside Hypothesis.

    python -m benchmarks.hunt.speed [--runs N]

A hunt's time is what `hunt: true` adds to a whole run of the command. For a faulty op that covers the
search, the shrinking and the confirmation in a fresh worker. Times are medians of runs that take turns.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import torch

import specrunner
from benchmarks.commands import ENVIRONMENT, SPECRUNNER
from benchmarks.hunt.faults import FAULTS
from benchmarks.hunt.with_hypothesis import search
from benchmarks.verdicts import print_table, write_spec

RIGHT = FAULTS["softmax pads with zero"]
TESTS = {
    "a right softmax": RIGHT.test(bug=False),
    "a fault of sizes": FAULTS["sum drops the last partial block"].test(bug=True),
    "a fault of sizes and values": FAULTS["variance subtracts the mean from the padding"].test(bug=True),
}
HYPOTHESIS_SECONDS = 3


def timed(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise SystemExit(done.stdout[-2000:] + done.stderr)
    return time.perf_counter() - started


def run(test: dict, folder: Path) -> tuple[float, specrunner.Verdict]:
    seconds = timed([*SPECRUNNER, "run", str(write_spec([test], folder)), "--json", "run.json"], folder)
    (result,) = specrunner.read_run(folder / "run.json").results
    return seconds, result.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    imports, added, verdicts = [], defaultdict(list), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(arguments.runs):
            imports.append(timed([sys.executable, "-c", "import torch"], folder))
            for label, test in TESTS.items():
                seconds, verdicts[label] = run(test | {"hunt": True}, folder)
                added[label].append(seconds - run(test, folder)[0])
    unit = statistics.median(imports)
    rows = [
        ["hunt of", "verdict", "tried", "seconds", "× import torch"],
        ["(import torch)", "", "", f"{unit:.2f}", "1.00"],
    ]
    for label, verdict in verdicts.items():
        seconds, tried = statistics.median(added[label]), verdict.data["hunt"]["tried"]
        rows.append([label, verdict.status.value, str(tried), f"{seconds:.2f}", f"{seconds / unit:.2f}"])
    print_table(rows)
    ours = verdicts["a right softmax"].data["hunt"]["tried"] / statistics.median(added["a right softmax"])
    theirs = search(RIGHT, False, HYPOTHESIS_SECONDS, seed=0)[1] / HYPOTHESIS_SECONDS
    print(
        "Variations a second on the right softmax: "
        f"hunt {ours:.0f}, Hypothesis {theirs:.0f}, ratio {ours / theirs:.1f}"
    )


if __name__ == "__main__":
    main()
