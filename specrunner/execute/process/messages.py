"""Messages between our own processes, as pickles that start with their length."""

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
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _HEADER.pack(len(body)) + body


class Decoder:
    """Never waits for the rest of a message, so a process that dies halfway through one blocks nobody."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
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
        self._connection.sendall(encode(message))

    def receive(self) -> Any:
        header = self._incoming.read(_HEADER.size)
        if len(header) < _HEADER.size:
            raise EOFError
        return pickle.loads(self._incoming.read(*_HEADER.unpack(header)))


@dataclass(frozen=True, slots=True)
class Start:
    """A new child's first message. The child answers `Ready`, then calls `entry` with its channel."""

    entry: str
    """`module:function`."""
    import_paths: tuple[str, ...] = ()
    device: str = "cpu"


@dataclass(frozen=True, slots=True)
class Ready:
    pass


@dataclass(frozen=True, slots=True)
class Machine:
    """What a throwaway child finds."""

    versions: Mapping[str, str]
    accelerators: Mapping[str, str]
    """Such as `{"cuda:0": "NVIDIA H100"}`."""
    backends: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    """The same in every worker that takes this step."""
    seconds: float


@dataclass(frozen=True, slots=True)
class Finished:
    result: Any = None
    error: Exception | None = None
