"""Runs a job on one fresh process for each rank, and one more that evaluates their records.

Ranks are never reused: after a failure, one case's collective could be paired with the next one's.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from specrunner.core.cases import Job
from specrunner.core.results import Status, Verdict, skipped
from specrunner.core.setups import Setup
from specrunner.core.training import Draws, checkpoint_folder, resumed_world_size
from specrunner.core.wording import counted
from specrunner.execute.process.child import Child
from specrunner.execute.process.messages import Start
from specrunner.execute.process.servers import CannotStart, Servers, verdict_for_failed_start
from specrunner.execute.ranks.messages import Assignment, RankAssignment, Rendezvous
from specrunner.execute.ranks.supervisor import Member, Supervisor
from specrunner.execute.tasks import Attempt, ResultCollector, Task

RANK_ENTRY = "specrunner.execute.worker.rank:serve_rank"
EVALUATOR_ENTRY = "specrunner.execute.worker.rank:serve_evaluator"
_SECONDS_TO_END = 60


@dataclass(frozen=True, slots=True)
class Group:
    """Fresh processes that wait for their first message."""

    ranks: Sequence[Member]
    evaluator: Member
    devices: Sequence[str]
    """Each rank's, as its own host names it."""
    own_gpus: bool
    """Whether each rank has a GPU to itself."""
    rendezvous: Rendezvous
    threads: int


class Unmet(Exception):
    """A launcher cannot give the group what it needs. The message is the reason to skip its cases."""


Launcher: TypeAlias = Callable[[Task], AbstractAsyncContextManager[Group]]


async def run_rank_group(launch: Launcher, collector: ResultCollector, job: Job) -> None:
    """Runs a job with its draws and retries, each on a fresh group from `launch`, and reports its cases."""
    task: Task | None = Task(job.setup, job.cases, "train")
    while task:
        try:
            verdicts, attempt = await _all_draws(launch, task)
        except Unmet as reason:
            verdicts, attempt = [skipped(str(reason))] * len(task.cases), Attempt()
        except CannotStart as error:
            verdicts, attempt = [verdict_for_failed_start(job.setup, error)] * len(task.cases), Attempt()
        task = collector.add_task(task, verdicts, attempt)


@asynccontextmanager
async def fresh_children(
    servers: Servers, setup: Setup, roles: Sequence[tuple[str, str]]
) -> AsyncIterator[list[Child]]:
    """Starts a child for each (entry, device) in `roles`. They have all ended when the block has."""
    children: dict[int, Child] = {}

    async def start(index: int, entry: str, device: str) -> None:
        children[index] = await servers.start(
            setup.env, Start(entry, setup.import_paths, device), training=True
        )

    try:
        try:
            async with asyncio.TaskGroup() as starts:
                for index, role in enumerate(roles):
                    starts.create_task(start(index, *role))
        except* CannotStart as errors:
            raise errors.exceptions[0] from None
        yield [children[index] for index in range(len(roles))]
    finally:
        for child in children.values():
            child.kill()
    await asyncio.wait([child.exited for child in children.values()], timeout=_SECONDS_TO_END)


async def _all_draws(launch: Launcher, task: Task) -> tuple[list[Verdict], Attempt]:
    draws, attempts = Draws(len(task.cases), task.setup.repeat), []
    for draw, positions in draws:
        chosen = replace(task, cases=tuple(task.cases[position] for position in positions))
        with checkpoint_folder(chosen.cases) as folder:
            async with launch(chosen) as group:
                verdicts, attempt = await _train(group, chosen, draw, folder)
            for index, (case, verdict) in enumerate(zip(chosen.cases, verdicts, strict=True)):
                if resumed_world_size(case) and verdict and verdict.status is Status.PASSED:
                    verdicts[index], later = await _resume(
                        launch, replace(task, cases=(case,)), draw, folder, verdict
                    )
                    attempt = _continued(attempt, later)
        draws.settle(positions, verdicts)
        attempts.append(attempt)
    duration = sum(attempt.duration for attempt in attempts)
    return draws.verdicts, replace(attempts[-1], started=attempts[0].started, duration=duration)


async def _resume(
    launch: Launcher, task: Task, draw: int, folder: str, saved: Verdict
) -> tuple[Verdict, Attempt]:
    """Resumes from the checkpoint in `folder` on as many ranks as the task's one case asks for."""
    assert task.setup.parallel is not None
    parallel = task.setup.parallel.resized(resumed_world_size(task.cases[0]) or 0)
    task = replace(task, setup=replace(task.setup, parallel=parallel))
    try:
        async with launch(task) as group:
            (verdict,), attempt = await _train(group, task, draw, folder, resumes=True)
    except Unmet as reason:
        return skipped(str(reason)), Attempt()
    assert verdict is not None
    if verdict.status is Status.PASSED:
        return saved, attempt
    where = (
        f"This was the run that resumes on {counted(len(group.ranks), 'rank')}. "
        "Resuming on as many ranks as saved the checkpoint passed."
    )
    return replace(verdict, details=(where, *verdict.details)), attempt


def _continued(first: Attempt, later: Attempt) -> Attempt:
    return replace(
        first,
        duration=first.duration + later.duration,
        stdout=first.stdout + later.stdout,
        stderr=first.stderr + later.stderr,
    )


async def _train(
    group: Group, task: Task, draw: int, folder: str, *, resumes: bool = False
) -> tuple[list[Verdict | None], Attempt]:
    backend = _backend(task.setup, group)
    started, clock = time.time(), time.monotonic()
    assignment = Assignment(task.setup, task.cases, draw, group.devices[0], group.threads, folder, resumes)
    for rank, (member, device) in enumerate(zip(group.ranks, group.devices, strict=True)):
        await member.send(RankAssignment(replace(assignment, device=device), rank, backend, group.rendezvous))
    supervisor = Supervisor(assignment, group.ranks, group.evaluator)
    verdicts = await supervisor.verdicts()
    devices, pids = tuple(dict.fromkeys(group.devices)), tuple(member.pid for member in group.ranks)
    return verdicts, Attempt(started, time.monotonic() - clock, devices, pids, *supervisor.output())


def _backend(setup: Setup, group: Group) -> str:
    assert setup.parallel is not None
    nccl_fits = setup.device_kind == "cuda" and group.own_gpus
    if setup.parallel.backend == "auto":
        return "nccl" if nccl_fits and "cpu" not in setup.device_map.values() else "gloo"
    if setup.parallel.backend == "nccl" and not nccl_fits:
        raise Unmet("Needs a CUDA GPU for each rank, since the test has `backend: nccl`.")
    return setup.parallel.backend
