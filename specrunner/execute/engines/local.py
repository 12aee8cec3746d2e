"""The engine that runs jobs on this machine, and skips those whose `requires` it does not meet."""

from __future__ import annotations

import asyncio
import contextlib
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Result, Verdict, errored, skipped
from specrunner.core.setups import Setup
from specrunner.execute.accelerators import Accelerators, probe
from specrunner.execute.cores import usable_cores
from specrunner.execute.engines.batches import RunContext, start_single_jobs
from specrunner.execute.engines.pools import run_pool
from specrunner.execute.hunts import run_on_ranks
from specrunner.execute.interface import Engine, EngineOptions
from specrunner.execute.process.child import Child
from specrunner.execute.process.messages import Accelerator, Machine
from specrunner.execute.process.servers import Servers, Workers, start_method
from specrunner.execute.ranks.groups import EVALUATOR_ENTRY, RANK_ENTRY, Group, fresh_children
from specrunner.execute.ranks.messages import Rendezvous
from specrunner.execute.requirements import missing_device, reason_to_skip
from specrunner.execute.scheduler import Demand, Scheduler, Slots
from specrunner.execute.tasks import (
    DEVICE_ERROR,
    ResultCollector,
    Task,
    device_used,
    is_pool,
    is_rank_group,
    needs_device_alone,
    replicas_of,
)

RunJobs: TypeAlias = Callable[[Sequence[Job], ResultCollector], Coroutine[Any, Any, None]]


