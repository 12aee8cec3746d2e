"""The engine that runs jobs on this machine."""

from __future__ import annotations

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence

from specrunner.execute.child import ChildDied
from specrunner.execute.context import Context
from specrunner.execute.endings import how_it_ended
from specrunner.execute.ledger import Ledger
from specrunner.execute.messages import Machine, Start
from specrunner.execute.options import EngineOptions, usable_cores
from specrunner.execute.pools import run_pool
from specrunner.execute.rank_groups import run_rank_group
from specrunner.execute.requirements import unmet
from specrunner.execute.scheduler import Scheduler
from specrunner.execute.servers import CannotStart, Servers
from specrunner.execute.singles import start_singles
from specrunner.execute.slots import Slots
from specrunner.execute.workers import Workers
from specrunner.model.cases import Job
from specrunner.model.diagnostics import UsageError
from specrunner.model.results import Result
from specrunner.model.setups import RANK_PROCESS_MODES

_PROBE = Start("specrunner.execute.worker.machine:report")
_PROBE_SECONDS = 120


class LocalEngine:
    """Starts its fork server at once, and keeps it warm between runs. Each run has fresh workers."""

    warnings: Sequence[str] = ()

    def __init__(self, options: EngineOptions) -> None:
        self.options = options
        try:
            self.scratch = tempfile.mkdtemp(prefix="specrunner-")
        except OSError as error:
            raise UsageError(
                f"No temporary folder can be made: {error}. Point TMPDIR at one with room."
            ) from error
        self.servers = Servers(self.scratch)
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
        """Asks a throwaway child, since a process that has looked for GPUs can no longer fork."""
        if self._machine is None:
            child = await self.servers.start({}, _PROBE)
            try:
                self._machine = await child.receive(_PROBE_SECONDS)
            except TimeoutError:
                raise CannotStart(f"Listing the devices took over {_PROBE_SECONDS} s.") from None
            except ChildDied as death:
                cause = f"The process that lists the devices {how_it_ended(death.code)}."
                raise CannotStart(f"{cause}\n{child.stderr.take()}") from None
            finally:
                child.kill()
        return self._machine

    async def accelerators(self) -> list[str]:
        """Those that the run may use."""
        visible = list((await self.machine()).accelerators)
        if self.options.gpus is None:
            return visible
        if absent := [index for index in self.options.gpus if not 0 <= index < len(visible)]:
            found = f"only 0 to {len(visible) - 1} are" if visible else "none is"
            raise UsageError(f"--gpus names GPU {absent[0]}, but {found} visible. See `specrunner doctor`.")
        return [visible[index] for index in sorted(set(self.options.gpus))]

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        accelerators = await self.accelerators()
        torch_version = (await self.machine()).versions["torch"]
        ledger = Ledger(report)
        runnable = []
        for job in jobs:
            if reason := unmet(job.setup, accelerators, torch_version):
                for case in job.cases:
                    ledger.skip(case, reason)
            else:
                runnable.append(job)
        if self.options.in_process or self.options.pdb:
            from specrunner.execute.worker.in_process import run_in_process

            runnable = await run_in_process(runnable, ledger, accelerators, self.options)
        try:
            async with asyncio.TaskGroup() as tasks:
                start_jobs(self._context(runnable, accelerators, ledger, tasks), runnable)
        finally:
            self.servers.kill_children()

    async def close(self) -> None:
        self.servers.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _context(
        self, jobs: Sequence[Job], accelerators: Sequence[str], ledger: Ledger, tasks: asyncio.TaskGroup
    ) -> Context:
        cores = usable_cores()
        per_gpu = self.options.workers_per_gpu or 1
        # A process that feeds a GPU needs little of a core, so few cores must not leave GPUs idle.
        uses_gpus = any(job.setup.device != "cpu" for job in jobs)
        processes = self.options.jobs or max(cores, len(accelerators) * per_gpu * uses_gpus)
        is_lone_case = len(jobs) == 1 and len(jobs[0].cases) == 1 and jobs[0].setup.parallel is None
        return Context(
            self.options,
            self.servers,
            Workers(self.servers, most_idle=max(processes, len(accelerators) * per_gpu)),
            Slots(Scheduler(processes, accelerators, per_gpu)),
            ledger,
            tasks,
            self.scratch,
            cores,
            threads=cores if is_lone_case else max(1, cores // processes),
        )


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
