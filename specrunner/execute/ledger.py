"""From attempts to results: known failures and retries."""

from __future__ import annotations

import dataclasses
import socket
from collections.abc import Callable
from dataclasses import dataclass

from specrunner.core.cases import Case
from specrunner.core.results import KNOWN_FAILURE, Result, Status, Verdict
from specrunner.core.setups import Setup

# Another attempt cannot mend the spec.
_NOT_RETRIED = frozenset({"SpecError", "UnexpectedPass"})


@dataclass(frozen=True, slots=True)
class Attempt:
    """When, where and with what output a piece of work ran."""

    started: float = 0.0
    duration: float = 0.0
    devices: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    stdout: str = ""
    stderr: str = ""


class Ledger:
    def __init__(self, report: Callable[[Result], None]) -> None:
        self._report = report
        self._host = socket.gethostname()
        self._earlier: dict[int, list[Verdict]] = {}

    def settle(self, setup: Setup, case: Case, verdict: Verdict, attempt: Attempt) -> bool:
        """Reports the case, unless it is to be tried again, which is when this returns false."""
        verdict = _in_view_of_known_failure(verdict, case.known_failure)
        earlier = self._earlier.pop(case.info.order, [])
        if verdict.status.is_bad and verdict.kind not in _NOT_RETRIED and len(earlier) < setup.retries:
            self._earlier[case.info.order] = [*earlier, verdict]
            return False
        self._report(
            Result(
                case.info,
                verdict,
                attempt.started,
                attempt.duration,
                attempt.devices,
                attempt.pids,
                self._host,
                attempt.stdout,
                attempt.stderr,
                tuple(earlier),
            )
        )
        return True

    def skip(self, case: Case, reason: str) -> None:
        self._report(Result(case.info, Verdict(Status.SKIPPED, reason)))


def _in_view_of_known_failure(verdict: Verdict, reason: str | None) -> Verdict:
    if reason is None:
        return verdict
    if verdict.status is Status.FAILED:
        return dataclasses.replace(
            verdict,
            status=Status.SKIPPED,
            headline=f"Known failure: {reason}",
            details=(verdict.headline, *verdict.details),
            kind=KNOWN_FAILURE,
        )
    if verdict.status is Status.PASSED:
        headline = f"The case passed, but is marked as a known failure: {reason}"
        return Verdict(
            Status.FAILED, headline, ("If it is fixed, remove `known_failure`.",), "UnexpectedPass"
        )
    return verdict
