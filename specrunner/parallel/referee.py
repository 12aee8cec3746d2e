"""Hands what the ranks record to each check's judge, as it comes, and gives the verdicts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from specrunner.checks.trial import Trial
from specrunner.model.results import Verdict
from specrunner.model.trainings import Failure
from specrunner.parallel.failures import failure_of
from specrunner.parallel.records import Record, Report, Trained
from specrunner.parallel.roles import judge_for


class Referee:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials = trials
        self._judges = [judge_for(trial) for trial in trials]
        self._broken: dict[int, Verdict] = {}
        """For each judge that has raised."""
        self._verdicts: list[Verdict] = []
        self._trained: Trained | None = None

    def take(self, records: Sequence[Record]) -> None:
        """One record from each rank, all from the same barrier."""
        first = records[0]
        if isinstance(first, Trained):
            self._trained = first
        elif isinstance(first, Report):
            findings = [record.finding for record in records if isinstance(record, Report)]
            verdict = self._ask(first.case, functools.partial(self._judges[first.case].verdict, findings))
            notes = self._trained.notes if self._trained else ()
            self._verdicts.append(dataclasses.replace(verdict, notes=(*notes, *verdict.notes)))
        else:
            for index, judge in enumerate(self._judges):
                self._ask(index, functools.partial(judge.see, records))  # type: ignore[arg-type]

    def verdicts(self, failure: Failure | None) -> list[Verdict | None]:
        """A failure after the shared training is one check's own. The checks after it get `None`."""
        if failure is None:
            return list(self._verdicts)
        waiting = self._judges[len(self._verdicts) :]
        charged = waiting[:1] if self._trained else waiting
        never_asked = [None] * (len(waiting) - len(charged))
        return [*self._verdicts, *(judge.verdict_on(failure) for judge in charged), *never_asked]

    def _ask(self, index: int, question: Callable[[], Any]) -> Any:
        if index not in self._broken:
            try:
                return question()
            except (Exception, SystemExit) as error:
                self._trials[index].error = error
                self._broken[index] = failure_of(error, "").verdict
        return self._broken[index]
