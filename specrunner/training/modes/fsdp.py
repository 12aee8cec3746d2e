"""`mode: fsdp`: the whole op is one unit of `fully_shard`, which suits tied and unused weights too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from specrunner.runtime.errors import op_code
from specrunner.runtime.subject import Subject
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Mode


class Fsdp(Mode):
    """Shards the op with `fully_shard`."""

    sharded = True

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        with op_code("FSDP wrapper"):
            # On a host with GPUs, the default mesh is theirs even for a case on the CPU.
            mesh = init_device_mesh(context.device.type, (context.world_size,))
            self._unit = fully_shard(self.replica, mesh=mesh)

    def wraps_whole_loss(self, calls_model: bool) -> bool:
        # Outside the forward, a penalty on `model.weight` would see one shard.
        return True

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        self._unit.set_requires_gradient_sync(last)
        yield

    def whole(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            return tensor
        with op_code("gathering of shards"), torch.no_grad():
            whole: Tensor = tensor.full_tensor()
        return whole

    def own_part(self, whole: Tensor, parameter: Tensor) -> Tensor:
        if not isinstance(parameter, DTensor) or not whole.dim():
            return whole
        part: Tensor = distribute_tensor(
            whole, parameter.device_mesh, parameter.placements, src_data_rank=None
        )
        return part

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        parameters = self.subject.parameters()
        gradients = {
            name: self.whole(each.grad) for name, each in parameters.items() if each.grad is not None
        }
        with op_code("gathering of shards"), torch.no_grad():
            self._unit.unshard()
        for name, gradient in gradients.items():
            self.subject.parameters()[name].grad = gradient
        yield
        self._unit.reshard()
