"""One rank's place among its peers."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Seat:
    """As it stands, the seat of a process that trains alone."""

    devices: tuple[torch.device, ...]
    """One, or under `data_parallel` one for each replica."""
    rank: int = 0
    world_size: int = 1

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def in_group(self) -> bool:
        return False

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, as a new tensor outside the graph."""
        return tensor.detach().clone()

    def take_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        pass


class GroupSeat(Seat):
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
    """Or a process group on one host would listen on its public address."""
    name = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