class LocalEngine(Engine):
    """Runs jobs here. Its fork server starts at once and stays warm, and each run has fresh workers."""

    def __init__(self, options: EngineOptions, scratch: str | None = None) -> None:
        """The engine takes `scratch` over, and removes it in the end."""
        self.options = options
        self.scratch = scratch or make_scratch_folder()
        self.servers = Servers(self.scratch, options.working_folder, options.withheld_variables)
        self._machine: Machine | None = None
        self._accelerators = Accelerators({}, None)
        try:
            self.servers.warm_up({})
        except BaseException:
            shutil.rmtree(self.scratch)
            raise

    @property
    def accelerators(self) -> Mapping[str, Accelerator]:
        """Those that runs may use, by name, once `machine` has answered."""
        return self._accelerators.usable

    @property
    def properties(self) -> Mapping[str, str]:
        if self._machine is None:
            return {}
        devices = [
            f"{name} ({found.model})"
            for name, found in self._accelerators.visible.items()
            if isinstance(found, Accelerator) and name not in self._accelerators.problems
        ]
        return {**self._machine.versions, "devices": ", ".join(["cpu", *devices])}

    @property
    def warnings(self) -> Sequence[str]:
        return sorted(self._accelerators.problems.values())

    async def machine(self) -> Machine:
        """The machine's versions. The first call also lists its accelerators."""
        if self._machine is None:
            machine, visible = await probe(self.servers)
            self._accelerators = Accelerators(visible, self.options.gpus)
            self.servers.visible_gpus = len(visible)
            self._machine = machine
        return self._machine

    async def try_accelerators(self) -> None:
        """Leaves out each accelerator that does not open, with a warning."""
        await self.machine()
        await self._accelerators.try_each(self.servers)

    async def unmet(self, setup: Setup) -> Verdict | None:
        """The verdict for the setup's cases, if this machine cannot run them."""
        machine = await self.machine()
        if missing_device(setup, self.accelerators) and not missing_device(setup, self._accelerators.chosen):
            # A skip would keep a run green whose only GPU has failed.
            return errored(*self.warnings, kind=DEVICE_ERROR)
        reason = reason_to_skip(setup, self.accelerators, machine.versions["torch"])
        return skipped(reason) if reason else None

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        collector = ResultCollector(report)
        if jobs:
            await self.machine()
        if self.accelerators and any(device_used(j.setup, case) != "cpu" for j in jobs for case in j.cases):
            await self.try_accelerators()
        runnable = []
        for job in jobs:
            if verdict := await self.unmet(job.setup):
                for case in job.cases:
                    report(Result(case.info, verdict))
            else:
                runnable.append(job)
        if self.options.in_process or self.options.pdb:
            from specrunner.execute.worker.in_process import run_in_process

            runnable = await run_in_process(runnable, collector, list(self.accelerators), self.options)
        uses_gpus = any(job.setup.device != "cpu" for job in runnable)
        is_lone_case = [(len(job.cases), job.setup.parallel) for job in runnable] == [(1, None)]
        with self.fresh_workers(uses_gpus=uses_gpus, is_lone_case=is_lone_case) as run_jobs:
            await run_jobs(runnable, collector)

    @contextlib.contextmanager
    def fresh_workers(self, *, uses_gpus: bool, is_lone_case: bool = False) -> Iterator[RunJobs]:
        """A function that runs jobs. Its calls may overlap, and all share one set of slots and workers."""
        cores = usable_cores()
        per_gpu = self.options.workers_per_gpu or 1
        gpu_slots = len(self.accelerators) * per_gpu
        # A process that feeds a GPU needs little of a core, so few cores must not leave GPUs idle.
        processes = self.options.jobs or max(self.options.cores or cores, gpu_slots * uses_gpus)
        cores = min(cores, self.options.cores or cores)
        threads = cores if is_lone_case else max(1, cores // processes)
        workers = Workers(self.servers, most_idle=max(processes, gpu_slots))
        slots = Slots(Scheduler(processes, list(self.accelerators), per_gpu))

        async def run_jobs(jobs: Sequence[Job], collector: ResultCollector) -> None:
            async with asyncio.TaskGroup() as tasks:
                context = RunContext(
                    self.options, self.servers, workers, slots, collector, tasks, self.scratch, cores, threads
                )
                start_jobs(context, jobs)

        try:
            yield run_jobs
        finally:
            self.servers.kill_children()

    async def close(self) -> None:
        self.servers.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def make_scratch_folder() -> str:
    """A new temporary folder, which the caller must remove."""
    try:
        return tempfile.mkdtemp(prefix="specrunner-")
    except OSError as error:
        raise UsageError(
            f"No temporary folder can be made: {error}. Point TMPDIR at one with room."
        ) from error


def start_jobs(context: RunContext, jobs: Sequence[Job]) -> None:
    """Starts each job in the context's task group, as a pool, a rank group or tasks for one process."""
    singles = []
    for job in jobs:
        if is_pool(job.setup):
            context.tasks.create_task(run_pool(context, job))
        elif is_rank_group(job.setup):
            context.tasks.create_task(_run_rank_group(context, job))
        else:
            singles.append(job)
    start_single_jobs(context, singles)


async def _run_rank_group(context: RunContext, job: Job) -> None:
    await run_on_ranks(lambda task: _local_group(context, task), context.collector, job)


@contextlib.asynccontextmanager
async def _local_group(context: RunContext, task: Task) -> AsyncIterator[Group]:
    size = replicas_of(task.setup)
    demand = Demand(task.setup.device, size, size, alone=needs_device_alone(task.cases))
    threads = max(1, min(context.threads, context.cores // size))
    slot = context.slots.hold(demand, task.cases[0].info.order)
    async with contextlib.AsyncExitStack() as stack:

        async def fork(devices: Sequence[str]) -> list[Child]:
            roles = [*((RANK_ENTRY, device) for device in devices), (EVALUATOR_ENTRY, devices[0])]
            return await stack.enter_async_context(fresh_children(context.servers, task.setup, roles))

        if _can_fork_ahead(task.setup, demand):
            async with context.next_group:
                *ranks, evaluator = await fork(["cpu"] * size)
                devices = await stack.enter_async_context(slot)
        else:
            devices = await stack.enter_async_context(slot)
            *ranks, evaluator = await fork(devices)
        store = Path(context.scratch, f"store-{uuid.uuid4().hex}")
        stack.callback(store.unlink, missing_ok=True)
        yield Group(ranks, evaluator, devices, len(set(devices)) == size, Rendezvous(str(store)), threads)


def _can_fork_ahead(setup: Setup, demand: Demand) -> bool:
    """Whether to fork before a slot is free. Starting and ending ranks takes a third of a small job."""
    return setup.device == "cpu" and not demand.alone and not setup.env and start_method() == "fork"
