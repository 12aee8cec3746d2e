"""Running tasks on workers, in batches, so that a crash or a hang is charged to the task that caused it."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

from specrunner.core.results import OUT_OF_MEMORY, Verdict
from specrunner.execute.child import Child, ChildDied
from specrunner.execute.context import Context, verdict_for_failed_start
from specrunner.execute.endings import crashed, timed_out
from specrunner.execute.ledger import Attempt
from specrunner.execute.messages import Batch, Done, Task
from specrunner.execute.scheduler import Demand
from specrunner.execute.servers import CannotStart
from specrunner.execute.workers import WorkerKind

OnDone: TypeAlias = Callable[[Task, Sequence[Verdict], Attempt], Task | None]
"""Takes a task's verdicts, and returns what of it must run again."""

_LARGEST_BATCH = 128
_ACCEPT_SECONDS = 60
_REFUSALS = 3


class Backlog:
    """Tasks that need the same kind of worker and the same slot. Up to `lanes` of them run at once."""

    def __init__(
        self,
        context: Context,
        kind: WorkerKind,
        demand: Demand,
        on_done: OnDone,
        *,
        lanes: int,
        largest_batch: int = _LARGEST_BATCH,
    ) -> None:
        self._context = context
        self._kind = kind
        self._demand = demand
        self._on_done = on_done
        self._most_lanes = lanes
        self._largest_batch = largest_batch
        self._tasks: deque[Task] = deque()
        self._lanes = 0
        self._batch_size = 1
        self._refusals = 0
        self._priority = 0

    async def run(self, tasks: Sequence[Task]) -> None:
        self._priority = tasks[0].cases[0].info.order
        async with asyncio.TaskGroup() as self._group:
            self._push(tasks)

    def _push(self, tasks: Sequence[Task]) -> None:
        self._tasks.extendleft(reversed(tasks))
        for _ in range(min(self._most_lanes - self._lanes, len(tasks))):
            self._lanes += 1
            self._group.create_task(self._lane())

    async def _lane(self) -> None:
        while self._tasks:
            async with self._context.slots.hold(self._demand, self._priority) as devices:
                if self._tasks:
                    await self._use_slot(devices)
        self._lanes -= 1

    async def _use_slot(self, devices: tuple[str, ...]) -> None:
        size = min(self._batch_size, max(1, len(self._tasks) // self._most_lanes))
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
        """A worker that died while it was idle is nobody's fault, so its batch goes to another."""
        try:
            async with asyncio.timeout(_ACCEPT_SECONDS):
                await worker.send(batch)
                await worker.receive()
        except (ChildDied, TimeoutError):
            self._refusals += 1
            if self._refusals > _REFUSALS * self._most_lanes:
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
        await Backlog(self._context, self._kind, alone, on_done, lanes=1).run([task])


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
