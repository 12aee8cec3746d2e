"""Runs tasks on workers in batches, so that a crash or a hang is charged to the task that caused it."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from specrunner.core.cases import Case, Job
from specrunner.core.results import OUT_OF_MEMORY, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.hunts import run_hunt, split_off_hunts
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
    device_used,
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
            self._finish(task, done.verdicts, _attempt(done, worker, devices))
            if done.last:
                return not done.retiring

    async def _accepted(self, worker: Child, batch: Batch) -> bool:
        """If not, the batch goes to another worker."""
        is_taken = await _takes(worker, batch)
        self._refusals = 0 if is_taken else self._refusals + 1
        if self._refusals > _REFUSALS * self._concurrency:
            raise CannotStart(f"Workers end before they take any work.\n{worker.stderr.take()}")
        return is_taken

    def _finish(self, task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> None:
        shared = self._demand.device != "cpu" and self._context.slots.scheduler.limit(self._demand) > 1
        if shared and any(verdict.kind == OUT_OF_MEMORY for verdict in verdicts):
            self._group.create_task(self._retry_alone(task, attempt))
        elif again := self._on_done(task, verdicts, attempt):
            self._push([again])

    async def _retry_alone(self, task: Task, first: Attempt) -> None:
        note = f"Ran out of memory while sharing {', '.join(first.devices)}, and was tried again alone."

        def on_done(task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> Task | None:
            return self._on_done(task, [verdict.with_notes(note) for verdict in verdicts], attempt)

        alone = dataclasses.replace(self._demand, alone=True)
        await TaskQueue(self._context, self._kind, alone, on_done, concurrency=1).run([task])


class _HuntWorker:
    """Keeps one slot and one worker through a hunt, so that each variation has the same past in every run."""

    def __init__(self, context: RunContext, kind: WorkerKind, demand: Demand) -> None:
        self._context, self._kind, self._demand = context, kind, demand
        self._worker: Child | None = None
        self._has_failed = False

    async def hunt(self, setup: Setup, case: Case) -> None:
        async with self._context.slots.hold(self._demand, case.info.order) as self._devices:
            self._kind = dataclasses.replace(self._kind, device=self._devices[0])
            try:
                await run_hunt(self._run, self._context.collector, setup, case)
                # An op that failed may have written to memory that is not its own.
                if self._worker and not self._has_failed:
                    self._context.workers.put_back(self._worker, self._kind)
                    self._worker = None
            finally:
                await self._retire()

    async def _run(self, task: Task, fresh: bool) -> tuple[Verdict, Attempt]:
        context = self._context
        batch = Batch((task,), self._devices, context.threads, context.options.update_snapshots)
        kind = dataclasses.replace(self._kind, owner="nobody") if fresh else self._kind
        for _ in range(_REFUSALS):
            if fresh:
                await self._retire()
            try:
                self._worker = worker = self._worker or await context.workers.take(
                    kind, alone=self._demand.alone
                )
            except CannotStart as error:
                return verdict_for_failed_start(task.setup, error), Attempt()
            if await _takes(worker, batch):
                break
            await self._retire()
        else:
            raise CannotStart(f"Workers end before they take any work.\n{worker.stderr.take()}")
        done = await _outcome(worker, task)
        attempt = _attempt(done, worker, self._devices)
        self._has_failed |= done.verdicts[0].status.is_bad
        if done.retiring:
            await self._retire()
        return done.verdicts[0], attempt

    async def _retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            await asyncio.wait([worker.exited], timeout=_ACCEPT_SECONDS)


async def _takes(worker: Child, batch: Batch) -> bool:
    """Sends a batch. False if the worker died while it was idle, which is no task's fault."""
    try:
        async with asyncio.timeout(_ACCEPT_SECONDS):
            await worker.send(batch)
            await worker.receive()
    except (ChildDied, TimeoutError):
        return False
    return True


def _attempt(done: Done, worker: Child, devices: Sequence[str]) -> Attempt:
    used = tuple(dict.fromkeys(devices))
    return Attempt(
        done.started, done.duration, used, (worker.pid,), worker.stdout.take(), worker.stderr.take()
    )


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
    """A case on the CPU that uses a GPU, as `matches` may for its reference, needs a slot there."""
    used = device_used(task.setup, task.cases[0])
    return used if scheduler.candidates(used) else task.setup.device


def start_single_jobs(context: RunContext, jobs: Iterable[Job]) -> None:
    """Starts the jobs that one process can run, in one queue for each kind of worker and slot."""
    grouped: dict[tuple[WorkerKind, Demand], list[Task]] = defaultdict(list)

    def needs(task: Task) -> tuple[WorkerKind, Demand]:
        device = _device_to_hold(task, context.slots.scheduler)
        demand = Demand(device, replicas=replicas_of(task.setup), alone=needs_device_alone(task.cases))
        return worker_kind(task.setup, training=task.action == "train"), demand

    for job in jobs:
        others, hunted = split_off_hunts(job)
        for task in tasks_of(others):
            grouped[needs(task)].append(task)
        for case in hunted:
            (task,) = tasks_of(Job(job.setup, (case,)))
            context.tasks.create_task(_HuntWorker(context, *needs(task)).hunt(job.setup, case))
    for (kind, demand), tasks in grouped.items():
        queue = TaskQueue(
            context, kind, demand, context.collector.add_task, concurrency=context.slots.scheduler.processes
        )
        context.tasks.create_task(queue.run(tasks))
