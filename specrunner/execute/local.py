"""The engine that runs jobs on this machine."""

from __future__ import annotations

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.core.modes import RANK_PROCESS_MODES
from specrunner.core.results import Result
from specrunner.core.setups import Setup
from specrunner.execute.child import ChildDied
from specrunner.execute.context import Context
from specrunner.execute.ledger import Ledger
from specrunner.execute.messages import Machine, Start
from specrunner.execute.options import EngineOptions, usable_cores
from specrunner.execute.pools import run_pool
from specrunner.execute.rank_groups import run_rank_group
from specrunner.execute.requirements import unmet
from specrunner.execute.scheduler import Scheduler
from specrunner.execute.servers import START_ATTEMPTS, CannotStart, Servers
from specrunner.execute.singles import start_singles
from specrunner.execute.slots import Slots
from specrunner.execute.workers import Workers

RunJobs: TypeAlias = Callable[[Sequence[Job], Ledger], Coroutine[Any, Any, None]]

_PROBE = Start("specrunner.execute.worker.machine:report")
_PROBE_SECONDS = 120


class LocalEngine:
    """Starts its fork server at once, and keeps it warm between runs. Each run has fresh workers."""

    warnings: Sequence[str] = ()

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

    async def machine(self) -> Machine:
        if self._machine is None:
            machine = await self._probe()
            self.accelerators = _chosen(list(machine.accelerators), self.options.gpus)
            self._machine = machine
        return self._machine

    async def unmet(self, setup: Setup) -> str | None:
        """The reason why this machine must skip the setup's cases, if there is one."""
        machine = await self.machine()
        return unmet(setup, self.accelerators, machine.versions["torch"])

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        ledger = Ledger(report)
        runnable = []
        for job in jobs:
            if reason := await self.unmet(job.setup):
                for case in job.cases:
                    ledger.skip(case, reason)
            else:
                runnable.append(job)
        if self.options.in_process or self.options.pdb:
            from specrunner.execute.worker.in_process import run_in_process

            runnable = await run_in_process(runnable, ledger, self.accelerators, self.options)
        uses_gpus = any(job.setup.device != "cpu" for job in runnable)
        is_lone_case = [(len(job.cases), job.setup.parallel) for job in runnable] == [(1, None)]
        with self.fresh_workers(uses_gpus=uses_gpus, is_lone_case=is_lone_case) as run_jobs:
            await run_jobs(runnable, ledger)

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

        async def run_jobs(jobs: Sequence[Job], ledger: Ledger) -> None:
            async with asyncio.TaskGroup() as tasks:
                context = Context(
                    self.options, self.servers, workers, slots, ledger, tasks, self.scratch, cores, threads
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


def start_jobs(context: Context, jobs: Sequence[Job]) -> None:
    singles = []
    for job in jobs:
        if job.setup.mode == "pool":
            context.tasks.create_task(run_pool(context, job))
        elif job.setup.mode in RANK_PROCESS_MODES:
            context.tasks.create_task(run_rank_group(context, job))
        else:
            singles.append(job)
    start_singles(context, singles)
