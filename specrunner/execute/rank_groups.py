"""Jobs that run on one fresh process for each rank."""

from __future__ import annotations

from specrunner.execute.context import Context
from specrunner.execute.engine import EngineFailed
from specrunner.model.cases import Job


async def run_rank_group(context: Context, job: Job) -> None:
    raise EngineFailed(f"`mode: {job.setup.mode}` is not built yet.")
