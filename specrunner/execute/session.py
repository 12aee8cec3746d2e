"""Runs a plan on any engine and sends its events. Handles skips, early stops and signals."""

from __future__ import annotations

import asyncio
import platform
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from specrunner.core.cases import Case, Job, Plan
from specrunner.core.results import (
    NOT_RUN,
    CaseFinished,
    Event,
    Result,
    Run,
    RunFinished,
    RunStarted,
    Status,
    Subscriber,
    Verdict,
)
from specrunner.core.wording import counted
from specrunner.execute.interface import STOP_SIGNALS, Engine, EngineFailed, first_cause
from specrunner.version import __version__


class Session:
    """One run of one plan."""

    def __init__(
        self,
        plan: Plan,
        subscribers: Sequence[Subscriber],
        *,
        max_failures: int | None = None,
        allow_empty: bool = False,
    ) -> None:
        self._plan = plan
        self._subscribers = subscribers
        self._max_failures = max_failures
        self._allow_empty = allow_empty
        self._results: dict[int, Result] = {}
        self._failures = 0
        self._stopped_because: str | None = None
        self._signal: int | None = None
        self._fatal: str | None = None
        self._work: asyncio.Task[None] | None = None

    async def run(self, engine: Engine) -> Run:
        """Runs the plan. Every case gets one result, even when the run stops early."""
        started = time.time()
        with self._catching_signals():
            self._emit(RunStarted(sum(len(job.cases) for job in self._plan.jobs), self._plan.invalid))
            jobs = [job for job in map(self._without_decided_cases, self._plan.jobs) if job.cases]
            if jobs and not self._stopped_because:
                await self._run_engine(engine, jobs)
            self._mark_unfinished()
            run = Run(
                results=tuple(self._results[order] for order in sorted(self._results)),
                invalid=self._plan.invalid,
                started=started,
                duration=time.time() - started,
                seed=self._plan.seed,
                host=socket.gethostname(),
                properties={
                    "specrunner": __version__,
                    "python": platform.python_version(),
                    **engine.properties,
                },
                sources=self._plan.sources,
                titles=self._plan.titles,
                warnings=(*self._plan.warnings, *engine.warnings),
                fatal=self._fatal,
                signal=self._signal,
                allow_empty=self._allow_empty,
                shard=self._plan.shard,
            )
            self._emit(RunFinished(run))
        return run

    def interrupt(self, number: int, _frame: object = None) -> None:
        """Stops the run as the signal would. Safe from a signal handler, and from another thread."""
        self._signal = self._signal or number
        self._stop(f"the run was interrupted by {signal.Signals(number).name}")

    def _without_decided_cases(self, job: Job) -> Job:
        for case in job.cases:
            if verdict := _verdict_without_running(case):
                self._record(Result(case.info, verdict))
        left = tuple(case for case in job.cases if case.info.order not in self._results)
        return job if len(left) == len(job.cases) else Job(job.setup, left)

    async def _run_engine(self, engine: Engine, jobs: Sequence[Job]) -> None:
        self._work = asyncio.create_task(engine.run(jobs, self._record))
        try:
            await self._work
        except asyncio.CancelledError:
            if not self._stopped_because:
                raise
        except Exception as error:
            cause = first_cause(error)
            if not isinstance(cause, EngineFailed):
                raise cause from None
            self._fatal = str(cause)
            self._stopped_because = "the run could not go on"

    def _record(self, result: Result) -> None:
        if self._stopped_because and self._signal is None:
            # Results that were already on their way would make `-x` report more than one failure.
            return
        if result.case.order in self._results:
            raise RuntimeError(f"{result.case.id} was reported twice.")
        self._results[result.case.order] = result
        self._emit(CaseFinished(result))
        self._failures += result.verdict.status.is_bad
        if self._failures == self._max_failures:
            self._stop(f"the run stopped after {counted(self._failures, 'failure')}")

    def _stop(self, reason: str) -> None:
        self._stopped_because = self._stopped_because or reason
        if self._work:
            self._work.get_loop().call_soon_threadsafe(self._work.cancel)

    def _mark_unfinished(self) -> None:
        for case in self._plan.cases():
            if case.info.order not in self._results:
                if not self._stopped_because:
                    raise RuntimeError(f"{case.info.id} was never reported.")
                verdict = Verdict(Status.SKIPPED, f"Not run: {self._stopped_because}.", kind=NOT_RUN)
                self._results[case.info.order] = Result(case.info, verdict)
                self._emit(CaseFinished(self._results[case.info.order]))

    def _emit(self, event: Event) -> None:
        """A report that cannot be written must not cost the user the others."""
        problems = []
        for subscriber in self._subscribers:
            try:
                subscriber(event)
            except Exception as error:
                problems.append(error)
        if problems:
            raise problems[0]

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        caught = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self.interrupt) for number in caught}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _verdict_without_running(case: Case) -> Verdict | None:
    if case.skip is not None:
        return Verdict(Status.SKIPPED, case.skip)
    if problem := case.problem:
        headline, _, advice = problem.message.partition("\n")
        where = f"At {problem.path}:{problem.line}:{problem.column}: {problem.source_line.strip()}"
        return Verdict(Status.ERROR, headline, tuple(filter(None, (advice, where))), "SpecError")
    return None
