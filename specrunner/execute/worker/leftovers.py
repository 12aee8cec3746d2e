"""What a case can leave in its process that only a new process gets rid of: patches, threads and limits."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import queue
import resource
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

from specrunner.execute.worker.patches import PATCHES

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM)
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
# Python's own, and the one that the compiler sets each time that it runs.
_USUAL_RECURSION_LIMITS = {1000, 2000}
_READERS: dict[str, Callable[[], object]] = {
    "a signal handler": lambda: [signal.getsignal(number) for number in _SIGNALS],
    "a timer": lambda: signal.getitimer(signal.ITIMER_REAL) != (0, 0),
    "a filter that makes warnings errors": lambda: [row for row in warnings.filters if row[0] == "error"],
    "a new first entry of `sys.path`": lambda: sys.path[:1],
    "a changed recursion limit": lambda: {sys.getrecursionlimit()} - _USUAL_RECURSION_LIMITS,
    "a trace or profile function": lambda: (sys.gettrace(), sys.getprofile()),
    "a changed resource limit": lambda: list(map(resource.getrlimit, _LIMITS)),
    "very many open files": lambda: _has_many_open_files(),
    "a changed priority": lambda: os.getpriority(os.PRIO_PROCESS, 0),
    "a garbage collector that is switched off": gc.isenabled,
}

# Their threads wait for work, and a new worker for each case would load a compiler or a model each time.
_OWNERS_OF_IDLE_THREADS = ("torch.", "tqdm.", "concurrent.", "multiprocessing.")
_WORK_OF_POOL_THREADS = {
    ("concurrent.futures.thread", "_worker"): "work_item",
    ("multiprocessing.pool", "worker"): "task",
    ("multiprocessing.pool", "_handle_tasks"): "taskseq",
}
"""For each loop of a thread pool, by module and name, the variable that holds what it is working on."""
# A thread that has handed over its result needs a moment to get back to waiting, or to end.
_SETTLE_POLLS, _SETTLE_POLL_SECONDS = 25, 0.001

_Changes: TypeAlias = tuple[list[str], list[str], set[threading.Thread]]
"""Patches, keys of `_READERS`, and threads."""
_IMPORT_SYSTEM: Any = importlib.import_module("importlib._bootstrap")


class Leftovers:
    """Finds what each case leaves behind. What a module sets up while it is imported does not count.

    A new worker would import that module again, and so each of its cases would cost a worker.
    """

    def __init__(self) -> None:
        self.found: list[str] = []
        """What the last case left, each as a phrase such as `a running thread`."""
        self.accept()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Fills `found` with what the block leaves behind."""
        self.found = []
        # Every form of import calls this for a module that is not loaded. No public hook sees an import end.
        load, thread = _IMPORT_SYSTEM._find_and_load, threading.get_ident()

        def load_and_accept(name: str, *arguments: Any) -> Any:
            if name in sys.modules or threading.get_ident() != thread:
                return load(name, *arguments)
            _IMPORT_SYSTEM._find_and_load = load
            before = self._changes()
            try:
                return load(name, *arguments)
            finally:
                self.accept(keeping=before)
                _IMPORT_SYSTEM._find_and_load = load_and_accept

        _IMPORT_SYSTEM._find_and_load = load_and_accept
        try:
            yield
        finally:
            _IMPORT_SYSTEM._find_and_load = load
            for _ in range(_SETTLE_POLLS):
                if _busy_threads() <= self._threads:
                    break
                time.sleep(_SETTLE_POLL_SECONDS)
            patches, changed, threads = self._changes()
            self.found = [f"a patch of `{name}`" for name in patches] + changed
            self.found += ["a running thread"] * bool(threads)

    def _changes(self) -> _Changes:
        changed = [name for name, read in _READERS.items() if read() != self._values[name]]
        return PATCHES.found(), changed, _busy_threads() - self._threads

    def accept(self, keeping: _Changes | None = None) -> None:
        """Takes the process as it is now for clean, apart from the changes in `keeping`."""
        patches, changed, threads = keeping or ([], [], set())
        PATCHES.accept(keeping=patches)
        self._values: dict[str, object] = {
            name: self._values[name] if name in changed else read() for name, read in _READERS.items()
        }
        self._threads = _busy_threads() - threads


def _has_many_open_files() -> bool:
    """Whether half of the descriptors are in use. A new one gets the lowest number that is free."""
    try:
        os.close(lowest := os.open("/", os.O_RDONLY))
    except OSError:
        return True
    return 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * lowest


def _busy_threads() -> set[threading.Thread]:
    # Newest first, since work moves from a pool's dispatching thread to its older ones.
    return {thread for thread in reversed(threading.enumerate()) if not _is_idle(thread)}


def _is_idle(thread: threading.Thread) -> bool:
    code: Any = vars(thread).get("_target") or type(thread)
    module = str(getattr(code, "__module__", ""))
    if variable := _WORK_OF_POOL_THREADS.get((module, getattr(code, "__name__", ""))):
        # The queue comes first, since work moves from there into the loop's variable.
        queues = vars(thread).get("_args", ())
        if any(isinstance(each, queue.SimpleQueue) and not each.empty() for each in queues):
            return False
        frame: FrameType | None = sys._current_frames().get(thread.ident or 0)
        while frame and frame.f_code is not code.__code__:
            frame = frame.f_back
        return frame is None or frame.f_locals.get(variable) is None
    return module.startswith(_OWNERS_OF_IDLE_THREADS)
