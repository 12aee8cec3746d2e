"""Messages between the main process and its children, sent as pickles that start with their length."""

from __future__ import annotations

import pickle
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_HEADER = struct.Struct("!Q")
END_OF_CASE = b"\x00\x1especrunner: end of case\x1e\x00"
"""Written to a child's stdout and stderr, so that output is charged to the case that printed it."""


def encode(message: object) -> bytes:
    """The bytes of one message."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _HEADER.pack(len(body)) + body


class Decoder:
    """Splits a stream into messages. It never blocks, so a process that dies halfway stalls nobody."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Takes more bytes, and returns the messages that they complete."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _HEADER.size:
            end = _HEADER.size + _HEADER.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_HEADER.size : end]))
            del self._buffer[:end]
        return messages


class Channel:
    """A child's blocking end of its connection to the main process."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._incoming = connection.makefile("rb")

    def send(self, message: object) -> None:
        """Sends one message."""
        self._connection.sendall(encode(message))

    def receive(self) -> Any:
        """Waits for the next message. Raises `EOFError` when the main process has hung up."""
        header = self._incoming.read(_HEADER.size)
        if len(header) < _HEADER.size:
            raise EOFError
        return pickle.loads(self._incoming.read(*_HEADER.unpack(header)))


@dataclass(frozen=True, slots=True)
class Start:
    """A new child's first message. The child answers `Ready`, then calls `entry` with its channel.

    In between it opens its device, unless that is `cpu`, and answers `Ready` again or `Unusable`.
    """

    entry: str
    """`module:function`."""
    import_paths: tuple[str, ...] = ()
    device: str = "cpu"


@dataclass(frozen=True, slots=True)
class Ready:
    """A child has started, or has accepted what it was sent."""


@dataclass(frozen=True, slots=True)
class Machine:
    """The versions and distributed backends that a worker finds."""

    versions: Mapping[str, str]
    backends: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Accelerator:
    """One device, as its driver describes it."""

    model: str
    """Such as `NVIDIA H100`."""
    uuid: str
    """The same in all processes, however they number their devices. Empty if the driver has none."""
    has_float64: bool


@dataclass(frozen=True, slots=True)
class Unusable:
    """A child could not describe or open a device."""

    reason: str


@dataclass(frozen=True, slots=True)
class Step:
    """During a `WorkerCall`: the worker begins a step that may crash, or take up to `seconds`."""

    name: str
    """The same in every worker that takes this step."""
    seconds: float


@dataclass(frozen=True, slots=True)
class Finished:
    """The end of a `WorkerCall`: what the function returned, or what it raised."""

    result: Any = None
    error: Exception | None = None
