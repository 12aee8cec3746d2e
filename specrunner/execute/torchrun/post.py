"""A main process's end of the messages between hosts."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from typing import Any

from specrunner.core.findings import how_it_ended
from specrunner.execute.child import Child, ChildDied
from specrunner.execute.engine import EngineFailed
from specrunner.execute.messages import Start
from specrunner.execute.servers import Servers
from specrunner.execute.torchrun.launch import Launch
from specrunner.execute.torchrun.messages import Lost, Parcel
from specrunner.execute.wire import Decoder, encode

_COURIER = Start("specrunner.execute.torchrun.courier:serve")


class ContactLost(EngineFailed):
    pass


class Post:
    def __init__(self, courier: Child) -> None:
        self._courier = courier
        self._decoders: dict[int, Decoder] = defaultdict(Decoder)
        self._arrived: deque[tuple[int, Any]] = deque()
        self._outbox: asyncio.Queue[Parcel] = asyncio.Queue()
        self._sender = asyncio.create_task(self._send_in_order())

    @classmethod
    async def open(cls, servers: Servers, launch: Launch) -> Post:
        courier = await servers.start({}, _COURIER)
        await courier.send(launch)
        return cls(courier)

    def send(self, rank: int, message: object) -> None:
        self._outbox.put_nowait(Parcel(rank, encode(message)))

    async def receive(self) -> tuple[int, Any]:
        """The next message and its sender."""
        while not self._arrived:
            try:
                parcel: Parcel | Lost = await self._courier.receive()
            except ChildDied as death:
                raise ContactLost(
                    f"The process that talks to the store {how_it_ended(death.code)}."
                ) from None
            if isinstance(parcel, Lost):
                raise ContactLost(parcel.reason)
            self._arrived += ((parcel.rank, each) for each in self._decoders[parcel.rank].feed(parcel.data))
        return self._arrived.popleft()

    def close(self) -> None:
        self._sender.cancel()
        self._courier.kill()

    async def _send_in_order(self) -> None:
        while True:
            await self._courier.send(await self._outbox.get())
