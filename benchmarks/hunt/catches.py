"""Counts the planted faults that `hunt: true` finds, beside `repeat: 100` and Hypothesis.

    python -m benchmarks.hunt.catches [--held-out] [--verbose] [-k TEXT] [--seed N]

Each fault has a right twin, which is hunted too. A twin that does not pass is a false alarm, and its fault
then counts as not caught. Hypothesis gets the time that the twin's whole hunt took.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.hunt.faults import FAULTS
from benchmarks.hunt.faults.fault import WIDTH, Fault
from benchmarks.hunt.triggers import FAMILIES
from benchmarks.hunt.with_hypothesis import search
from benchmarks.verdicts import flags, is_held_out, print_table, run_tests, share
from specrunner import Result, Status

WAYS = {"hunt": {"hunt": True}, "written inputs": {}, "repeat: 100": {"repeat": 100}}

Pairs = dict[str, tuple[Result, Result]]
"""The results of each fault and its right twin."""


def run(faults: Sequence[Fault], keys: dict[str, Any], seed: int) -> Pairs:
    """Run the faults and their twins, with these keys added to each test."""
    tests = {fault.name: [fault.test(bug) | keys for bug in (True, False)] for fault in faults}
    with tempfile.TemporaryDirectory() as folder:
        listed = [test for pair in tests.values() for test in pair]
        results = run_tests(listed, Path(folder), seed, variables={"width": WIDTH})
    return {name: (results[wrong["name"]], results[right["name"]]) for name, (wrong, right) in tests.items()}


def is_caught(wrong: Result, right: Result) -> bool:
    return wrong.verdict.status is Status.FAILED and right.verdict.status is Status.PASSED


def report(title: str, faults: Sequence[Fault], seed: int, verbose: bool) -> None:
    runs = {way: run(faults, keys, seed) for way, keys in WAYS.items()}
    caught = {way: {name: is_caught(*pair) for name, pair in pairs.items()} for way, pairs in runs.items()}
    seconds = {name: right.duration for name, (_, right) in runs["hunt"].items()}
    caught["Hypothesis"] = {each.name: search(each, True, seconds[each.name], seed)[0] for each in faults}
    for name, (wrong, right) in runs["hunt"].items() if verbose else ():
        if wrong.verdict.status is not Status.FAILED:
            print(f"missed: {name}: {wrong.verdict.status.value}: {wrong.verdict.headline}")
        if right.verdict.status is not Status.PASSED:
            print(f"false alarm: {name}: {right.verdict.status.value}: {right.verdict.headline}")
    groups = {family: [each for each in faults if each.trigger.families == [family]] for family in FAMILIES}
    groups |= {
        "two at once": [each for each in faults if len(each.trigger.families) > 1],
        "all": list(faults),
    }
    rows = [[f"{title}: faults caught", *caught]]
    for label, members in groups.items():
        rows.append([f"  {label}", *(share(way[each.name] for each in members) for way in caught.values())])
    alarms = (
        [right.verdict.status is not Status.PASSED for _, right in way.values()] for way in runs.values()
    )
    print_table([*rows, ["False alarms on right twins", *map(share, alarms), "-"]])


def main() -> None:
    arguments = flags(__doc__).parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    chosen = [fault for fault in FAULTS.values() if arguments.k in fault.name]
    parts = {"Tuning": [fault for fault in chosen if not is_held_out(fault.name)]}
    if arguments.held_out:
        parts["Held out"] = [fault for fault in chosen if is_held_out(fault.name)]
    if not any(parts.values()):
        raise SystemExit("No case is selected.")
    for title, faults in parts.items():
        if faults:
            report(title, faults, arguments.seed, arguments.verbose)


if __name__ == "__main__":
    main()
