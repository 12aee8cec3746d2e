"""A rank's number, world size and devices, and how it sums a tensor with its peers."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from specrunner.core.modes import DATA_AXIS

TIME_TO_CONNECT = timedelta(seconds=30)
"""The least that a new process group gets, however short the timeout of its collectives."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class RankContext:
    """A rank's number, world size and devices. This base class is for a process that trains alone."""

    devices: tuple[torch.device, ...]
    """One, or under `data_parallel` one for each replica."""
    rank: int = 0
    world_size: int = 1
    folder: str = field(default="", kw_only=True)
    """For checkpoints. All ranks have the same one, if a check needs it."""
    resumes: bool = field(default=False, kw_only=True)
    """These ranks only resume from what another group has saved in `folder`."""

    @property
    def device(self) -> torch.device:
        """The rank's first device."""
        return self.devices[0]

    @property
    def in_group(self) -> bool:
        """Whether there is a process group."""
        return False

    @property
    def along_data(self) -> RankContext:
        """This rank among those that share out the batch."""
        return self

    def gathered(self, value: Value) -> list[Value]:
        """Each rank's value. It is pickled, so its tensors should be on the CPU."""
        return [value]

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, as a new tensor outside the graph."""
        return tensor.detach().clone()

    def take_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        """Overwrites the tensors with those of rank 0."""

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """From now on, averages their gradients over the ranks after each backward."""

        @torch.no_grad()
        def average(parameter: Any) -> None:
            if parameter.grad.is_sparse:
                parameter.grad = self.total(parameter.grad) / self.world_size
                return
            own = parameter.grad.to_local() if hasattr(parameter.grad, "to_local") else parameter.grad
            own.copy_(self.total(own) / self.world_size)

        for parameter in parameters:
            if parameter.requires_grad and self.world_size > 1:
                parameter.register_post_accumulate_grad_hook(average)


@dataclass(frozen=True)
class ProcessGroupContext(RankContext):
    """A rank of a process group."""

    axes: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """The sizes of the mesh's axes."""
    timeout: timedelta = field(default=TIME_TO_CONNECT, kw_only=True)
    """Of each collective."""
    group: dist.ProcessGroup | None = field(default=None, kw_only=True)
    """`None` is the default group."""

    @property
    def in_group(self) -> bool:
        return True

    @cached_property
    def mesh(self) -> DeviceMesh:
        """The ranks as a mesh. `init_device_mesh` would give its groups a timeout of half an hour."""
        ranks = torch.arange(self.world_size, device="cpu").view(*self.axes.values())
        groups = [self._group_along(ranks.movedim(axis, -1)) for axis in range(ranks.dim())]
        return DeviceMesh.from_group(groups, self.device.type, ranks, mesh_dim_names=tuple(self.axes))

    @cached_property
    def along_data(self) -> RankContext:
        if len(self.axes) == 1 and DATA_AXIS in self.axes:
            return self
        if DATA_AXIS not in self.axes:
            return RankContext(self.devices)
        size, group = self.axes[DATA_AXIS], self.mesh.get_group(DATA_AXIS)
        return ProcessGroupContext(self.devices, group.rank(), size, axes={DATA_AXIS: size}, group=group)

    def gathered(self, value: Value) -> list[Value]:
        values = [value] * self.world_size
        dist.all_gather_object(values, value, self.group)
        return values

    def total(self, tensor: Tensor) -> Tensor:
        order = None if tensor.is_sparse else torch.contiguous_format
        total = tensor.detach().clone(memory_format=order)
        dist.all_reduce(total, group=self.group)
        return total

    @torch.no_grad()
    def take_from_rank_zero(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            received = tensor.detach().contiguous()
            dist.broadcast(received, group=self.group, group_src=0)
            tensor.copy_(received)

    def _group_along(self, ranks: Tensor) -> Any:
        """This rank's group, of those that the last axis of `ranks` lists."""
        if ranks.shape[-1] == self.world_size:
            return dist.group.WORLD
        rows = ranks.reshape(-1, ranks.shape[-1]).tolist()
        # Every rank must take part in making every group.
        groups = [dist.new_group(row, max(self.timeout, TIME_TO_CONNECT)) for row in rows]
        own = next(group for group, row in zip(groups, rows, strict=True) if self.rank in row)
        own.set_timeout(self.timeout)
        return own


def use_loopback() -> None:
    """Keeps a process group on one host from listening on the host's public address."""
    name = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
