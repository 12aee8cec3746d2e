"""How a kernel of this benchmark is described: its inputs, its plain reference, and its bugs.

A kernel computes in float32 and rounds its results once, as a fused GPU kernel does. Its reference is
eager torch in the case's dtype. The keyword `bug` switches on one of the mistakes that it lists.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Draw = Callable[[], Tensor]


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: dict[str, Draw]
    weights: dict[str, Draw]
    """Passed after the inputs. A kernel that has any is tested as a module that holds them."""
    bugs: Sequence[str]
    rounding_bugs: Sequence[str]
    """Bugs that leave the function as it is and lose accuracy in half precision."""


KERNELS: list[Kernel] = []


def kernel(
    reference: Callable[..., Any],
    bugs: Sequence[str] = (),
    rounding_bugs: Sequence[str] = (),
    weights: dict[str, Draw] | None = None,
    **inputs: Draw,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__.replace("_", " ")
        KERNELS.append(Kernel(name, function, reference, inputs, weights or {}, bugs, rounding_bugs))
        return function

    return register


def normal(*shape: int, mean: float = 0.0, std: float = 1.0) -> Draw:
    return lambda: torch.randn(shape) * std + mean


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> Draw:
    return lambda: torch.rand(shape) * (high - low) + low


def integers(*shape: int, high: int) -> Draw:
    return lambda: torch.randint(high, shape)


def running_sum(terms: Tensor, dtype: torch.dtype) -> Tensor:
    """Sum over the first axis in an accumulator of this dtype, as atomic adds to a half tensor do."""
    total, *rest = terms.to(dtype).unbind()
    for term in rest:
        total = total + term
    return total
