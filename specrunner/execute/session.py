"""Runs a plan on any engine and sends its events. Handles skips, early stops and signals."""

from __future__ import annotations

import asyncio
import os
import platform
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from specrunner.core.cases import Case, Job, Plan
from specrunner.core.diagnostics import EXHAUSTED
from specrunner.core.results import (
    NOT_RUN,
    CaseFinished,
    Event,
    ExitCode,
    Result,
    Run,
    RunFinished,
    RunStarted,
    Status,
    Subscriber,
    Verdict,
    errored,
    skipped,
)
from specrunner.core.wording import counted
from specrunner.execute.interface import Engine, EngineFailed, first_cause
from specrunner.execute.signals import catching_signals
from specrunner.version import __version__

_SPARE_DESCRIPTORS = 4
# `os._exit` itself is replaced while a case runs in this process.
_exit = os._exit


class Session:
    """One run of one plan."""

    def __init__(
        self,
        plan: Plan,
        subscribers: Sequence[Subscriber],
        *,
        max_failures: int | None = None,
        is_failure: Callable[[Result], bool] = lambda result: result.verdict.status.is_bad,
        allow_empty: bool = False,
    ) -> None:
        """The run stops after `max_failures` results for which `is_failure` holds."""
        self._plan = plan
        self._subscribers = subscribers
        self._max_failures = max_failures
        self._is_failure = is_failure
        self._allow_empty = allow_empty
        self._results: dict[int, Result] = {}
        self._failures = 0
        self._stopped_because: str | None = None
        self._signal: int | None = None
        self._fatal: str | None = None
        self._work: asyncio.Task[None] | None = None
        self._run: Run | None = None
        self._finishing = threading.RLock()
        """Keeps the main thread's results out while `_abandon` reports."""

    async def run(self, engine: Engine) -> Run:
        """Runs the plan. Every case gets one result, even when the run stops early."""
        started = time.time()
        with catching_signals(self.interrupt, lambda: self._abandon(engine, started)):
            self._emit(RunStarted(sum(len(job.cases) for job in self._plan.jobs), self._plan.invalid))
            try:
                with _spare_descriptors():
                    jobs = [job for job in map(self._without_decided_cases, self._plan.jobs) if job.cases]
                    if jobs:
                        await self._run_engine(engine, jobs)
            except Exception as error:
                cause = first_cause(error)
                expected = _why_it_cannot_go_on(cause)
                self._fatal = expected or f"{type(cause).__name__}: {cause}"
                self._stopped_because = "the run could not go on"
                if expected is None:
                    self._finish(engine, started)
                    raise cause from None
            return self._finish(engine, started)

    def _finish(self, engine: Engine, started: float) -> Run:
        with self._finishing:
            self._mark_unfinished()
            self._run = Run(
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
            self._emit(RunFinished(self._run))
            return self._run

    def _abandon(self, engine: Engine, started: float) -> None:
        """Writes the reports and exits, when the main thread is too busy to stop. Runs in another thread."""
        self.interrupt(signal.SIGTERM)
        with self._finishing:
            if self._run is None:
                try:
                    self._finish(engine, started)
                finally:
                    # The fork server sees us go, and ends the workers.
                    _exit(ExitCode.TERMINATED)

    def interrupt(self, number: int) -> None:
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
        if self._stopped_because:
            self._work.cancel()
        try:
            await self._work
        except asyncio.CancelledError:
            if not self._stopped_because:
                raise

    def _record(self, result: Result) -> None:
        with self._finishing:
            self._add(result)

    def _add(self, result: Result) -> None:
        if self._stopped_because and self._signal is None:
            # Results that were already on their way would make `-x` report more than one failure.
            return
        if result.case.order in self._results:
            raise RuntimeError(f"{result.case.id} was reported twice.")
        self._results[result.case.order] = result
        self._emit(CaseFinished(result))
        self._failures += self._is_failure(result)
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
def _spare_descriptors() -> Iterator[None]:
    """Holds some file descriptors back, for the reports, in case the block uses up all the others."""
    with ExitStack() as stack:
        for _ in range(_SPARE_DESCRIPTORS):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


def _why_it_cannot_go_on(error: BaseException) -> str | None:
    """The message for an error that is no bug."""
    if isinstance(error, OSError) and error.errno in EXHAUSTED:
        return f"{error.strerror}. {EXHAUSTED[error.errno]}"
    return str(error) if isinstance(error, EngineFailed) else None


def _verdict_without_running(case: Case) -> Verdict | None:
    if case.skip is not None:
        return skipped(case.skip)
    if problem := case.problem:
        headline, _, advice = problem.message.partition("\n")
        where = f"At {problem.path}:{problem.line}:{problem.column}: {problem.source_line.strip()}"
        return errored(headline).with_details(advice, where)
    return None
