"""How results are named and counted for a reader, who tells more endings apart than `Status` does."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from specrunner.core.results import KNOWN_FAILURE, NOT_RUN, Result, Run, Status
from specrunner.core.wording import counted
from specrunner.report.screen import Style


class Outcome(StrEnum):
    """In the order that counts are listed."""

    FAILED = "failed"
    ERROR = "error"
    PASSED = "passed"
    FLAKY = "flaky"
    KNOWN_FAILURE = "known failure"
    SKIPPED = "skipped"
    NOT_RUN = "not run"

    def tally(self, count: int) -> str:
        is_noun = self in (Outcome.ERROR, Outcome.KNOWN_FAILURE)
        return counted(count, self) if is_noun else f"{count:,} {self}"

    @property
    def style(self) -> Style:
        return _STYLES.get(self, "yellow")


_STYLES: dict[Outcome, Style] = {Outcome.FAILED: "red", Outcome.ERROR: "magenta", Outcome.PASSED: "green"}
_BY_STATUS = {status: Outcome(status.value) for status in Status}
_SKIPS = {KNOWN_FAILURE: Outcome.KNOWN_FAILURE, NOT_RUN: Outcome.NOT_RUN}


def outcome_of(result: Result) -> Outcome:
    if result.verdict.status is Status.SKIPPED:
        return _SKIPS.get(result.verdict.kind, Outcome.SKIPPED)
    return Outcome.FLAKY if result.flaky else _BY_STATUS[result.verdict.status]


def count_outcomes(results: Iterable[Result]) -> Counter[Outcome]:
    return Counter(map(outcome_of, results))


def tallies(counts: Counter[Outcome]) -> dict[Outcome, str]:
    """Such as `2 failed`, for each outcome that occurred."""
    return {outcome: outcome.tally(counts[outcome]) for outcome in Outcome if counts[outcome]}


def interruption(run: Run) -> str | None:
    if run.signal is None:
        return None
    cause = "Ctrl-C" if run.signal == signal.SIGINT else signal.Signals(run.signal).name
    unfinished = count_outcomes(run.results)[Outcome.NOT_RUN]
    total = counted(len(run.results), "case")
    return f"The run was interrupted by {cause}, with {unfinished:,} of {total} unfinished."


def why_nothing_ran(run: Run) -> str | None:
    """Advice for a run in which no case ran, unless another message explains it."""
    if run.invalid or run.fatal or run.signal is not None:
        return None
    if not count_outcomes(run.results).keys() <= {Outcome.SKIPPED, Outcome.NOT_RUN}:
        return None
    if run.results:
        cause = "every case was skipped."
    elif run.shard:
        cause = f"shard {run.shard.number} of {run.shard.count} has no cases."
    else:
        cause = "no case was found or selected. `specrunner list` shows the cases there are."
    return f"Nothing ran: {cause}" + ("" if run.allow_empty else " If that is expected, add --allow-empty.")
