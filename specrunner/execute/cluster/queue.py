"""Which job goes to which machine, and what becomes of those that a lost machine had. It does no I/O."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence

from specrunner.core.cases import Job
from specrunner.core.results import Result, Status, Verdict
from specrunner.core.setups import Setup


class JobQueue:
    """Jobs that ask the same of a machine wait in one line. Machines answer for each line once."""

    def __init__(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        self._report = report
        lines: dict[object, deque[Job]] = {}
        for job in jobs:
            lines.setdefault(_needs(job.setup), deque()).append(job)
        self._lines = list(lines.values())
        self._line_of = {needs: index for index, needs in enumerate(lines)}
        self.setups = [line[0].setup for line in self._lines]
        """One of each line, for machines to say whether they can run it."""
        self._unmet: dict[str, Sequence[str | None]] = {}
        self._reasons: dict[int, str] = {}
        self._once_possible: set[int] = set()
        self._lost_with: dict[int, str] = {}
        self.unfinished = len(jobs)

    def add_machine(self, machine: str, unmet: Sequence[str | None]) -> None:
        self._unmet[machine] = unmet
        self._reasons |= {line: reason for line, reason in enumerate(unmet) if reason}
        self._once_possible |= {line for line, reason in enumerate(unmet) if not reason}

    def remove_machine(self, machine: str) -> None:
        self._unmet.pop(machine, None)

    def take(self, machine: str, most: int, lanes: int) -> list[Job]:
        """Up to `most` jobs, leaving a share for the other `lanes`. Work that few can do goes first."""
        lines = [
            index for index, reason in enumerate(self._unmet[machine]) if self._lines[index] and not reason
        ]
        if not lines:
            return []
        line = self._lines[min(lines, key=self._able_machines)]
        if id(line[0]) in self._lost_with:
            # Alone, so that a job that kills machines cannot take others with it twice.
            return [line.popleft()]
        return [line.popleft() for _ in range(min(most, max(1, len(line) // lanes)))]

    def finish(self, jobs: Sequence[Job], results: Sequence[Result]) -> None:
        self.unfinished -= len(jobs)
        lost = {
            case.info.order: self._lost_with[id(j)]
            for j in jobs
            if id(j) in self._lost_with
            for case in j.cases
        }
        for result in results:
            if machine := lost.get(result.case.order):
                result = _noted(result, f"Ran again, since the Dask worker {machine} was lost.")
            self._report(result)

    def lose(self, jobs: Sequence[Job], machine: str) -> None:
        for job in reversed(jobs):
            if first := self._lost_with.get(id(job)):
                headline = f"Two Dask workers were lost while they had this case: {first} and {machine}."
                self._end(job, Verdict(Status.ERROR, headline, kind="MachineLost"))
            else:
                self._lost_with[id(job)] = machine
                self._lines[self._line_of[_needs(job.setup)]].appendleft(job)

    def is_stuck(self) -> bool:
        """Whether all that is unfinished waits for a machine that the cluster does not have."""
        waiting = sum(len(line) for index, line in enumerate(self._lines) if not self._able_machines(index))
        return waiting == self.unfinished

    def skip_the_impossible(self) -> None:
        """What only a lost machine could run is not among it: that must not end as a harmless skip."""
        for index in self._reasons.keys() - self._once_possible:
            while self._lines[index]:
                self._end(self._lines[index].popleft(), Verdict(Status.SKIPPED, self._reasons[index]))

    def _able_machines(self, line: int) -> int:
        return sum(unmet[line] is None for unmet in self._unmet.values())

    def _end(self, job: Job, verdict: Verdict) -> None:
        self.unfinished -= 1
        for case in job.cases:
            self._report(Result(case.info, verdict))


def _needs(setup: Setup) -> object:
    return setup.device, setup.requires, setup.import_paths, tuple(setup.env.items())


def _noted(result: Result, note: str) -> Result:
    return dataclasses.replace(
        result, verdict=dataclasses.replace(result.verdict, notes=(*result.verdict.notes, note))
    )
