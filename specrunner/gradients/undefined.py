"""torch's `check_undefined_grad`: a backward must treat a gradient that never arrives as zero."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from specrunner.gradients.interface import Function, Operand
from specrunner.gradients.layouts import copy_with, strides_to_keep
from specrunner.gradients.result import GradientResult
from specrunner.gradients.site import differentiate
from specrunner.gradients.subject import dense
from specrunner.gradients.wording import describe_error


class _Withhold(torch.autograd.Function):
    """Sends back no gradient at all, as an op does that has no use for one of its inputs."""

    @staticmethod
    def forward(ctx: Any, y: Tensor) -> Tensor:
        return torch.zeros((), device=y.device)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        return None


_withhold: Callable[[Tensor], Tensor] = _Withhold.apply


@torch.enable_grad()
def check_undefined_gradients(
    function: Function, operands: Sequence[Operand], *, second: bool = False
) -> GradientResult | None:
    tensors = [o.tensor.detach().requires_grad_(o.differentiate) for o in operands]
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    copies = [copy_with(tensor, strides_to_keep(tensor)) for tensor in tensors]
    outputs = [dense(y) for y in function(copies).values() if y.requires_grad]
    if second:
        incoming = [torch.ones_like(y, requires_grad=True) for y in outputs]
        gradients = differentiate(outputs, leaves, incoming, graph=True)
        outputs = [dense(g) for g in gradients if g is not None and g.requires_grad]
        leaves += incoming
    # All are withheld together, and then each alone while the others get zeros.
    everything = range(len(outputs))
    for withheld in [everything, *([i] for i in everything if len(outputs) > 1)]:
        roots = [_withhold(y) if i in withheld else y for i, y in enumerate(outputs)]
        try:
            gradients = differentiate(roots, leaves, [torch.zeros_like(root) for root in roots])
        except Exception as error:
            return _failure("raises", describe_error(error))
        if any(g is not None and dense(g).nan_to_num().any() for g in gradients):
            return _failure("returns a gradient that is not zero")
    return None


def _failure(what: str, *details: str) -> GradientResult:
    advice = "It must treat None as zeros. `check_undefined_grad=False` skips this."
    return GradientResult(
        "failed", f"The backward {what} when an incoming gradient is None.", (*details, advice)
    )
