"""Remembering which cases failed or were never reached, and with which seed, for `run --last-failed`."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from specrunner.core.diagnostics import UsageError
from specrunner.core.results import NOT_RUN, Event, Run, RunFinished
from specrunner.report.files import replacing

_FOLDER = Path(".specrunner")
_FILE = _FOLDER / "last-failed.json"
_LISTS = ("failed", "not_run", "hunted")


@dataclass(frozen=True, slots=True)
class Pending:
    """The ids of the cases that still have to pass with one seed."""

    seed: int
    failed: frozenset[str] = frozenset()
    not_run: frozenset[str] = frozenset()
    """Those that a run stopped before."""
    hunted: frozenset[str] = frozenset()
    """Those of `failed` that only a hunt makes fail."""

    @property
    def ids(self) -> frozenset[str]:
        """The cases that failed, and those that were not run."""
        return self.failed | self.not_run


def pending_cases() -> list[Pending]:
    """What the runs from this folder have left, for each seed. The seed that was used last comes first."""
    try:
        stored = json.loads(_FILE.read_bytes())
        # The first release kept only `ids`.
        entries = (
            stored["seeds"] if "seeds" in stored else [{"seed": 0, "failed": stored["ids"], "not_run": []}]
        )
        return [
            Pending(int(each["seed"]), *(frozenset(map(str, each.get(key, ()))) for key in _LISTS))
            for each in entries
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError):
        # It is only a cache, and without it everything runs.
        return []


def remember_failures(event: Event) -> None:
    """A subscriber that stores the cases that went wrong or never ran, and drops those that are settled."""
    if not isinstance(event, RunFinished):
        return
    before = pending_cases()
    if (now := _after(event.run, before)) != before:
        seeds = [{"seed": each.seed, **{key: sorted(getattr(each, key)) for key in _LISTS}} for each in now]
        # A read-only folder is no reason to fail a run.
        with contextlib.suppress(OSError, UsageError), replacing(_FILE) as file:
            (_FOLDER / ".gitignore").write_text("*\n")
            file.write(json.dumps({"version": 2, "seeds": seeds}))


def _after(run: Run, before: list[Pending]) -> list[Pending]:
    """A pass with other random inputs says nothing about a failure, so only the same seed clears one."""
    failed = {result.case.id for result in run.results if run.is_bad(result)}
    not_run = {result.case.id for result in run.results if result.verdict.kind == NOT_RUN}
    ran = {result.case.id for result in run.results} - not_run if before else set()
    same = next((each for each in before if each.seed == run.seed), Pending(run.seed))
    hunted = {result.case.id for result in run.results if "hunt" in result.verdict.data}
    # Nor does a pass without a hunt say anything about a failure that a hunt found.
    unsettled = same.hunted - hunted
    latest = Pending(
        run.seed,
        same.failed - ran | unsettled | failed,
        same.not_run - ran | not_run,
        unsettled | (hunted & failed),
    )
    others = (replace(each, not_run=each.not_run - ran) for each in before if each is not same)
    return [each for each in (latest, *others) if each.ids]
