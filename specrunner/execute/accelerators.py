"""Finds this machine's accelerators, and which of them a run can use.

Throwaway children do the looking, since a process that has looked for GPUs can no longer fork.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence

from specrunner.core.diagnostics import UsageError
from specrunner.core.findings import how_it_ended
from specrunner.execute.process.child import ChildDied
from specrunner.execute.process.messages import Accelerator, Machine, Start, Unusable
from specrunner.execute.process.servers import (
    DRIVER_SECONDS,
    START_ATTEMPTS,
    CannotStart,
    DeviceUnusable,
    Servers,
    ask_driver,
)

_DESCRIBE = Start("specrunner.execute.worker.devices:describe_machine")
_DO_NOTHING = "specrunner.execute.worker.devices:do_nothing"
_UNLISTED = "cuda:0"
"""Stands for the devices of a driver that fails before it has named any."""


class Accelerators:
    """The accelerators that `--gpus` leaves, by name, parted into those that work and those that do not."""

    def __init__(self, visible: Mapping[str, Accelerator | Unusable], gpus: Sequence[int] | None) -> None:
        self.visible = visible
        self.chosen = _chosen(list(visible), gpus)
        self.usable: dict[str, Accelerator] = {}
        self.problems: dict[str, str] = {}
        """For each of the others, a sentence that says what is wrong."""
        self._are_tried = False
        for name in self.chosen:
            if isinstance(found := visible[name], Unusable):
                self.problems[name] = f"{name} cannot be used: {found.reason}"
            else:
                self.usable[name] = found

    async def try_each(self, servers: Servers) -> None:
        """Leaves out those that do not open. That takes time and memory, which work on the CPU is spared."""
        if not self._are_tried:
            async with asyncio.TaskGroup() as tries:
                for name in self.usable:
                    tries.create_task(self._try(servers, name))
            self._are_tried = True

    async def _try(self, servers: Servers, name: str) -> None:
        try:
            child = await servers.start({}, Start(_DO_NOTHING, device=name))
        except DeviceUnusable as error:
            del self.usable[name]
            self.problems[name] = str(error)
        else:
            # A GPU in exclusive mode takes no worker until this child has gone.
            await asyncio.wait([child.exited], timeout=DRIVER_SECONDS)


async def probe(servers: Servers) -> tuple[Machine, Mapping[str, Accelerator | Unusable]]:
    """The machine's versions, and its visible accelerators by name."""
    for attempts_left in reversed(range(START_ATTEMPTS)):
        child = await servers.start({}, _DESCRIBE)
        try:
            machine: Machine = await child.receive(DRIVER_SECONDS)
            if not isinstance(visible := await ask_driver(child), Unusable):
                return machine, visible
            # A signal may have come from outside and be worth another try. A hang is not.
            if child.alive or not attempts_left:
                return machine, {_UNLISTED: visible}
        except TimeoutError:
            raise CannotStart(f"Listing the devices took over {DRIVER_SECONDS} s.") from None
        except ChildDied as death:
            code = death.code
        finally:
            child.kill()
    raise CannotStart(f"The process that lists the devices {how_it_ended(code)}.\n{child.stderr.take()}")


def _chosen(visible: list[str], gpus: Sequence[int] | None) -> list[str]:
    if gpus is None:
        return visible
    if absent := [index for index in gpus if not 0 <= index < len(visible)]:
        found = f"only 0 to {len(visible) - 1} are" if visible else "none is"
        raise UsageError(f"--gpus names GPU {absent[0]}, but {found} visible. See `specrunner doctor`.")
    return [visible[index] for index in sorted(set(gpus))]
