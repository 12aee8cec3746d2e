"""What the modes that shard tensors over a device mesh have in common."""

from __future__ import annotations

from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from specrunner.runtime.errors import op_code
from specrunner.training.context import ProcessGroupContext
from specrunner.training.modes.base import Mode


class Sharded(Mode):
    """Some of the op's tensors are `DTensor`s."""

    sharded = True
    context: ProcessGroupContext

    def whole(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            return tensor
        with op_code("gathering of shards"):
            whole: Tensor = tensor.full_tensor()
        return whole

    def copy(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            return tensor.clone()
        # The first `clone` of a `DTensor` of each shape takes milliseconds, to work out how it is sharded.
        own, mesh = tensor.to_local().clone(), tensor.device_mesh
        return DTensor.from_local(own, mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride())

    def own_part(self, whole: Tensor, parameter: Tensor) -> Tensor:
        if not isinstance(parameter, DTensor) or whole.shape != parameter.shape or not whole.dim():
            return whole
        part: Tensor = distribute_tensor(
            whole, parameter.device_mesh, parameter.placements, src_data_rank=None
        )
        return part
