"""Feeding the queue's jobs to Dask workers, as they come and go.

Each task is pinned to its worker, which gets more when it has finished. Left to itself, Dask would send
GPU jobs anywhere, and run a lost worker's tasks up to three more times without a word.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Mapping

from specrunner.execute.cluster import host
from specrunner.execute.cluster.bundle import Bundle
from specrunner.execute.cluster.connection import Connection, MachineLost
from specrunner.execute.cluster.queue import JobQueue
from specrunner.execute.engine import EngineFailed, first_cause
from specrunner.execute.options import EngineOptions

_POLL_SECONDS = 0.25
# Long enough to hide the round trip, and short enough to spread the work and lose little with a machine.
_CHUNK_SECONDS = 0.5
_LARGEST_CHUNK = 512


@dataclasses.dataclass
class Findings:
    properties: dict[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    """By worker."""
    warnings: list[str] = dataclasses.field(default_factory=list)


class Dispatch:
    def __init__(
        self, connection: Connection, queue: JobQueue, bundle: Bundle, options: EngineOptions, found: Findings
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._bundle = bundle
        self._options = options
        self._found = found
        self._threads: dict[str, int] = {}
        self._feeders: dict[str, asyncio.Task[None]] = {}
        self._opening: set[str] = set()
        self._unusable: dict[str, str] = {}
        self._news = asyncio.Event()
        self._supervisor: asyncio.Task[None] | None = None

    async def run(self, wait: float) -> None:
        self._supervisor = asyncio.current_task()
        request = self._connection.ask_for_workers()
        deadline = time.monotonic() + wait
        async with asyncio.TaskGroup() as tasks:
            while self._queue.unfinished:
                await self._follow_the_cluster(tasks)
                if self._opening or not self._queue.is_stuck():
                    deadline = time.monotonic() + wait
                else:
                    self._give_up_in_time(wait, is_late=time.monotonic() > deadline)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._until_finished(), _POLL_SECONDS)
            for feeder in self._feeders.values():
                feeder.cancel()
        request.release()

    async def _follow_the_cluster(self, tasks: asyncio.TaskGroup) -> None:
        self._threads = await self._connection.workers()
        for worker, feeder in list(self._feeders.items()):
            if feeder.done():
                del self._feeders[worker]
            elif worker not in self._threads and not feeder.cancelling():
                feeder.cancel()
        for worker in self._threads.keys() - self._feeders.keys() - self._unusable.keys():
            self._opening.add(worker)
            self._feeders[worker] = tasks.create_task(self._serve(worker, self._threads[worker]))

    def _give_up_in_time(self, wait: float, *, is_late: bool) -> None:
        self._queue.skip_the_impossible()
        if not self._queue.unfinished:
            return
        if self._threads and self._threads.keys() <= self._unusable.keys():
            worker, cause = next(iter(self._unusable.items()))
            raise EngineFailed(f"No Dask worker can run specrunner. On {worker}: {cause}")
        if is_late:
            raise EngineFailed(
                f"For {wait:g} s the cluster had no worker that can run the remaining cases.\n"
                "Start one, or allow more time with --cluster-wait."
            )

    async def _until_finished(self) -> None:
        while self._queue.unfinished:
            await self._news.wait()

    def _is_stopping(self) -> bool:
        return self._supervisor is None or self._supervisor.cancelling() > 0

    def _announce(self) -> None:
        self._news.set()
        self._news.clear()

    async def _serve(self, worker: str, threads: int) -> None:
        connection, options = self._connection, dataclasses.replace(self._options, cores=threads)
        try:
            bundle = await connection.send(worker, self._bundle)
            held = connection.submit(worker, host.open_host, bundle, options, self._queue.setups)
            lease: host.Lease = await connection.result(held)
        except MachineLost:
            return
        except Exception as error:
            self._leave_out(worker, error)
            return
        finally:
            self._opening.discard(worker)
        self._found.properties[f"{worker} ({lease.name})"] = lease.properties
        self._queue.add_machine(worker, lease.unmet)
        try:
            async with asyncio.TaskGroup() as lanes:
                for _ in range(threads):
                    lanes.create_task(self._lane(worker, lease.key))
        except* MachineLost:
            pass
        except* EngineFailed as errors:
            self._leave_out(worker, first_cause(errors))
        finally:
            self._queue.remove_machine(worker)
            if worker in self._threads:
                await connection.call_at_once(worker, host.close_host, lease.key)
            held.release()

    async def _lane(self, worker: str, key: str) -> None:
        size = 1
        while True:
            if not (jobs := self._queue.take(worker, size, lanes=sum(self._threads.values()))):
                await self._news.wait()
                continue
            started = time.monotonic()
            future = self._connection.submit(worker, host.run_jobs, key, jobs)
            try:
                if (results := await self._connection.result(future)) is None:
                    raise MachineLost
            except BaseException:
                if not self._is_stopping():
                    self._queue.lose(jobs, worker)
                raise
            else:
                self._queue.finish(jobs, results)
            finally:
                future.release()
                self._announce()
            rate = len(jobs) / (time.monotonic() - started)
            size = max(1, min(int(rate * _CHUNK_SECONDS), 4 * size, _LARGEST_CHUNK))

    def _leave_out(self, worker: str, error: BaseException) -> None:
        self._unusable[worker] = cause = str(error).strip() or type(error).__name__
        self._found.warnings.append(f"The Dask worker {worker} was left out: {cause.splitlines()[0]}")
