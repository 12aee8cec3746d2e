"""The child that carries messages through torchrun's store, since the main process never imports torch.

A call to a store behind a cut link may never return. So each direction has a thread and a connection of its
own, and the main thread does nothing but watch for silence.
"""

from __future__ import annotations

import datetime
import queue
import threading
import time
from collections.abc import Callable

from torch.distributed import TCPStore  # type: ignore[attr-defined]

from specrunner.execute.process.messages import Channel
from specrunner.execute.ranks.launch import Chunk, Disconnected, Launch
from specrunner.runtime.errors import first_line

_SECONDS_TO_JOIN = 120
_SECONDS_OF_SILENCE = 10
_HEARTBEAT_SECONDS = 1
_LARGEST_CHUNK = 2**22
"""The store refuses values of over 8 MiB."""
_HEADER = 4


def serve(channel: Channel) -> None:
    """Carries messages until a peer or the store stops answering."""
    _StoreClient(channel, channel.receive()).run()


class _StoreClient:
    def __init__(self, channel: Channel, launch: Launch) -> None:
        self._channel = channel
        self._launch = launch
        self._peers = [0] if launch.rank else list(range(1, launch.world_size))
        self._heard: dict[int, float] = {}
        self._outbox: queue.Queue[Chunk] = queue.Queue()
        self._errors: queue.Queue[str] = queue.Queue()
        self._sending = threading.Lock()

    def run(self) -> None:
        for work in (self._collect, self._push, self._pop):
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
        started = time.monotonic()
        while not (reason := self._failure(started)):
            for peer in self._peers:
                self._outbox.put(Chunk(peer, b""))
        self._send(Disconnected(reason))

    def _failure(self, started: float) -> str | None:
        try:
            return self._errors.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            now = time.monotonic()
        for peer in self._peers:
            if peer not in self._heard and now - started > _SECONDS_TO_JOIN:
                return f"Rank {peer} did not join within {_SECONDS_TO_JOIN} s."
            if now - self._heard.get(peer, now) > _SECONDS_OF_SILENCE:
                return f"Rank {peer} has not been heard from for {_SECONDS_OF_SILENCE} s."
        return None

    def _collect(self) -> None:
        while True:
            self._outbox.put(self._channel.receive())

    def _push(self) -> None:
        store, sender = self._connect(serves=self._launch.serves_store), self._launch.rank.to_bytes(_HEADER)
        while True:
            chunk = self._outbox.get()
            for start in range(0, max(len(chunk.data), 1), _LARGEST_CHUNK):
                piece = chunk.data[start : start + _LARGEST_CHUNK]
                store.queue_push(self._key(chunk.rank), sender + piece)

    def _pop(self) -> None:
        store = self._connect(serves=False)
        while self._peers:
            data = store.queue_pop(self._key(self._launch.rank))
            sender = int.from_bytes(data[:_HEADER])
            self._heard[sender] = time.monotonic()
            if data[_HEADER:]:
                self._send(Chunk(sender, data[_HEADER:]))

    def _connect(self, *, serves: bool) -> TCPStore:
        timeout = datetime.timedelta(seconds=2 * _SECONDS_TO_JOIN)
        return TCPStore(*self._launch.address, is_master=serves, timeout=timeout, wait_for_workers=False)

    def _key(self, receiver: int) -> str:
        return f"{self._launch.prefix}/to/{receiver}"

    def _send(self, message: object) -> None:
        with self._sending:
            self._channel.send(message)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            host, port = self._launch.address
            self._errors.put(f"The store at {host}:{port} cannot be reached: {first_line(error)}")
