"""A rank's number, world size and devices, and how it sums a tensor with its peers."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class RankContext:
    """A rank's number, world size and devices. This base class is for a process that trains alone."""

    devices: tuple[torch.device, ...]
    """One, or under `data_parallel` one for each replica."""
    rank: int = 0
    world_size: int = 1

    @property
    def device(self) -> torch.device:
        """The rank's first device."""
        return self.devices[0]

    @property
    def in_group(self) -> bool:
        """Whether there is a process group."""
        return False

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, as a new tensor outside the graph."""
        return tensor.detach().clone()

    def take_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites the tensors with those of rank 0."""


class ProcessGroupContext(RankContext):
    """A rank of the default process group."""

    @property
    def in_group(self) -> bool:
        return True

    def total(self, tensor: Tensor) -> Tensor:
        total = tensor.detach().clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @torch.no_grad()
    def take_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            received = tensor.detach().contiguous()
            dist.broadcast(received, 0)
            tensor.copy_(received)


def use_loopback() -> None:
    """Keeps a process group on one host from listening on the host's public address."""
    name = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)


class SimulatedGroup:
    """Ranks as threads of one process, which run one at a time and meet only to sum a tensor."""

    def __init__(self, device: torch.device, world_size: int) -> None:
        self.contexts = [_SimulatedRank((device,), rank, world_size, self) for rank in range(world_size)]
        self._turn = threading.Lock()
        self._terms: dict[int, Tensor] = {}
        self._total = torch.empty(0)
        self._barrier = threading.Barrier(world_size, self._add_up)

    def run(self, parts: Sequence[Callable[[], object]]) -> None:
        """Runs one function for each context, and raises what the first that failed has raised."""
        with ThreadPoolExecutor(len(parts)) as threads:
            errors = [each.exception() for each in [threads.submit(self._run, part) for part in parts]]
        if error := next((each for each in errors if each and not _is_left_waiting(each)), None):
            raise error

    def total(self, rank: int, tensor: Tensor) -> Tensor:
        """Waits for every rank's tensor, and returns their sum."""
        self._terms[rank] = tensor.detach()
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()
        return self._total.clone()

    def _add_up(self) -> None:
        self._total = torch.stack([self._terms[rank] for rank in sorted(self._terms)]).sum(0)

    def _run(self, part: Callable[[], object]) -> None:
        # A GPU has one thread for all backwards, and a context that waited in it would hold up the others.
        with self._turn, torch.autograd.set_multithreading_enabled(False):
            try:
                part()
            except BaseException:
                self._barrier.abort()
                raise


@dataclass(frozen=True)
class _SimulatedRank(RankContext):
    group: SimulatedGroup = field(default=None)  # type: ignore[assignment]

    def total(self, tensor: Tensor) -> Tensor:
        return self.group.total(self.rank, tensor)


def _is_left_waiting(error: BaseException) -> bool:
    return isinstance(getattr(error, "error", error), threading.BrokenBarrierError)
