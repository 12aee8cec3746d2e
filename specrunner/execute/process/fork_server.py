"""The fork server: a process that imports torch once, and forks a child for each request.

It runs no tensor op, since a child forked after one hangs, never touches an accelerator, and imports
no user code. It also cleans up after the run: it lives in a session of its own, and when the main
process goes, even by SIGKILL, it ends every descendant and removes the scratch folder.

A request is one byte that carries the child's four file descriptors. The answers are
`("forked", pid)`, in the order of the requests, and `("exited", pid, code)`.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

import psutil

from specrunner.execute.process.messages import encode

PLAIN, TRAINING = b"p", b"t"
"""The requests. The first optimizer costs a second of imports, which only training should pay."""

_WORKER = "specrunner.execute.worker.start"
_PRELOADED = {
    PLAIN: "specrunner.execute.worker.tasks",
    TRAINING: "specrunner.execute.worker.rank",
}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def python_command(module: str, *arguments: object) -> list[str]:
    """Runs a module's `main` with this copy of specrunner, and without the working folder's modules."""
    root = str(Path(__file__).parents[3])
    code = (
        f"import sys; sys.path.append({root!r}); import {module} as m; sys.path.pop(); m.main(*sys.argv[1:])"
    )
    return [sys.executable, "-P", "-c", code, *map(str, arguments)]


def main(descriptor: str, start_method: str, scratch: str) -> NoReturn:
    """Serves requests on the socket `descriptor` until it is told to end, or the main process dies."""
    server = _Server(socket.socket(fileno=int(descriptor)), start_method == "fork")
    signal.signal(signal.SIGTERM, lambda *_: server.shut_down(None))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    server.preload(PLAIN)
    with contextlib.suppress(ConnectionError):
        server.serve()
    # The main process asks a server to end with SIGTERM, so a closed connection means that it has died.
    server.shut_down(scratch)


class _Server:
    def __init__(self, connection: socket.socket, forks: bool) -> None:
        self.connection = connection
        self.forks = forks
        self.children: set[int] = set()
        self.wake_up, self.waker = socket.socketpair()
        self.waker.setblocking(False)

    def preload(self, request: bytes) -> None:
        if self.forks and _PRELOADED[request] not in sys.modules:
            # Collections during the imports free nothing, and later ones would copy every shared page.
            gc.disable()
            importlib.import_module(_WORKER)
            importlib.import_module(_PRELOADED[request]).preload()
            # Each child invalidates these finders, and would copy a page of memory for every one.
            sys.path_importer_cache.clear()
            gc.freeze()
            gc.enable()

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        while True:
            ready, _, _ = select.select([self.connection, self.wake_up], [], [])
            if self.wake_up in ready:
                self.wake_up.recv(4096)
                self.reap()
            if self.connection in ready:
                request, descriptors, _, _ = socket.recv_fds(self.connection, 1, 4)
                if not request:
                    return
                self.preload(request)
                self.fork(descriptors)

    def fork(self, descriptors: list[int]) -> None:
        # Until the child has dropped our handler, a SIGTERM would make it end its siblings.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        if (pid := os.fork()) == 0:
            self.become_child(*descriptors)
        # Both sides set the group, so that it exists before either goes on.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        self.children.add(pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        for descriptor in descriptors:
            os.close(descriptor)
        self.connection.sendall(encode(("forked", pid)))

    def become_child(self, channel: int, stdout: int, stderr: int, stacks: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # What an op detaches stays under its worker, and comes to us only when that has ended.
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
            for own in (self.connection, self.wake_up, self.waker):
                own.close()
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            if self.forks:
                importlib.import_module(_WORKER).main(channel, stdout, stderr, stacks)
            else:
                os.execv(sys.executable, python_command(_WORKER, channel, stdout, stderr, stacks))
        except BaseException:
            sys.excepthook(*sys.exc_info())
            sys.stderr.flush()
        os._exit(1)

    def reap(self) -> None:
        ended = []
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] in self.children:
                    ended.append(found)
        for pid, _ in ended:
            self.children.remove(pid)
            kill_group(pid)
        if ended:
            self.end_orphans()
        for pid, status in ended:
            self.connection.sendall(encode(("exited", pid, os.waitstatus_to_exitcode(status))))

    def end_orphans(self) -> None:
        """Ends each process that we adopted. Its own children come to us in turn."""
        while orphans := [
            child.pid for child in psutil.Process().children() if child.pid not in self.children
        ]:
            for pid in orphans:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)

    def shut_down(self, scratch: str | None) -> NoReturn:
        while self.children:
            kill_group(self.children.pop())
        self.end_orphans()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def kill_group(leader: int) -> None:
    """Kills a process group, if it still exists."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
