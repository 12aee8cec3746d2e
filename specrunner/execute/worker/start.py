"""Sets up a new child's streams, import folders and device."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import importlib
import io
import os
import pkgutil
import signal
import socket
import sys
from typing import NoReturn

from specrunner.execute.process.messages import END_OF_CASE, Channel, Ready, Start
from specrunner.execute.worker.devices import keep_optimizers_off_accelerators, open_device

_C_LIBRARY = ctypes.CDLL(None)
_pipes: dict[int, int] = {}
"""Our own descriptors for stdout and stderr, which hold even if an op closes or redirects 1 and 2."""


def main(*descriptors: int | str) -> NoReturn:
    """Runs the entry that the first message names. The descriptors: channel, stdout, stderr and stacks."""
    connection, _pipes[1], _pipes[2], stacks = map(int, descriptors)
    for descriptor in (connection, stacks, *_pipes.values()):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    for stream in (sys.stdout, sys.stderr):
        # A crash must not take the last lines that were printed with it.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    channel = Channel(socket.socket(fileno=connection))
    try:
        start: Start = channel.receive()
        entry = pkgutil.resolve_name(start.entry)
        sys.path[:0] = start.import_paths
        importlib.invalidate_caches()
        channel.send(Ready())
        if start.device == "cpu":
            keep_optimizers_off_accelerators()
        else:
            channel.send(open_device(start.device))
        entry(channel)
    except (EOFError, ConnectionError):
        pass
    # Nothing that happens while torch shuts down may change a verdict.
    os._exit(0)


def end_output() -> None:
    """Marks the end of a case's output."""
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    # What an extension printed with `printf` would otherwise wait in a buffer, for some later case.
    _C_LIBRARY.fflush(None)
    for (standard, pipe), stream in zip(_pipes.items(), (sys.stdout, sys.stderr), strict=True):
        os.dup2(pipe, standard)
        # The op may have closed the stream, or detached its buffer.
        with contextlib.suppress(ValueError):
            if stream:
                stream.flush()
        os.write(pipe, END_OF_CASE)
