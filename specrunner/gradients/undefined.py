"""A backward must treat a gradient that never arrives as zero. Only the checks from Python ask for this."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from specrunner.gradients.function import copies_for, dense
from specrunner.gradients.interface import Function, GradientResult, Operand
from specrunner.gradients.linearization import differentiate
from specrunner.gradients.modules import ModuleFunction
from specrunner.gradients.outcomes import describe_error
from specrunner.gradients.strides import strides_to_keep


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
    """Torch's `check_undefined_grad`: fails a backward that does not treat None as zeros."""
    tensors = [o.tensor.detach().requires_grad_(o.differentiate) for o in operands]
    function = ModuleFunction.of(function)
    copies = copies_for(function, tensors, list(map(strides_to_keep, tensors)))
    leaves = [c if c.is_leaf else t for t, c in zip(tensors, copies, strict=True) if t.requires_grad]
    with function.slots.holding(copies):
        outputs = [dense(y) for y in function.bare(copies).values() if y.requires_grad]
        return _withhold_gradients(outputs, leaves, second=second)


def _withhold_gradients(
    outputs: list[Tensor], leaves: list[Tensor], *, second: bool
) -> GradientResult | None:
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
            if _refuses_zeros_too(outputs, leaves):
                return None
            return _failure("raises", describe_error(error))
        if any(g is not None and dense(g).nan_to_num().any() for g in gradients):
            return _failure("returns a gradient that is not zero")
    return None


def _refuses_zeros_too(outputs: list[Tensor], leaves: list[Tensor]) -> bool:
    """Reentrant checkpointing refuses `autograd.grad` itself, which says nothing about None."""
    try:
        differentiate(outputs, leaves, [torch.zeros_like(y) for y in outputs])
    except Exception:
        return True
    return False


def _failure(what: str, *details: str) -> GradientResult:
    advice = "It must treat None as zeros. `check_undefined_grad=False` skips this."
    return GradientResult(
        "failed", f"The backward {what} when an incoming gradient is None.", (*details, advice)
    )
