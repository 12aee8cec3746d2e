"""Calls a function in a worker, for commands that run the user's code, which may crash or hang.

The worker announces each risky step. When it is lost in one, a fresh worker starts over, and is told to
count that step as failed without taking it.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.core.cases import Job
from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.core.results import Result, Verdict
from specrunner.execute.engines.local import LocalEngine
from specrunner.execute.interface import EngineOptions
from specrunner.execute.process.child import Child, ChildDied
from specrunner.execute.process.messages import Finished, Start, Step
from specrunner.execute.process.servers import CannotStart, Servers

_ENTRY = "specrunner.execute.worker.calls:serve"


@dataclass(frozen=True, slots=True)
class WorkerCall:
    """A function to call in a fresh worker, and the import folders and variables that it needs."""

    function: str
    """`module:function`. It is called with the worker's `Steps` and `arguments`."""
    arguments: tuple[Any, ...]
    import_paths: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class WorkerCaller:
    """Makes calls and runs jobs, all from one fork server, so that torch is imported once."""

    engine: LocalEngine
    loop: asyncio.Runner

    def run(self, call: WorkerCall) -> Any:
        """Returns the function's result, or raises its error."""
        return self.loop.run(_run(self.engine.servers, call))

    def verdicts(self, jobs: Sequence[Job]) -> dict[str, Verdict]:
        """Runs jobs as `specrunner run` would, and returns their verdicts by case id."""
        results: list[Result] = []
        self.loop.run(self.engine.run(jobs, results.append))
        return {result.case.id: result.verdict for result in results}


@contextlib.contextmanager
def worker_caller() -> Iterator[WorkerCaller]:
    """A `WorkerCaller` whose processes have all ended when the block has."""
    engine = LocalEngine(EngineOptions())
    with asyncio.Runner() as loop:
        try:
            yield WorkerCaller(engine, loop)
        except CannotStart as error:
            raise UsageError(str(error)) from error
        finally:
            loop.run(engine.close())


async def _run(servers: Servers, call: WorkerCall) -> Any:
    lost: dict[str, str] = {}
    while True:
        child = await servers.start(call.env, Start(_ENTRY, call.import_paths))
        try:
            await child.send((call.function, call.arguments, lost))
            finished = await _follow(child, lost)
        finally:
            child.kill()
        if finished and finished.error:
            raise finished.error
        if finished:
            return finished.result


async def _follow(child: Child, lost: dict[str, str]) -> Finished | None:
    """`None` when the worker was lost, and then `lost` says in which step and how."""
    step = Step("start", 300)
    try:
        while isinstance(message := await child.receive(step.seconds), Step):
            step = message
    except TimeoutError:
        ending = f"did not end within {step.seconds:g} s"
    except ChildDied as death:
        ending = f"crashed: its process {how_it_ended(death.code)}"
    else:
        finished: Finished = message
        return finished
    if step.name in lost:
        raise UsageError(f"The worker {ending}.\n{child.stderr.take()}".strip())
    lost[step.name] = ending
    return None
