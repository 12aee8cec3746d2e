"""Jobs that one process can run."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from specrunner.core.cases import Case, Job
from specrunner.core.modes import TRAINING_MODES
from specrunner.core.results import Verdict
from specrunner.core.setups import Setup
from specrunner.execute.backlog import Backlog
from specrunner.execute.context import Context
from specrunner.execute.ledger import Attempt, Ledger
from specrunner.execute.messages import Task
from specrunner.execute.scheduler import Demand, Scheduler
from specrunner.execute.workers import WorkerKind


def tasks_of(job: Job) -> Iterator[Task]:
    """One task for each case, but one in all for the cases that share a training."""
    trains = job.setup.mode in TRAINING_MODES
    sharing = []
    for case in job.cases:
        if trains and case.check.manifest.judges_training:
            sharing.append(case)
        else:
            yield Task(job.setup, (case,))
    if sharing:
        yield Task(job.setup, tuple(sharing), "train")


def needs_device_alone(cases: Iterable[Case]) -> bool:
    return any(case.check.manifest.alone for case in cases)


def replicas_of(setup: Setup) -> int:
    return setup.parallel.world_size if setup.parallel and setup.mode != "pool" else 1


def worker_kind(setup: Setup, *, training: bool = False, owner: str = "") -> WorkerKind:
    return WorkerKind(setup.import_paths, tuple(sorted(setup.env.items())), setup.device, training, owner)


def settle(ledger: Ledger, task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> Task | None:
    """Reports a task's cases, and returns a task of those that are to be tried again."""
    if len(verdicts) > 1:
        attempt = dataclasses.replace(attempt, duration=attempt.duration / len(verdicts))
    pairs = zip(task.cases, verdicts, strict=True)
    again = tuple(case for case, verdict in pairs if not ledger.settle(task.setup, case, verdict, attempt))
    return dataclasses.replace(task, cases=again) if again else None


def _device_to_hold(task: Task, scheduler: Scheduler) -> str:
    """A case on the CPU whose check names a GPU, as `matches` may for its reference, needs a slot there."""
    named: str = task.cases[0].check.settings.get("device", "cpu")
    return named if task.setup.device == "cpu" and scheduler.candidates(named) else task.setup.device


def start_singles(context: Context, jobs: Iterable[Job]) -> None:
    grouped: dict[tuple[WorkerKind, Demand], list[Task]] = defaultdict(list)
    for job in jobs:
        for task in tasks_of(job):
            device = _device_to_hold(task, context.slots.scheduler)
            demand = Demand(device, replicas=replicas_of(job.setup), alone=needs_device_alone(task.cases))
            grouped[worker_kind(job.setup, training=task.action == "train"), demand].append(task)
    on_done = functools.partial(settle, context.ledger)
    for (kind, demand), tasks in grouped.items():
        backlog = Backlog(context, kind, demand, on_done, lanes=context.slots.scheduler.processes)
        context.tasks.create_task(backlog.run(tasks))
