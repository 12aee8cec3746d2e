"""A rank's process: joining a fresh process group, and meeting its peers through the supervisor."""

from __future__ import annotations

import datetime
import os
import socket
import threading
import traceback

import psutil
import torch
import torch.distributed as dist
from torch.distributed import FileStore, PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from specrunner.execute.rank_messages import Arrived, Assignment, Raised, Seating
from specrunner.execute.wire import Channel
from specrunner.execute.worker.start import end_output
from specrunner.execute.worker.state import apply_settings, use_threads
from specrunner.runtime.errors import BuildError, OpRaised, op_code
from specrunner.runtime.trial import Trial
from specrunner.training.context import ProcessGroupContext, use_loopback
from specrunner.training.rank import Rank
from specrunner.training.records import Record, Report, pack

_IN_GLOO = "gloo/transport/"
"""gloo raises plain `RuntimeError`s, which start with the path of its source file."""
_LEAST_TIME_TO_CONNECT = datetime.timedelta(seconds=30)
_HEAD_START = datetime.timedelta(seconds=0.3)
"""For the supervisor, which can say more about a stall than a collective's own timeout does."""


def serve(channel: Channel) -> None:
    seating: Seating = channel.receive()
    trials = take_up(seating.assignment)
    parallel = trials[0].setup.parallel
    assert parallel is not None

    def meet(place: str, record: Record | None = None) -> None:
        packed, tensors = pack(record) if record else (None, {})
        if last := isinstance(record, Report) and record.case == len(trials) - 1:
            end_output()
        channel.send(Arrived(place, packed, tuple(tensors), last))
        if wanted := channel.receive():
            channel.send({digest: tensors[digest] for digest in wanted})

    rank = Rank(trials, ProcessGroupContext(trials[0].devices, seating.rank, parallel.world_size), meet)
    try:
        _join(seating, parallel.world_size, datetime.timedelta(seconds=parallel.barrier_timeout))
        rank.run()
    except (Exception, SystemExit) as error:
        cause = (error.__cause__ or error) if isinstance(error, OpRaised | BuildError) else error
        in_collective = isinstance(cause, dist.DistError) or _IN_GLOO in str(cause)
        end_output()
        channel.send(Raised(rank.failure(error), _stack(cause), in_collective))
    # The supervisor ends all ranks together. One that left early would break the others' last collective.
    threading.Event().wait()


def take_up(assignment: Assignment) -> list[Trial]:
    use_threads(assignment.threads)
    apply_settings(assignment.setup.settings)
    devices = (torch.device(assignment.device),)
    return [Trial(case, assignment.setup, devices, assignment.draw) for case in assignment.cases]


def _join(seating: Seating, world_size: int, timeout: datetime.timedelta) -> None:
    rendezvous, patience = seating.rendezvous, max(timeout, _LEAST_TIME_TO_CONNECT)
    # Or NCCL's watchdog would end the process, where we want an exception.
    os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")
    store: Store
    with op_code("start of the process group"):
        if rendezvous.one_host:
            use_loopback()
        elif rendezvous.address and (interface := _interface_towards(rendezvous.address)):
            # gloo would go by the host's name, which often stands for loopback.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if rendezvous.address:
            store = PrefixStore(rendezvous.name, TCPStore(*rendezvous.address, timeout=patience))
        else:
            store = FileStore(rendezvous.name, world_size)
        dist.init_process_group(
            seating.backend, store=store, rank=seating.rank, world_size=world_size, timeout=patience
        )
        assert dist.group.WORLD is not None
        dist.group.WORLD.set_timeout(timeout + _HEAD_START)


def _interface_towards(address: tuple[str, int]) -> str | None:
    family, kind, _, _, target = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        # This only looks the route up, and sends nothing.
        probe.connect(target)
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next(
        (name for name, addresses in interfaces if any(each.address == own for each in addresses)), None
    )


def _stack(error: BaseException) -> str:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return "\n".join(f'  File "{frame.filename}", line {frame.lineno} in {frame.name}' for frame in frames)
