"""Decides which work may run on which device, and when.

`Scheduler` does no I/O and keeps no clock, so tests can drive it with imaginary GPUs. A request is granted
whole or not at all, so nothing holds a slot while it waits, and nothing can deadlock. Requests are served in
order of priority. A later one may overtake only by using devices that no earlier one is waiting for, so
nothing starves.
"""

from __future__ import annotations

import asyncio
import bisect
import itertools
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Demand:
    """The processes and devices that a piece of work needs."""

    device: str = "cpu"
    """`cpu`, a kind such as `cuda` for any one of them, or one device such as `cuda:1`."""
    processes: int = 1
    replicas: int = 1
    """How many devices it would like. Where there are fewer, replicas share them."""
    sharing: int | None = None
    """The most holders that its accelerators may have, itself included; `None` for the run's limit."""
    alone: bool = False
    """Nothing else may run on its device. On a CPU that is the whole machine."""


def matching_devices(device: str, accelerators: Iterable[str]) -> list[str]:
    """The accelerators that `device` may stand for: `cuda` matches each `cuda:N`, and `cpu` none."""
    return [name for name in accelerators if device in (name, name.partition(":")[0])]


@dataclass(order=True, slots=True)
class Ticket:
    """A request for a slot. It is waiting until it has `devices`."""

    priority: int
    number: int
    demand: Demand = field(compare=False)
    devices: tuple[str, ...] = field(default=(), compare=False)
    """Once granted, one for each replica."""


class Scheduler:
    """Owns all of a machine's slots: a number of processes, and room on each accelerator."""

    def __init__(self, processes: int, accelerators: Sequence[str], workers_per_gpu: int) -> None:
        self.processes = processes
        self.workers_per_gpu = workers_per_gpu
        self._free_processes = processes
        self._holders: dict[str, list[Ticket]] = {device: [] for device in accelerators}
        self._uses = dict.fromkeys(accelerators, 0)
        self._waiting: list[Ticket] = []
        self._numbers = itertools.count()

    def candidates(self, device: str) -> list[str]:
        """The accelerators that `device` may stand for."""
        return matching_devices(device, self._holders)

    def request(self, demand: Demand, priority: int) -> Ticket:
        """Queues a request, which a later `grant` may serve. A lower priority goes first."""
        if demand.device != "cpu" and not self.candidates(demand.device):
            raise ValueError(f"There is no {demand.device} to wait for.")
        ticket = Ticket(priority, next(self._numbers), demand)
        bisect.insort(self._waiting, ticket)
        return ticket

    def release(self, ticket: Ticket) -> None:
        """Gives back what a ticket holds, or withdraws one that is still waiting."""
        if not ticket.devices:
            del self._waiting[bisect.bisect_left(self._waiting, ticket)]
            return
        self._free_processes += self._cost(ticket.demand)
        for device in set(ticket.devices) - {"cpu"}:
            self._holders[device].remove(ticket)

    def grant(self) -> list[Ticket]:
        """Grants every request that can start now."""
        granted = []
        awaited: set[str] = set()
        for ticket in self._waiting:
            devices = self._choose(ticket.demand, awaited)
            if not devices:
                awaited.update(self.candidates(ticket.demand.device))
                continue
            if self._cost(ticket.demand) > self._free_processes:
                break
            self._free_processes -= self._cost(ticket.demand)
            ticket.devices = tuple(itertools.islice(itertools.cycle(devices), ticket.demand.replicas))
            for device in set(devices) - {"cpu"}:
                self._holders[device].append(ticket)
                self._uses[device] += 1
            granted.append(ticket)
        for ticket in granted:
            del self._waiting[bisect.bisect_left(self._waiting, ticket)]
        return granted

    def limit(self, demand: Demand) -> int:
        """The most holders that the demand accepts on one accelerator, itself included."""
        return 1 if demand.alone else demand.sharing or self.workers_per_gpu

    def _cost(self, demand: Demand) -> int:
        """Ranks may outnumber the slots. The group then takes them all."""
        whole_machine = demand.alone and demand.device == "cpu"
        return self.processes if whole_machine else min(demand.processes, self.processes)

    def _choose(self, demand: Demand, awaited: set[str]) -> list[str]:
        """The least loaded devices with room, or none when the demand must wait."""
        if demand.device == "cpu":
            return ["cpu"]
        candidates = self.candidates(demand.device)
        wanted = min(demand.replicas, len(candidates))
        free = [device for device in candidates if device not in awaited and self._has_room(device, demand)]
        free.sort(key=lambda device: (len(self._holders[device]), self._uses[device]))
        return sorted(free[:wanted], key=candidates.index) if len(free) >= wanted else []

    def _has_room(self, device: str, demand: Demand) -> bool:
        holders = self._holders[device]
        return len(holders) < min(self.limit(each) for each in (demand, *(t.demand for t in holders)))


class Slots:
    """Lets coroutines wait for a `Scheduler`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._pass_is_due = False

    @asynccontextmanager
    async def hold(self, demand: Demand, priority: int) -> AsyncIterator[tuple[str, ...]]:
        """Waits for a slot, and gives the device of each replica. A lower priority goes first."""
        ticket = self.scheduler.request(demand, priority)
        self._waiting[ticket.number] = asyncio.get_running_loop().create_future()
        self._schedule_pass()
        try:
            await self._waiting[ticket.number]
            yield ticket.devices
        finally:
            del self._waiting[ticket.number]
            self.scheduler.release(ticket)
            self._schedule_pass()

    def _schedule_pass(self) -> None:
        # Deferred, so that whoever releases a slot and asks again keeps its place and its warm worker.
        if not self._pass_is_due:
            self._pass_is_due = True
            asyncio.get_running_loop().call_soon(self._pass)

    def _pass(self) -> None:
        self._pass_is_due = False
        for ticket in self.scheduler.grant():
            if not (waiter := self._waiting[ticket.number]).cancelled():
                waiter.set_result(None)
