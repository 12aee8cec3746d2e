"""What the parts of one local run share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.ledger import Ledger
from specrunner.execute.options import EngineOptions
from specrunner.execute.servers import CannotStart, Servers
from specrunner.execute.slots import Slots
from specrunner.execute.workers import Workers


@dataclass(frozen=True, slots=True)
class Context:
    options: EngineOptions
    servers: Servers
    workers: Workers
    slots: Slots
    ledger: Ledger
    tasks: asyncio.TaskGroup
    scratch: str
    """A folder that is removed when the run ends, however it ends."""
    cores: int
    threads: int
    """A process's share of the cores."""
    next_group: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by the one rank group that has forked its processes and still waits for a slot."""


def verdict_for_failed_start(setup: Setup, error: CannotStart) -> Verdict:
    """A test's own `env` spoils only that test. Without one no case can run, and this ends the run."""
    if not setup.env:
        raise error
    headline, _, output = str(error).partition("\n")
    details = filter(None, (f"The test's `env` sets {', '.join(setup.env)}.", output))
    return Verdict(Status.ERROR, headline, tuple(details), "SpecError")
