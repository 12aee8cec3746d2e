"""Sets up a new child's streams, import folders and device, and lists the machine's devices."""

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

import numpy as np
import torch
import torch.distributed as dist

from specrunner.execute.process.messages import END_OF_CASE, Channel, Machine, Ready, Start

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
        use_device(start.device)
        channel.send(Ready())
        entry(channel)
    except (EOFError, ConnectionError):
        pass
    # Nothing that happens while torch shuts down may change a verdict.
    os._exit(0)


def use_device(name: str) -> None:
    """Makes an accelerator the current one. Does nothing for `cpu`."""
    if name != "cpu":
        torch.accelerator.set_device_index(torch.device(name).index or 0)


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


def describe_machine(channel: Channel) -> None:
    """Sends a `Machine`. A process that has looked for GPUs cannot fork, so this one is thrown away."""
    versions = {"torch": str(torch.__version__), "numpy": np.__version__}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    backends = [name for name in ("gloo", "nccl") if dist.is_available() and dist.is_backend_available(name)]
    channel.send(Machine(versions, _accelerators(), tuple(backends)))


def _accelerators() -> dict[str, str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return {}
    module = torch.get_device_module(accelerator)
    name_of = getattr(module, "get_device_name", lambda _: accelerator.type)
    return {f"{accelerator.type}:{index}": name_of(index) for index in range(module.device_count())}
