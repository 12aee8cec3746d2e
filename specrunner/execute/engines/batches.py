"""Runs tasks on workers in batches, so that a crash or a hang is charged to the task that caused it."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from specrunner.core.cases import Job
from specrunner.core.results import OUT_OF_MEMORY, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.interface import EngineOptions
from specrunner.execute.process.child import Child, ChildDied, crashed, timed_out
from specrunner.execute.process.servers import (
    CannotStart,
    Servers,
    WorkerKind,
    Workers,
    verdict_for_failed_start,
)
from specrunner.execute.scheduler import Demand, Scheduler, Slots
from specrunner.execute.tasks import (
    Attempt,
    Batch,
    Done,
    ResultCollector,
    Task,
    needs_device_alone,
    replicas_of,
    tasks_of,
)

_LARGEST_BATCH = 128
_ACCEPT_SECONDS = 60
_REFUSALS = 3


@dataclass(frozen=True, slots=True)
class RunContext:
    """What the parts of one run on this machine share."""

    options: EngineOptions
    servers: Servers
    workers: Workers
    slots: Slots
    collector: ResultCollector
    tasks: asyncio.TaskGroup
    scratch: str
    """A folder that is removed when the run ends, however it ends."""
    cores: int
    threads: int
    """A process's share of the cores."""
    next_group: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by the one rank group that has forked its processes and still waits for a slot."""


OnDone: TypeAlias = Callable[[Task, Sequence[Verdict], Attempt], Task | None]
"""Takes a task's verdicts, and returns what of it must run again."""


