"""The engine that runs jobs on a Dask cluster, where each Dask worker has a local engine of its own.

Each Dask task is pinned to its worker, which gets more when it has finished. Left to itself, Dask would send
GPU jobs anywhere, and run a lost worker's tasks up to three more times without a word.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import Finding
from specrunner.core.results import (
    Result,
    Verdict,
    differing_versions,
    joined_properties,
    skipped,
    verdict_of,
)
from specrunner.core.setups import Setup
from specrunner.core.wording import counted
from specrunner.execute.engines import dask_worker
from specrunner.execute.engines.dask_bundle import Bundle, pack
from specrunner.execute.engines.dask_connection import Connection, MachineLost
from specrunner.execute.engines.dask_worker import Fit
from specrunner.execute.interface import Engine, EngineFailed, EngineOptions, first_cause
from specrunner.execute.tasks import device_used, replicas_of
from specrunner.version import __version__

_POLL_SECONDS = 0.25
# Long enough to hide the round trip, and short enough to spread the work and lose little with a machine.
_CHUNK_SECONDS = 0.5
_LARGEST_CHUNK = 512


@dataclasses.dataclass(frozen=True)
class LostTwice(Finding):
    """Both Dask workers that were given a job disappeared, so the job itself may be what ends them."""

    kind = "MachineLost"
    is_error = True
    first: str
    second: str

    def headline(self) -> str:
        return f"Two Dask workers were lost while they had this case: {self.first} and {self.second}."


class ClusterEngine(Engine):
    """Runs jobs on the workers of a Dask scheduler."""

    def __init__(self, address: str, options: EngineOptions, wait: float) -> None:
        """`wait` is how long a run waits for a worker that can take what is left."""
        for flag in ("update_snapshots", "in_process", "pdb"):
            if getattr(options, flag):
                raise UsageError(
                    f"--{flag.replace('_', '-')} works only on this machine. Leave out --cluster."
                )
        self._connection = Connection(address)
        self._options = options
        self._wait = wait
        self._info = _ClusterInfo()

    @property
    def properties(self) -> Mapping[str, str]:
        return {**joined_properties(self._info.properties.values()), "cluster": self._connection.address}

    @property
    def warnings(self) -> Sequence[str]:
        here = {"specrunner": __version__}
        with contextlib.suppress(metadata.PackageNotFoundError):
            here["torch"] = metadata.version("torch")
        warnings = list(self._info.warnings)
        for package, places in differing_versions({"this machine": here, **self._info.properties}):
            where = "; ".join(f"{version} on {', '.join(names)}" for version, names in places.items())
            warnings.append(f"The cluster has different versions of {package}: {where}.")
        return warnings

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        self._info = _ClusterInfo()
        await self._connection.connect()
        queue = _JobQueue(jobs, report)
        await _Dispatcher(self._connection, queue, pack(jobs), self._options, self._info).run(self._wait)

    async def close(self) -> None:
        await self._connection.close()


class _JobQueue:
    """Decides which machine gets which job, and what happens to a lost machine's. It does no I/O."""

    def __init__(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        self._report = report
        groups: dict[object, deque[Job]] = {}
        for job in jobs:
            groups.setdefault(_needs(job.setup), deque()).append(job)
        self._groups = list(groups.values())
        self._group_of = {needs: index for index, needs in enumerate(groups)}
        self.setups = [group[0].setup for group in self._groups]
        """One from each group, so that a machine can say which groups it can run."""
        self.uses_gpus = any(device_used(job.setup, case) != "cpu" for job in jobs for case in job.cases)
        self.opening: set[str] = set()
        """Machines that have joined, and have not yet said what they can run."""
        self._fits: dict[str, Sequence[Fit]] = {}
        self._verdicts: dict[int, Verdict] = {}
        self._once_possible: set[int] = set()
        self._lost_with: dict[int, str] = {}
        self.unfinished = len(jobs)

    def add_machine(self, machine: str, fits: Sequence[Fit]) -> None:
        self._fits[machine] = fits
        for group, fit in enumerate(fits):
            if not (verdict := _unmet(self.setups[group], fit)):
                self._once_possible.add(group)
            elif group not in self._verdicts or verdict.status.is_bad:
                self._verdicts[group] = verdict

    def remove_machine(self, machine: str) -> None:
        self._fits.pop(machine, None)

    def take(self, machine: str, most: int, concurrency: int) -> list[Job]:
        """Up to `most` jobs, leaving a share for the other consumers. Jobs that few can run go first."""
        groups = [index for index, jobs in enumerate(self._groups) if jobs and self._suits(machine, index)]
        if not groups:
            return []
        group = self._groups[min(groups, key=lambda index: len(self._able_machines(index)))]
        if id(group[0]) in self._lost_with:
            # Alone, so that a job that kills machines cannot take others with it twice.
            return [group.popleft()]
        return [group.popleft() for _ in range(min(most, max(1, len(group) // concurrency)))]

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
                noted = result.verdict.with_notes(f"Ran again, since the Dask worker {machine} was lost.")
                result = dataclasses.replace(result, verdict=noted)
            self._report(result)

    def lose(self, jobs: Sequence[Job], machine: str) -> None:
        for job in reversed(jobs):
            if first := self._lost_with.get(id(job)):
                self._end(job, verdict_of(LostTwice(first, machine)))
            else:
                self._lost_with[id(job)] = machine
                self._groups[self._group_of[_needs(job.setup)]].appendleft(job)

    def is_stuck(self) -> bool:
        """Whether all that is unfinished waits for a machine that the cluster does not have."""
        waiting = sum(
            len(group) for index, group in enumerate(self._groups) if not self._able_machines(index)
        )
        return waiting == self.unfinished

    def end_unmet(self) -> int:
        """Ends the jobs that no machine was ever able to run, and counts their cases."""
        cases = 0
        for index in self._verdicts.keys() - self._once_possible:
            while self._groups[index]:
                cases += len((job := self._groups[index].popleft()).cases)
                self._end(job, self._verdicts[index])
        return cases

    def _able_machines(self, group: int) -> list[str]:
        return [
            machine for machine, fits in self._fits.items() if not _unmet(self.setups[group], fits[group])
        ]

    def _suits(self, machine: str, group: int) -> bool:
        """Ranks share GPUs only if no machine has more of them."""
        setup, fit = self.setups[group], self._fits[machine][group]
        if _unmet(setup, fit):
            return False
        if setup.device == "cpu" or fit.gpus == replicas_of(setup):
            return True
        return not self.opening and all(
            self._fits[other][group].gpus <= fit.gpus for other in self._able_machines(group)
        )

    def _end(self, job: Job, verdict: Verdict) -> None:
        self.unfinished -= 1
        for case in job.cases:
            self._report(Result(case.info, verdict))


def _needs(setup: Setup) -> object:
    """All that decides which machines can run the setup."""
    on_gpus = setup.device != "cpu" and (setup.dtype, setup.mode, replicas_of(setup), _needs_nccl(setup))
    return setup.device, setup.requires, setup.import_paths, tuple(setup.env.items()), on_gpus


def _needs_nccl(setup: Setup) -> bool:
    return setup.device != "cpu" and setup.parallel is not None and setup.parallel.backend == "nccl"


def _unmet(setup: Setup, fit: Fit) -> Verdict | None:
    if not fit.unmet and _needs_nccl(setup) and fit.gpus < (ranks := replicas_of(setup)):
        return skipped(
            f"Needs a Dask worker with {counted(ranks, 'GPU')}, since the test has `backend: nccl`."
        )
    return fit.unmet


@dataclasses.dataclass
class _ClusterInfo:
    properties: dict[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    """By worker."""
    warnings: list[str] = dataclasses.field(default_factory=list)


class _Dispatcher:
    """Feeds the queue's jobs to Dask workers as they come and go."""

    def __init__(
        self,
        connection: Connection,
        queue: _JobQueue,
        bundle: Bundle,
        options: EngineOptions,
        info: _ClusterInfo,
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._bundle = bundle
        self._options = options
        self._info = info
        self._threads: dict[str, int] = {}
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._unusable: dict[str, str] = {}
        self._changed = asyncio.Event()
        self._supervisor: asyncio.Task[None] | None = None

    async def run(self, wait: float) -> None:
        self._supervisor = asyncio.current_task()
        request = self._connection.ask_for_workers()
        deadline = last_to_join = time.monotonic() + wait
        async with asyncio.TaskGroup() as tasks:
            while self._queue.unfinished:
                await self._update_workers(tasks)
                if self._queue.opening or not self._queue.is_stuck():
                    deadline = time.monotonic() + wait
                else:
                    if (now := time.monotonic()) > last_to_join:
                        self._end_unmet(wait)
                    self._fail_if_hopeless(wait, is_late=now > deadline)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._until_finished(), _POLL_SECONDS)
            for task in self._serving.values():
                task.cancel()
        request.release()

    async def _update_workers(self, tasks: asyncio.TaskGroup) -> None:
        self._threads = await self._connection.workers()
        for worker, task in list(self._serving.items()):
            if task.done():
                del self._serving[worker]
            elif worker not in self._threads and not task.cancelling():
                task.cancel()
        for worker in self._threads.keys() - self._serving.keys() - self._unusable.keys():
            self._queue.opening.add(worker)
            self._serving[worker] = tasks.create_task(self._serve(worker, self._threads[worker]))

    def _end_unmet(self, wait: float) -> None:
        if cases := self._queue.end_unmet():
            self._info.warnings.append(
                f"No Dask worker that joined within {wait:g} s can run {counted(cases, 'case')}. "
                "--cluster-wait sets that time."
            )

    def _fail_if_hopeless(self, wait: float, *, is_late: bool) -> None:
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
            await self._changed.wait()

    def _is_stopping(self) -> bool:
        return self._supervisor is None or self._supervisor.cancelling() > 0

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _serve(self, worker: str, threads: int) -> None:
        connection, options = self._connection, dataclasses.replace(self._options, cores=threads)
        key, needs = uuid.uuid4().hex, (self._queue.setups, self._queue.uses_gpus)
        try:
            bundle = await connection.send(worker, self._bundle)
            lease = connection.submit(
                worker, dask_worker.open_host, key, bundle, options, *needs, pinned=True
            )
            await connection.wait(lease)
            if not (
                host := await connection.result(connection.submit(worker, dask_worker.describe_host, key))
            ):
                raise MachineLost
        except MachineLost:
            return
        except Exception as error:
            self._leave_out(worker, error)
            return
        finally:
            self._queue.opening.discard(worker)
            self._notify()
        self._info.properties[f"{worker} ({host.name})"] = host.properties
        self._info.warnings += (f"On the Dask worker {worker}: {warning}" for warning in host.warnings)
        self._queue.add_machine(worker, host.fits)
        try:
            async with asyncio.TaskGroup() as consumers:
                for _ in range(threads):
                    consumers.create_task(self._consume(worker, key))
        except* MachineLost:
            pass
        except* EngineFailed as errors:
            self._leave_out(worker, first_cause(errors))
        finally:
            self._queue.remove_machine(worker)
            self._notify()
            if worker in self._threads:
                await connection.call_at_once(worker, dask_worker.close_host, key)
            lease.release()

    async def _consume(self, worker: str, key: str) -> None:
        size = 1
        while True:
            if not (jobs := self._queue.take(worker, size, concurrency=sum(self._threads.values()))):
                await self._changed.wait()
                continue
            started = time.monotonic()
            future = self._connection.submit(worker, dask_worker.run_jobs, key, jobs)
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
                self._notify()
            rate = len(jobs) / (time.monotonic() - started)
            size = max(1, min(int(rate * _CHUNK_SECONDS), 4 * size, _LARGEST_CHUNK))

    def _leave_out(self, worker: str, error: BaseException) -> None:
        self._unusable[worker] = cause = str(error).strip() or type(error).__name__
        self._info.warnings.append(f"The Dask worker {worker} was left out: {cause.splitlines()[0]}")
