"""Captures what a child prints, case by case, and keeps only the two ends of a long output."""

from __future__ import annotations

import asyncio
import os
from collections import deque

from specrunner.execute.process.messages import END_OF_CASE

_KEPT_AT_EACH_END = 32_000
# More than a pipe holds, so that one read takes everything and never splits a marker.
_READ_SIZE = 2**17


class Excerpt:
    """Output of any length, of which only the start and the end are kept."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._length = 0

    def add(self, data: bytes) -> None:
        """Appends output."""
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT_AT_EACH_END:]
        self._length += len(data)

    def __str__(self) -> str:
        cut = self._length - len(self._head) - len(self._tail)
        middle = f"\n[... {cut:,} bytes cut ...]\n".encode() if cut else b""
        return (self._head + middle + self._tail).decode(errors="replace")


class Capture:
    """Reads a child's output from a pipe, case by case. Hand `child_end` to the child and close it here."""

    def __init__(self) -> None:
        self._own_end, self.child_end = os.pipe()
        os.set_blocking(self._own_end, False)
        self._finished: deque[str] = deque()
        self._current = Excerpt()
        self._loop: asyncio.AbstractEventLoop | None = None

    def listen(self) -> None:
        """Reads from now on whenever the event loop runs, so that the child never blocks on a full pipe."""
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._own_end, self._read)

    def take(self) -> str:
        """The output of the earliest case not yet taken, as far as it has been written."""
        if not self._finished:
            self._read()
        if self._finished:
            return self._finished.popleft()
        text, self._current = str(self._current), Excerpt()
        return text

    def close(self) -> None:
        """Closes the pipe. What was written so far can still be taken."""
        self._read()
        self._stop()

    def _read(self) -> None:
        if self._own_end < 0:
            return
        try:
            data = os.read(self._own_end, _READ_SIZE)
        except BlockingIOError:
            return
        if not data:
            self._stop()
        *ended, rest = data.split(END_OF_CASE)
        for part in ended:
            self._current.add(part)
            self._finished.append(str(self._current))
            self._current = Excerpt()
        self._current.add(rest)

    def _stop(self) -> None:
        if self._own_end >= 0:
            if self._loop:
                self._loop.remove_reader(self._own_end)
            os.close(self._own_end)
            self._own_end = -1
