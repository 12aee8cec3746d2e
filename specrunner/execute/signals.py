"""Catches Ctrl-C and SIGTERM during a run, and notices when the main thread cannot act on a SIGTERM."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator

from specrunner.execute.interface import STOP_SIGNALS

# `docker stop` and GitHub Actions send SIGKILL after about ten, and the reports must be written by then.
_PATIENCE_SECONDS = 3
_wakers: list[socket.socket] = []


@contextlib.contextmanager
def catching_signals(interrupt: Callable[[int], None], overdue: Callable[[], None]) -> Iterator[None]:
    """Calls `interrupt` for each signal, and `overdue` in another thread if the block outlasts a SIGTERM.

    Python runs a handler only between two steps of the main thread, and one step can be a kernel that takes
    an hour. But it writes the signal's number to its wake-up descriptor at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    listener, waker = socket.socketpair()
    waker.setblocking(False)
    ended = threading.Event()

    def watch() -> None:
        while numbers := listener.recv(64):
            if signal.SIGTERM in numbers and not ended.wait(_PATIENCE_SECONDS):
                overdue()

    watcher = threading.Thread(target=watch, name="specrunner signals", daemon=True)
    watcher.start()
    _wakers.append(waker)
    previous_waker = signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    previous = {each: signal.signal(each, lambda number, _: interrupt(number)) for each in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_waker)
        _wakers.remove(waker)
        ended.set()
        with listener, waker:
            waker.shutdown(socket.SHUT_WR)
            watcher.join()


def _forget_waker() -> None:
    """A signal to a process that an op has forked is not meant for the run."""
    if _wakers:
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_forget_waker)
