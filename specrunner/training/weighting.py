"""Weighting a rank's loss by the size of its slice, also inside a step that the user wrote."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode

from specrunner.runtime.nested import map_tensors
from specrunner.training.batches import Slice


class Weighting(TorchFunctionMode):
    """The factor on the loss of one slice.

    Code that sums a count over the ranks divides by the whole batch's count, so it has weighted itself.
    """

    def __init__(self, part: Slice) -> None:
        super().__init__()
        self._part = part
        self.weight = part.weight

    def watching(self) -> AbstractContextManager[object]:
        """Around the user's code. Inside, a backward from a loss is weighted."""
        return self if self._part.weight != self._part.even_weight else nullcontext()

    def of(self, loss: float) -> float:
        """The weighted loss. The mean of an empty slice is NaN, and counts for nothing."""
        return loss * self.weight if self.weight else 0.0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is dist.all_reduce and _is_sum_of_counts(args[0], kwargs["op"]):
            self.weight = self._part.even_weight
        elif func in _BACKWARDS and kwargs.get(_BACKWARDS[func]) is None:
            args = (map_tensors(lambda _, loss: loss * self.weight, args[0], ""), *args[1:])
        return func(*args, **kwargs)


_BACKWARDS: dict[Any, str] = {Tensor.backward: "gradient", torch.autograd.backward: "grad_tensors"}
"""With the argument that is left out where the backward starts at a loss."""


def _is_sum_of_counts(tensor: Tensor, op: Any) -> bool:
    if op not in (dist.ReduceOp.SUM, dist.ReduceOp.AVG) or tensor.numel() != 1 or tensor.is_complex():
        return False
    return not tensor.requires_grad and float(tensor).is_integer()
