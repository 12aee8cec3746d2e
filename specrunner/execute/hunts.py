"""Runs a hunt's variations as tasks, in whatever way its case would run."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from specrunner.core.cases import Case, Job, trains, why_not_hunted
from specrunner.core.hunts import Variant
from specrunner.core.results import Result, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.ranks.groups import Launcher, run_rank_group
from specrunner.execute.tasks import Attempt, ResultCollector, Task

RunTask: TypeAlias = Callable[[Task, bool], Awaitable[tuple[Verdict, Attempt]]]
"""Runs a task of one case, in a fresh process if asked to."""


def split_off_hunts(job: Job) -> tuple[Job, list[Case]]:
    """The job without its hunted cases, and those."""
    hunted = [case for case in job.cases if case.hunt and not why_not_hunted(job.setup, case)]
    others = tuple(case for case in job.cases if not any(case is each for each in hunted))
    return (Job(job.setup, others) if hunted else job), hunted


async def run_hunt(run_task: RunTask, collector: ResultCollector, setup: Setup, case: Case) -> None:
    """Hunts a case, with its retries, and reports it."""
    # Imported here, so that a run with no hunt does not pay for it.
    from specrunner.hunt.attempts import Purpose
    from specrunner.hunt.search import hunt

    assert case.hunt
    settings = dataclasses.replace(case.hunt, variables=())
    shown: list[Attempt] = []

    async def execute(variant: Variant, purpose: Purpose, *, fresh: bool = False) -> Verdict:
        own = dataclasses.replace(settings, is_long=purpose == "vary long")
        cases = (dataclasses.replace(case, check=variant.check, hunt=own),)
        task = Task(
            variant.setup,
            cases,
            "train" if trains(setup, case) else "vary" if purpose == "vary long" else purpose,
        )
        verdict, attempt = await run_task(task, fresh)
        # The report shows what the written inputs printed, or else the failure.
        if purpose == "check" or verdict.status.is_bad:
            shown[:] = [attempt]
        return verdict

    while True:
        started, clock = time.time(), time.monotonic()
        verdict = await hunt(setup, case, execute)
        attempt = dataclasses.replace(shown[0], started=started, duration=time.monotonic() - clock)
        if collector.add(setup, case, verdict, attempt):
            return


async def run_on_ranks(launch: Launcher, collector: ResultCollector, job: Job) -> None:
    """Runs a job that needs a rank group. Each variation of a hunted case gets fresh ranks."""

    async def run_task(task: Task, fresh: bool) -> tuple[Verdict, Attempt]:
        results: list[Result] = []
        case = dataclasses.replace(task.cases[0], known_failure=None, hunt=None)
        once = Job(dataclasses.replace(task.setup, retries=0), (case,))
        await run_rank_group(launch, ResultCollector(results.append), once)
        (result,) = results
        return result.verdict, Attempt(0, 0, result.devices, result.pids, result.stdout, result.stderr)

    others, hunted = split_off_hunts(job)
    if others.cases:
        await run_rank_group(launch, collector, others)
    for case in hunted:
        await run_hunt(run_task, collector, job.setup, case)
