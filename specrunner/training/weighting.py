"""Weighting a rank's loss by the size of its slice, also inside a step that the user wrote."""

from __future__ import annotations

import math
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
        self._loss: float | None = None
        """The sum of the losses that a backward has started from."""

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
        if func is dist.all_reduce and _is_sum_of_one_number(args[0], kwargs["op"]):
            self._see_sum(args[0])
        elif func in _BACKWARDS and kwargs.get(_BACKWARDS[func]) is None:
            args = (map_tensors(self._weighted, args[0], ""), *args[1:])
        return func(*args, **kwargs)

    def _weighted(self, _: str, loss: Tensor) -> Tensor:
        if loss.numel() == 1 and loss.is_floating_point():
            self._loss = (self._loss or 0.0) + loss.item()
        return loss * self.weight

    def _see_sum(self, term: Tensor) -> None:
        number = term.item()
        if self._loss is None:
            if float(number).is_integer() and not term.requires_grad:
                self.weight = self._part.even_weight
        elif term.is_floating_point() and (
            math.isnan(number) or math.isclose(number, self._loss, rel_tol=1e-5)
        ):
            # The step averages its loss over the ranks, to report it.
            term.detach().fill_(self.of(number))


_BACKWARDS: dict[Any, str] = {Tensor.backward: "gradient", torch.autograd.backward: "grad_tensors"}
"""With the argument that is left out where the backward starts at a loss."""


def _is_sum_of_one_number(tensor: Tensor, op: Any) -> bool:
    return op in (dist.ReduceOp.SUM, dist.ReduceOp.AVG) and tensor.numel() == 1 and not tensor.is_complex()
