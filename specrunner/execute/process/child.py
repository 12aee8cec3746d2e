"""The main process's handle on a child: its messages, its output, and verdicts for a crash or a hang."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import signal
import socket
from pathlib import Path
from typing import Any

from specrunner.core.findings import Crash, Timeout
from specrunner.core.results import Verdict, verdict_of
from specrunner.execute.process.fork_server import kill_group
from specrunner.execute.process.messages import Decoder, encode
from specrunner.execute.process.output import Capture

_STACK_POLLS, _STACK_POLL_SECONDS = 25, 0.02
_EXITED = object()
_OUR_FOLDER = str(Path(__file__).parents[2])
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')
_LIBRARY = re.compile(r"/lib(64)?/python3|^<frozen")


def _closed_with(stack: contextlib.ExitStack) -> Capture:
    capture = Capture()
    stack.callback(capture.close)
    stack.callback(os.close, capture.child_end)
    return capture


class ChildDied(Exception):
    """A child has ended, and all its messages have been received."""

    def __init__(self, code: int | None) -> None:
        super().__init__(code)
        self.code = code
        """Negative for a signal, and `None` when the fork server went first and took the code with it."""


class Child:
    """One child of a fork server. `child_ends` are the descriptors that the server must pass to it."""

    def __init__(self) -> None:
        self.pid = 0
        # What is open must be closed again if the descriptors run out halfway.
        with contextlib.ExitStack() as opened:
            self.stdout, self.stderr, self._stacks = (_closed_with(opened) for _ in range(3))
            self._socket, child_end = socket.socketpair()
            opened.pop_all()
        self.exited: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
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
        """Whether the child has neither ended nor been told to."""
        return not (self._killed or self.exited.done())

    async def send(self, message: object) -> None:
        """Sends a message. If the child has died, `receive` says so, after all that the child sent."""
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
        """Called when the server has reported the child's process id."""
        self.pid = pid
        self._close_child_ends()
        if self._killed:
            self.kill()

    def on_exited(self, code: int | None) -> None:
        """Called when the child has ended. Reads what it left, and closes its descriptors."""
        self._close_child_ends()
        while self._read():
            pass
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        for capture in self._captures:
            capture.close()
        self.exited.set_result(code)
        self._inbox.put_nowait(_EXITED)

    def _close_child_ends(self) -> None:
        """Not before the server has answered: macOS can lose a descriptor that is closed on its way."""
        while self.child_ends:
            os.close(self.child_ends.pop())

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


def crashed(code: int | None, dump: str, who: str = "The process") -> Verdict:
    """The verdict for a process that died. `dump` is its stack, as `faulthandler` prints it."""
    return verdict_of(Crash(code, stack_details("It was at", dump), who))


def timed_out(seconds: float, dump: str, who: str = "") -> Verdict:
    """The verdict for a process that ran out of time. `dump` is its stack, as `faulthandler` prints it."""
    frames = list(filter(None, map(_FRAME.match, _users_lines(dump))))
    # The innermost of the author's own, who can do nothing with a line of a library.
    frame = min(frames, key=lambda each: bool(_LIBRARY.search(each["file"])), default=None)
    place = f"{frame['function']} ({Path(frame['file']).name}:{frame['line']})" if frame else ""
    return verdict_of(Timeout(seconds, place, stack_details("It was stuck at", dump), who))


def stack_details(title: str, dump: str) -> tuple[str, ...]:
    """A `faulthandler` dump as a paragraph for a verdict, without the frames of the worker itself."""
    lines = _users_lines(dump)
    if not any(map(_FRAME.match, lines)):
        lines = _stack_lines(dump)
    return (f"{title} (innermost call first):\n" + "\n".join(lines),) if lines else ()


def _users_lines(dump: str) -> list[str]:
    return [line for line in _stack_lines(dump) if _OUR_FOLDER not in line and '"<string>"' not in line]


def _stack_lines(dump: str) -> list[str]:
    threads = [block.splitlines() for block in dump.split("\n\n") if "  File " in block]
    # The main thread, which runs the op, is printed last.
    frames = [[line for line in thread if line.startswith("  ")] for thread in reversed(threads)]
    return [
        line for index, thread in enumerate(frames) for line in ["Another thread:"] * bool(index) + thread
    ]
