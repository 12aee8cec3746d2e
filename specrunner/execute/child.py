"""The main process's handle on one child of a fork server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
from typing import Any

from specrunner.execute.capture import Capture
from specrunner.execute.server import kill_group
from specrunner.execute.wire import Decoder, encode

_STACK_POLLS, _STACK_POLL_SECONDS = 25, 0.02
_EXITED = object()


class ChildDied(Exception):
    def __init__(self, code: int | None) -> None:
        super().__init__(code)
        self.code = code
        """Negative for a signal, and `None` when the fork server went first and took the code with it."""


class Child:
    def __init__(self) -> None:
        self.pid = 0
        self.stdout, self.stderr, self._stacks = Capture(), Capture(), Capture()
        self.exited: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._socket, child_end = socket.socketpair()
        self._socket.setblocking(False)
        self._decoder = Decoder()
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._killed = False
        self.child_ends = [child_end.detach(), *(capture.child_end for capture in self._captures)]
        asyncio.get_running_loop().add_reader(self._socket, self._read)
        for capture in self._captures:
            capture.listen()

    @property
    def alive(self) -> bool:
        return not (self._killed or self.exited.done())

    async def send(self, message: object) -> None:
        """A child that has died shows in `receive`, after all that it sent."""
        with contextlib.suppress(OSError, ValueError):
            await asyncio.get_running_loop().sock_sendall(self._socket, encode(message))

    async def receive(self, timeout: float | None = None) -> Any:
        """The next message. Raises `ChildDied` when there will be none, or `TimeoutError`."""
        if self._inbox.empty():
            async with asyncio.timeout(timeout):
                message = await self._inbox.get()
        else:
            message = self._inbox.get_nowait()
        if message is _EXITED:
            self._inbox.put_nowait(_EXITED)
            raise ChildDied(self.exited.result())
        return message

    async def stack(self) -> str:
        """Where each of the child's threads is now, or was when it crashed, as `faulthandler` prints it."""
        # A signal to process 0 would go to our own process group.
        if self.pid and self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGUSR1)
        text = self._stacks.take()
        for _ in range(_STACK_POLLS if self.alive else 0):
            await asyncio.sleep(_STACK_POLL_SECONDS)
            if not (more := self._stacks.take()) and text:
                break
            text += more
        return text

    def kill(self) -> None:
        """Ends the child and all that it started, as soon as it has a process id."""
        self._killed = True
        if self.pid and not self.exited.done():
            kill_group(self.pid)

    def on_forked(self, pid: int) -> None:
        self.pid = pid
        if self._killed:
            self.kill()

    def on_exited(self, code: int | None) -> None:
        while self._read():
            pass
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        for capture in self._captures:
            capture.close()
        self.exited.set_result(code)
        self._inbox.put_nowait(_EXITED)

    @property
    def _captures(self) -> tuple[Capture, ...]:
        return self.stdout, self.stderr, self._stacks

    def _read(self) -> bool:
        try:
            data = self._socket.recv(2**17)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            # Not yet a death: only the server can say how the child ended.
            asyncio.get_running_loop().remove_reader(self._socket)
        for message in self._decoder.feed(data):
            self._inbox.put_nowait(message)
        return bool(data)
