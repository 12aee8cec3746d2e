"""`run` as one of torchrun's processes."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Sequence

import typer

from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode
from specrunner.execute.engine import EngineFailed
from specrunner.execute.local import LocalEngine
from specrunner.execute.options import EngineOptions
from specrunner.execute.torchrun.launch import Launch, current_launch


def leading_launch(gpus: Sequence[int] | None, **flags: object) -> Launch | None:
    """Returns only on rank 0, or without torchrun. Any other rank follows rank 0 here, and then exits."""
    if (launch := current_launch()) is None:
        return None
    if unfit := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]:
        raise UsageError(f"{unfit[0]} does not work under torchrun. Leave it out, or run without torchrun.")
    if launch.rank == 0:
        return launch
    from specrunner.execute.torchrun.follower import follow

    try:
        asyncio.run(follow(LocalEngine(EngineOptions(gpus=None if gpus is None else tuple(gpus))), launch))
    except EngineFailed as error:
        print(f"error on rank {launch.rank}: {error}", file=sys.stderr)
        raise typer.Exit(ExitCode.FAILURES) from None
    raise typer.Exit(ExitCode.OK)
