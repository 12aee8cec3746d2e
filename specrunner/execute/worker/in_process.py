"""Runs cases one by one in the main process, for `--in-process` and `--pdb`."""

from __future__ import annotations

import asyncio
import bdb
import contextlib
import dataclasses
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch

from specrunner.core.cases import Job
from specrunner.core.results import Verdict
from specrunner.core.wording import joined_with
from specrunner.execute.cores import usable_cores
from specrunner.execute.hunts import run_hunt, split_off_hunts
from specrunner.execute.interface import STOP_SIGNALS, EngineOptions
from specrunner.execute.process.child import crashed
from specrunner.execute.scheduler import matching_devices
from specrunner.execute.tasks import (
    Attempt,
    ResultCollector,
    Task,
    is_pool,
    is_rank_group,
    replicas_of,
    tasks_of,
)
from specrunner.execute.worker.devices import use_device
from specrunner.execute.worker.leftovers import Leftovers
from specrunner.execute.worker.state import ProcessState, threads_for
from specrunner.execute.worker.tasks import perform, trials_of
from specrunner.runtime.errors import OpRaised
from specrunner.runtime.trial import Trial

_REAL_EXIT = os._exit
_exits: dict[int, list[int]] = {}
"""While a case runs: the statuses that it has tried to exit with, under our process id. A fork may exit."""


async def run_in_process(
    jobs: Sequence[Job], collector: ResultCollector, accelerators: Sequence[str], options: EngineOptions
) -> list[Job]:
    """Runs the jobs, except pools, rank groups and those with `env`, which it returns."""
    left = []
    options = dataclasses.replace(options, cores=options.cores or usable_cores())
    state, leftovers = ProcessState(), Leftovers()
    importer = _Importer()
    for job in jobs:
        if job.setup.env or is_rank_group(job.setup) or is_pool(job.setup):
            left.append(job)
            continue
        importer.use(job.setup.import_paths)
        names = matching_devices(job.setup.device, accelerators) or ["cpu"]
        devices = tuple(names[replica % len(names)] for replica in range(replicas_of(job.setup)))

        async def run_one(
            task: Task, fresh: bool, devices: tuple[str, ...] = devices
        ) -> tuple[Verdict, Attempt]:
            # A hunt asks for a fresh process to confirm its finding, which is the failure to stop at.
            stops = options.pdb and (fresh or task.action == "check")
            verdicts, attempt = _attempt(
                task, devices, state, leftovers, dataclasses.replace(options, pdb=stops)
            )
            await _let_a_stop_through()
            return verdicts[0], attempt

        others, hunted = split_off_hunts(job)
        for first in tasks_of(others):
            task: Task | None = first
            while task:
                task = collector.add_task(task, *_attempt(task, devices, state, leftovers, options))
                await _let_a_stop_through()
        for case in hunted:
            await run_hunt(run_one, collector, job.setup, case)
    importer.use(())
    return left


async def _let_a_stop_through() -> None:
    # Twice: a stop is scheduled in one turn of the loop, and takes effect in the next.
    await asyncio.sleep(0)
    await asyncio.sleep(0)


def _attempt(
    task: Task,
    devices: tuple[str, ...],
    state: ProcessState,
    leftovers: Leftovers,
    options: EngineOptions,
) -> tuple[list[Verdict], Attempt]:
    trials = trials_of(task, tuple(map(torch.device, devices)), options.update_snapshots)
    use_device(devices[0])
    started = time.time()
    with _interruptible(), state.for_case(task.setup.settings), threads_for(task, options.cores or 1):
        leftovers.accept()
        with leftovers.watching():
            verdicts = _perform_without_exiting(task, trials)
        attempt = Attempt(started, time.time() - started, tuple(dict.fromkeys(devices)), (os.getpid(),))
        for trial, verdict in zip(trials, verdicts, strict=True):
            if options.pdb and verdict.status.is_bad and trial.case.known_failure is None:
                stop_at_failure(trial, verdict)
    if leftovers.found:
        note = f"It left {joined_with('and', leftovers.found[:5])}, which stays for the later cases."
        verdicts = [dataclasses.replace(verdict, notes=(*verdict.notes, note)) for verdict in verdicts]
    return verdicts, attempt


def _perform_without_exiting(task: Task, trials: Sequence[Trial]) -> list[Verdict]:
    """An op's `os._exit(0)` would end the whole run as a success, so it ends only its case."""
    _exits[os.getpid()] = codes = list[int]()
    os._exit = _exit
    try:
        verdicts = perform(task, trials)
    except SystemExit:
        if not codes:
            raise
    finally:
        os._exit = _REAL_EXIT
        _exits.clear()
    return [crashed(codes[0], "")] * len(trials) if codes else verdicts


def _exit(status: int) -> NoReturn:
    if (codes := _exits.get(os.getpid())) is None:
        _REAL_EXIT(status)
    codes.append(status & 0xFF)
    raise SystemExit(status)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """An op does not yield to the event loop, so a signal must break into it."""

    def on_signal(number: int, frame: Any) -> None:
        previous[number](number, frame)
        raise asyncio.CancelledError

    caught = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous: dict[int, Any] = {number: signal.signal(number, on_signal) for number in caught}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Importer:
    """Forgets one spec folder's modules before the next, since each may have an `ops.py`."""

    def __init__(self) -> None:
        self._paths: tuple[str, ...] = ()
        self._own_path = list(sys.path)
        self._own_modules = set(sys.modules)

    def use(self, paths: tuple[str, ...]) -> None:
        if paths == self._paths:
            return
        left_behind = set(self._paths) - set(paths)
        for name in sys.modules.keys() - self._own_modules:
            top, file = name.partition(".")[0], getattr(sys.modules[name], "__dict__", {}).get("__file__")
            homes = (Path(folder, top + ending) for folder in left_behind for ending in ("", ".py"))
            if file and any(Path(file).is_relative_to(home) for home in homes):
                del sys.modules[name]
        self._paths = paths
        sys.path[:] = [*paths, *self._own_path]


def stop_at_failure(trial: Trial, verdict: Verdict) -> None:
    """Opens the debugger with the case's values at hand."""
    print(f"\n{verdict.status.upper()} {trial.case.info.id}", verdict.headline, *verdict.details, sep="\n")
    print("At hand: inputs, options, given, model, output, error. `c` goes on, `q` ends the run.", flush=True)
    error = trial.error.error if isinstance(trial.error, OpRaised) else trial.error
    try:
        if trial.subjects:
            subject = trial.subjects[0]
            arguments = subject.arguments
            _failure(
                arguments.inputs, arguments.options, arguments.given, subject.model, subject.output, error
            )
        else:
            _failure({}, {}, {}, None, None, error)
    except (bdb.BdbQuit, SystemExit):
        with contextlib.suppress(asyncio.CancelledError):
            # As Ctrl-C does, but only once this case's verdict has been reported.
            signal.raise_signal(signal.SIGINT)


def _failure(inputs: Any, options: Any, given: Any, model: Any, output: Any, error: Any) -> None:
    breakpoint()
    # A debugger stops on the line after the call, which must still be in this frame.
    return