class TaskQueue:
    """Tasks that need the same kind of worker and the same slot. Up to `concurrency` run at once."""

    def __init__(
        self,
        context: RunContext,
        kind: WorkerKind,
        demand: Demand,
        on_done: OnDone,
        *,
        concurrency: int,
        largest_batch: int = _LARGEST_BATCH,
    ) -> None:
        self._context = context
        self._kind = kind
        self._demand = demand
        self._on_done = on_done
        self._concurrency = concurrency
        self._largest_batch = largest_batch
        self._tasks: deque[Task] = deque()
        self._consumers = 0
        self._batch_size = 1
        self._refusals = 0
        self._priority = 0

    async def run(self, tasks: Sequence[Task]) -> None:
        """Runs the tasks, and those that `on_done` hands back, until none is left."""
        self._priority = tasks[0].cases[0].info.order
        async with asyncio.TaskGroup() as self._group:
            self._push(tasks)

    def _push(self, tasks: Sequence[Task]) -> None:
        self._tasks.extendleft(reversed(tasks))
        for _ in range(min(self._concurrency - self._consumers, len(tasks))):
            self._consumers += 1
            self._group.create_task(self._consume())

    async def _consume(self) -> None:
        while self._tasks:
            async with self._context.slots.hold(self._demand, self._priority) as devices:
                if self._tasks:
                    await self._use_slot(devices)
        self._consumers -= 1

    async def _use_slot(self, devices: tuple[str, ...]) -> None:
        size = min(self._batch_size, max(1, len(self._tasks) // self._concurrency))
        batch = deque(self._tasks.popleft() for _ in range(size))
        kind = dataclasses.replace(self._kind, device=devices[0])
        try:
            worker = await self._context.workers.take(kind, alone=self._demand.alone)
        except CannotStart as error:
            for task in batch:
                self._finish(task, [verdict_for_failed_start(task.setup, error)] * len(task.cases), Attempt())
            return
        reusable = False
        try:
            reusable = await self._run_batch(worker, batch, devices)
        finally:
            if reusable:
                self._context.workers.put_back(worker, kind)
            else:
                worker.kill()
        # Batches grow while their tasks are cheap. A worker hands back the rest of one that takes long.
        self._batch_size = max(1, size - len(batch)) if batch else min(2 * size, self._largest_batch)
        self._push(batch)
        if not reusable:
            # Its memory must be free before the slot is.
            await asyncio.wait([worker.exited], timeout=_ACCEPT_SECONDS)

    async def _run_batch(self, worker: Child, batch: deque[Task], devices: tuple[str, ...]) -> bool:
        """Takes each task that it settles out of `batch`. Returns whether the worker can be used again."""
        context = self._context
        threads = context.cores if self._demand.alone and devices[0] == "cpu" else context.threads
        if not await self._accepted(
            worker, Batch(tuple(batch), devices, threads, context.options.update_snapshots)
        ):
            return False
        while True:
            task = batch.popleft()
            done = await _outcome(worker, task)
            used = tuple(dict.fromkeys(devices))
            attempt = Attempt(
                done.started, done.duration, used, (worker.pid,), worker.stdout.take(), worker.stderr.take()
            )
            self._finish(task, done.verdicts, attempt)
            if done.last:
                return not done.retiring

    async def _accepted(self, worker: Child, batch: Batch) -> bool:
        """Sends a batch. A worker that died while idle is no task's fault, so the batch goes to another."""
        try:
            async with asyncio.timeout(_ACCEPT_SECONDS):
                await worker.send(batch)
                await worker.receive()
        except (ChildDied, TimeoutError):
            self._refusals += 1
            if self._refusals > _REFUSALS * self._concurrency:
                raise CannotStart(f"Workers end before they take any work.\n{worker.stderr.take()}") from None
            return False
        self._refusals = 0
        return True

    def _finish(self, task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> None:
        shared = self._demand.device != "cpu" and self._context.slots.scheduler.limit(self._demand) > 1
        if shared and any(verdict.kind == OUT_OF_MEMORY for verdict in verdicts):
            self._group.create_task(self._retry_alone(task, attempt))
        elif again := self._on_done(task, verdicts, attempt):
            self._push([again])

    async def _retry_alone(self, task: Task, first: Attempt) -> None:
        note = f"Ran out of memory while sharing {', '.join(first.devices)}, and was tried again alone."

        def on_done(task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> Task | None:
            noted = [dataclasses.replace(verdict, notes=(*verdict.notes, note)) for verdict in verdicts]
            return self._on_done(task, noted, attempt)

        alone = dataclasses.replace(self._demand, alone=True)
        await TaskQueue(self._context, self._kind, alone, on_done, concurrency=1).run([task])


async def _outcome(worker: Child, task: Task) -> Done:
    started = time.time()
    try:
        done: Done = await worker.receive(task.setup.timeout)
    except TimeoutError:
        verdict = timed_out(task.setup.timeout, await worker.stack())
    except ChildDied as death:
        verdict = crashed(death.code, await worker.stack())
    else:
        return done
    return Done((verdict,) * len(task.cases), started, time.time() - started, last=True, retiring=True)


def worker_kind(setup: Setup, *, training: bool = False, owner: str = "") -> WorkerKind:
    """The kind of worker that a setup's tasks need."""
    return WorkerKind(setup.import_paths, tuple(sorted(setup.env.items())), setup.device, training, owner)


def _device_to_hold(task: Task, scheduler: Scheduler) -> str:
    """A case on the CPU whose check names a GPU, as `matches` may for its reference, needs a slot there."""
    named: str = task.cases[0].check.settings.get("device", "cpu")
    return named if task.setup.device == "cpu" and scheduler.candidates(named) else task.setup.device


def start_single_jobs(context: RunContext, jobs: Iterable[Job]) -> None:
    """Starts the jobs that one process can run, in one queue for each kind of worker and slot."""
    grouped: dict[tuple[WorkerKind, Demand], list[Task]] = defaultdict(list)
    for job in jobs:
        for task in tasks_of(job):
            device = _device_to_hold(task, context.slots.scheduler)
            demand = Demand(device, replicas=replicas_of(job.setup), alone=needs_device_alone(task.cases))
            grouped[worker_kind(job.setup, training=task.action == "train"), demand].append(task)
    for (kind, demand), tasks in grouped.items():
        queue = TaskQueue(
            context, kind, demand, context.collector.add_task, concurrency=context.slots.scheduler.processes
        )
        context.tasks.create_task(queue.run(tasks))
