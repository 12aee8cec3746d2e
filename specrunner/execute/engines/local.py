"""The engine that runs jobs on this machine, and skips those whose `requires` it does not meet."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeAlias

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.core.results import Result
from specrunner.core.setups import Setup
from specrunner.core.wording import counted
from specrunner.execute.engines.batches import RunContext, start_single_jobs
from specrunner.execute.engines.pools import run_pool
from specrunner.execute.hunts import run_on_ranks
from specrunner.execute.interface import Engine, EngineOptions, usable_cores
from specrunner.execute.process.child import Child, ChildDied
from specrunner.execute.process.messages import Machine, Start
from specrunner.execute.process.servers import START_ATTEMPTS, CannotStart, Servers, Workers, start_method
from specrunner.execute.ranks.groups import EVALUATOR_ENTRY, RANK_ENTRY, Group, fresh_children
from specrunner.execute.ranks.messages import Rendezvous
from specrunner.execute.scheduler import Demand, Scheduler, Slots, matching_devices
from specrunner.execute.tasks import (
    ResultCollector,
    Task,
    is_pool,
    is_rank_group,
    needs_device_alone,
    replicas_of,
)

RunJobs: TypeAlias = Callable[[Sequence[Job], ResultCollector], Coroutine[Any, Any, None]]

_PROBE = Start("specrunner.execute.worker.start:describe_machine")
_PROBE_SECONDS = 120


class LocalEngine(Engine):
    """Runs jobs here. Its fork server starts at once and stays warm, and each run has fresh workers."""

    def __init__(self, options: EngineOptions, scratch: str | None = None) -> None:
        """The engine takes `scratch` over, and removes it in the end."""
        self.options = options
        self.scratch = scratch or make_scratch_folder()
        self.servers = Servers(self.scratch, options.working_folder)
        self.accelerators: list[str] = []
        """Those that runs may use, once `machine` has answered."""
        self._machine: Machine | None = None
        try:
            self.servers.warm_up({})
        except BaseException:
            shutil.rmtree(self.scratch)
            raise

    @property
    def properties(self) -> Mapping[str, str]:
        if self._machine is None:
            return {}
        devices = [f"{device} ({name})" for device, name in self._machine.accelerators.items()]
        return {**self._machine.versions, "devices": ", ".join(["cpu", *devices])}

    @property
    def warnings(self) -> Sequence[str]:
        return ()

    async def machine(self) -> Machine:
        """The machine's versions and devices, which a throwaway child lists the first time."""
        if self._machine is None:
            machine = await self._probe()
            self.accelerators = _chosen(list(machine.accelerators), self.options.gpus)
            self._machine = machine
        return self._machine

    async def unmet(self, setup: Setup) -> str | None:
        """The reason why this machine must skip the setup's cases, if there is one."""
        machine = await self.machine()
        missing = list(_missing(setup, self.accelerators, machine.versions["torch"]))
        return f"Needs {' and '.join(missing)}." if missing else None

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        collector = ResultCollector(report)
        runnable = []
        for job in jobs:
            if reason := await self.unmet(job.setup):
                for case in job.cases:
                    collector.skip(case, reason)
            else:
                runnable.append(job)
        if self.options.in_process or self.options.pdb:
            from specrunner.execute.worker.in_process import run_in_process

            runnable = await run_in_process(runnable, collector, self.accelerators, self.options)
        uses_gpus = any(job.setup.device != "cpu" for job in runnable)
        is_lone_case = [(len(job.cases), job.setup.parallel) for job in runnable] == [(1, None)]
        with self.fresh_workers(uses_gpus=uses_gpus, is_lone_case=is_lone_case) as run_jobs:
            await run_jobs(runnable, collector)

    @contextlib.contextmanager
    def fresh_workers(self, *, uses_gpus: bool, is_lone_case: bool = False) -> Iterator[RunJobs]:
        """A function that runs jobs. Its calls may overlap, and all share one set of slots and workers."""
        cores = self.options.cores or usable_cores()
        per_gpu = self.options.workers_per_gpu or 1
        gpu_slots = len(self.accelerators) * per_gpu
        # A process that feeds a GPU needs little of a core, so few cores must not leave GPUs idle.
        processes = self.options.jobs or max(cores, gpu_slots * uses_gpus)
        threads = cores if is_lone_case else max(1, cores // processes)
        workers = Workers(self.servers, most_idle=max(processes, gpu_slots))
        slots = Slots(Scheduler(processes, self.accelerators, per_gpu))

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

    async def _probe(self) -> Machine:
        """Asks a throwaway child, since a process that has looked for GPUs can no longer fork."""
        for _ in range(START_ATTEMPTS):
            child = await self.servers.start({}, _PROBE)
            try:
                machine: Machine = await child.receive(_PROBE_SECONDS)
                return machine
            except TimeoutError:
                raise CannotStart(f"Listing the devices took over {_PROBE_SECONDS} s.") from None
            except ChildDied as death:
                code = death.code
            finally:
                child.kill()
        raise CannotStart(f"The process that lists the devices {how_it_ended(code)}.\n{child.stderr.take()}")


def make_scratch_folder() -> str:
    """A new temporary folder, which the caller must remove."""
    try:
        return tempfile.mkdtemp(prefix="specrunner-")
    except OSError as error:
        raise UsageError(
            f"No temporary folder can be made: {error}. Point TMPDIR at one with room."
        ) from error


def _chosen(visible: list[str], gpus: Sequence[int] | None) -> list[str]:
    if gpus is None:
        return visible
    if absent := [index for index in gpus if not 0 <= index < len(visible)]:
        found = f"only 0 to {len(visible) - 1} are" if visible else "none is"
        raise UsageError(f"--gpus names GPU {absent[0]}, but {found} visible. See `specrunner doctor`.")
    return [visible[index] for index in sorted(set(gpus))]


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
    """Forking and ending processes is a third of a small job, and fits into the waits of its neighbours."""
    return setup.device == "cpu" and not demand.alone and not setup.env and start_method() == "fork"


def _missing(setup: Setup, accelerators: Sequence[str], torch_version: str) -> Iterator[str]:
    """Each thing that the setup needs and the machine lacks, found without importing any of it."""
    requires = setup.requires
    if requires.gpus > len(accelerators):
        yield f"{counted(requires.gpus, 'GPU')} ({len(accelerators)} available)"
    elif setup.device != "cpu" and not matching_devices(setup.device, accelerators):
        kind = "a CUDA GPU" if setup.device == "cuda" else f"the device {setup.device}"
        yield f"{kind} (available: {', '.join(['cpu', *accelerators])})"
    for package in requires.packages:
        if problem := _missing_package(package, setup.import_paths):
            yield problem
    for name in requires.env:
        if not (setup.env.get(name) or os.environ.get(name)):
            yield f"the environment variable {name}"
    if requires.torch and not _satisfies(torch_version, requires.torch):
        yield f"torch {requires.torch} (found {torch_version})"


@cache
def _missing_package(requirement: str, import_paths: tuple[str, ...]) -> str | None:
    from importlib import metadata

    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    specifier = requirement.removeprefix(name).strip()
    top = name.partition(".")[0]
    if not specifier and (PathFinder.find_spec(top, import_paths) or importlib.util.find_spec(top)):
        return None
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return f"the package {requirement}"
    return None if _satisfies(version, specifier) else f"the package {requirement} (found {version})"


@cache
def _satisfies(version: str, specifier: str) -> bool:
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    # A nightly or a vendor's build of 2.12 counts as 2.12.
    return SpecifierSet(specifier).contains(Version(version).base_version)
