"""Counts the false alarms and catches of `matches` with no written tolerance, beside two usual rules.

    python -m benchmarks.precision [--held-out] [--verbose] [-k TEXT] [--seed N]

The rules are `torch.testing.assert_close`, and "the largest error against float64 is at most twice the
reference's own". All three see the same inputs and weights, and judge outputs and gradients. specrunner
draws its own incoming gradient. A case that it ends as an error is a false alarm, or a fault not caught.

Labels are checked in plain torch first, and a case that does not earn its label is left out. A right op
equals its reference in float64, and its root-mean-square error is at most 8 roundings of its dtype.
A fault changes the entries that it touches by 2% or more.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.precision.cases import DTYPES, Case, cases
from benchmarks.precision.peers import Results
from benchmarks.verdicts import flags, is_held_out, print_table, run_tests, share
from specrunner import Status, Verdict

JUDGES = ("specrunner", "assert_close", "twice the baseline")


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: Verdict
    peers: tuple[bool, bool]

    @property
    def alarms(self) -> tuple[bool, ...]:
        """Whether each of the judges rejects the op."""
        status = self.verdict.status
        return (status is Status.FAILED if self.case.is_fault else status is not Status.PASSED), *self.peers


def measure(seed: int, text: str = "", held_out: bool = False) -> tuple[list[Outcome], dict[str, str]]:
    """Return the outcomes, and why each case that was left out does not earn its label."""
    kept, left_out = [], {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case in cases(folder, seed, text, held_out):
            results = Results(case)
            if reason := results.wrong_label():
                left_out[case.name] = reason
            else:
                kept.append((case, (results.assert_close_fails(), results.twice_the_baseline_fails())))
        if not kept:
            raise SystemExit("No case is selected.")
        ran = run_tests([case.test(folder / str(i)) for i, (case, _) in enumerate(kept)], folder, seed)
    return [Outcome(case, ran[case.name].verdict, peers) for case, peers in kept], left_out


def report(title: str, outcomes: list[Outcome], verbose: bool) -> None:
    groups: dict[str, Callable[[Case], bool]] = {
        **{dtype: lambda case, dtype=dtype: case.dtype == dtype for dtype in DTYPES},
        "half-only kernels": lambda case: case.half_only,
        "all": lambda case: True,
    }
    for heading, is_fault in (("false alarms", False), ("faults caught", True)):
        chosen = [outcome for outcome in outcomes if outcome.case.is_fault == is_fault]
        pairs = len({outcome.case.pair for outcome in chosen})
        rows = [[f"{title}: {heading} ({pairs} pairs)", *JUDGES]]
        for label, holds in groups.items():
            alarms = [outcome.alarms for outcome in chosen if holds(outcome.case)]
            rows.append([f"  {label}", *(share(each[i] for each in alarms) for i in range(len(JUDGES)))])
        for outcome in chosen:
            if verbose and outcome.alarms[0] != is_fault:
                kind, verdict = "missed" if is_fault else "false alarm", outcome.verdict
                print(f"{kind}: {outcome.case.name}: {verdict.status.value}: {verdict.headline}")
        print_table(rows)


def main() -> None:
    arguments = flags(__doc__).parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    outcomes, left_out = measure(arguments.seed, arguments.k, arguments.held_out)
    report("Tuning", [each for each in outcomes if not is_held_out(each.case.pair)], arguments.verbose)
    if arguments.held_out:
        report("Held out", [each for each in outcomes if is_held_out(each.case.pair)], arguments.verbose)
    print(f"{len(left_out)} cases were left out, since they do not earn their label on these inputs.")
    if arguments.verbose:
        for name, reason in left_out.items():
            print(f"left out: {name}: {reason}")


if __name__ == "__main__":
    main()
