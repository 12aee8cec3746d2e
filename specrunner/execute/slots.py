"""Waiting for the scheduler from a coroutine."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from specrunner.execute.scheduler import Demand, Scheduler


class Slots:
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
        # Deferred, so that a lane that releases a slot and asks again keeps its place and its warm worker.
        if not self._pass_is_due:
            self._pass_is_due = True
            asyncio.get_running_loop().call_soon(self._pass)

    def _pass(self) -> None:
        self._pass_is_due = False
        for ticket in self.scheduler.grant():
            if not (waiter := self._waiting[ticket.number]).cancelled():
                waiter.set_result(None)
