"""The processes of a rank group: its ranks, and the one that evaluates their records."""

from __future__ import annotations

import datetime
import importlib
import os
import socket
import threading
import traceback

import psutil
import torch
import torch.distributed as dist
from torch.distributed import FileStore, PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from specrunner.core.checks import BUILT_IN
from specrunner.core.modes import TRAINING_MODES
from specrunner.execute.process.messages import Channel, Ready
from specrunner.execute.ranks.messages import (
    Assignment,
    AtBarrier,
    BarrierRecords,
    RankAssignment,
    RankFailed,
)
from specrunner.execute.worker.patches import PATCHES
from specrunner.execute.worker.start import end_output
from specrunner.execute.worker.state import apply_settings, use_threads
from specrunner.runtime.errors import BuildError, OpRaised, op_code
from specrunner.runtime.torch_internals import preload_for_training
from specrunner.runtime.trial import Trial
from specrunner.training.context import TIME_TO_CONNECT, ProcessGroupContext, use_loopback
from specrunner.training.evaluation import Evaluators
from specrunner.training.modes import mode_named
from specrunner.training.rank import Rank
from specrunner.training.records import Record, Report, pack, unpack

_IN_GLOO = "gloo/transport/"
"""gloo raises plain `RuntimeError`s, which start with the path of its source file."""
_HEAD_START = datetime.timedelta(seconds=0.3)
"""For the supervisor, which can say more about a stall than a collective's own timeout does."""
_TIME_FOR_THE_WATCHDOG = datetime.timedelta(seconds=1)
"""Under nccl a waiting rank may stand at any line, so only its watchdog can tell it from a late one."""


def preload() -> None:
    """Imports what a training needs. The fork server calls it once, so that no rank pays for that."""
    preload_for_training()
    for mode in TRAINING_MODES:
        mode_named(mode)
    for manifest in BUILT_IN.values():
        if manifest.judges_training:
            importlib.import_module(manifest.module)
    PATCHES.accept()


def serve_rank(channel: Channel) -> None:
    """Joins a fresh process group and trains, stopping at each of the supervisor's barriers."""
    assigned: RankAssignment = channel.receive()
    trials = _prepare_trials(assigned.assignment)
    parallel = trials[0].setup.parallel
    assert parallel is not None

    def barrier(place: str, record: Record | None = None) -> None:
        if assigned.backend == "nccl":
            # Its collectives are only queued, and a rank with one that never ends must not look finished.
            with op_code("last kernel"):
                torch.accelerator.synchronize()
        packed, tensors = pack(record) if record else (None, {})
        if last := isinstance(record, Report) and record.case == len(trials) - 1:
            end_output()
        channel.send(AtBarrier(place, packed, tuple(tensors), last))
        if wanted := channel.receive():
            channel.send({digest: tensors[digest] for digest in wanted})

    context = ProcessGroupContext(
        trials[0].devices,
        assigned.rank,
        parallel.world_size,
        folder=assigned.assignment.folder,
        resumes=assigned.assignment.resumes,
        axes=parallel.axes,
        timeout=collective_timeout(assigned.backend, parallel.barrier_timeout),
    )
    rank = Rank(trials, context, barrier)
    try:
        _join(assigned, parallel.world_size, context.timeout)
        rank.run()
    except (Exception, SystemExit) as error:
        cause = (error.__cause__ or error) if isinstance(error, OpRaised | BuildError) else error
        in_collective = isinstance(cause, dist.DistError) or _IN_GLOO in str(cause)
        end_output()
        channel.send(RankFailed(rank.failure(error), _stack(cause), in_collective))
    # The supervisor ends all ranks together. One that left early would break the others' last collective.
    threading.Event().wait()


def serve_evaluator(channel: Channel) -> None:
    """Judges the ranks' records. It is in no process group, so the op runs here as it does alone."""
    evaluator = Evaluators(_prepare_trials(channel.receive()))
    while isinstance(message := channel.receive(), BarrierRecords):
        evaluator.take(unpack(message.records, message.tensors))
        channel.send(Ready())
    end_output()
    channel.send(evaluator.verdicts(message.failure))


def collective_timeout(backend: str, barrier_seconds: float) -> datetime.timedelta:
    """How long a collective waits, for the `barrier_timeout` that the supervisor waits."""
    timeout = datetime.timedelta(seconds=barrier_seconds)
    return max(timeout - _TIME_FOR_THE_WATCHDOG, timeout / 2) if backend == "nccl" else timeout + _HEAD_START


def _prepare_trials(assignment: Assignment) -> list[Trial]:
    use_threads(assignment.threads)
    apply_settings(assignment.setup.settings)
    devices = (torch.device(assignment.device),)
    return [Trial(case, assignment.setup, devices, assignment.draw) for case in assignment.cases]


def _join(assigned: RankAssignment, world_size: int, timeout: datetime.timedelta) -> None:
    rendezvous, time_to_connect = assigned.rendezvous, max(timeout, TIME_TO_CONNECT)
    # After a timeout NCCL's watchdog ends the process, but by default first waits a minute for a dump.
    os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "50")
    store: Store
    with op_code("start of the process group"):
        if rendezvous.one_host:
            use_loopback()
        elif rendezvous.address and (interface := _interface_towards(rendezvous.address)):
            # gloo would go by the host's name, which often stands for loopback.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if rendezvous.address:
            store = PrefixStore(rendezvous.name, TCPStore(*rendezvous.address, timeout=time_to_connect))
        else:
            store = FileStore(rendezvous.name, world_size)
        dist.init_process_group(
            assigned.backend, store=store, rank=assigned.rank, world_size=world_size, timeout=time_to_connect
        )
        assert dist.group.WORLD is not None
        dist.group.WORLD.set_timeout(timeout)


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
