"""The backward as a function in its own right, whose gradient is the second derivative."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from specrunner.gradients.interface import Function, Operand
from specrunner.gradients.layouts import copy_with, strides_to_keep
from specrunner.gradients.site import Site, differentiate
from specrunner.gradients.subject import dense, is_variable


def backward_of(site: Site, incoming: Sequence[Tensor] | None = None) -> tuple[Function, list[Operand]]:
    """Return the map from operands and incoming gradients to gradients, and the operands for it."""
    subject = site.subject
    count = len(subject.operands)
    names = [block.name for block in subject.outputs]
    positions = [i for i, operand in enumerate(subject.operands) if is_variable(operand)]

    def backward(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        inputs = [tensors[i] for i in positions]
        # An op that works in place gets copies, so that the gradient is taken for what went in.
        handed = [copy_with(tensor, strides_to_keep(tensor)) for tensor in tensors[:count]]
        outputs = subject.function(handed)
        roots = [dense(outputs[name]) for name in names]
        seeds = [u.to(y.dtype) for u, y in zip(tensors[count:], roots, strict=True)]
        gradients = differentiate(roots, inputs, seeds, graph=True)
        return {
            f"grad({subject.operands[i].name})": torch.zeros_like(x) if gradient is None else gradient
            for i, x, gradient in zip(positions, inputs, gradients, strict=True)
        }

    if incoming is None:
        u = site.draw_u() / 2
        incoming = [block.build(u).requires_grad_() for block in subject.outputs]
    extra = [Operand(f"incoming({n})", u, u.requires_grad) for n, u in zip(names, incoming, strict=True)]
    return backward, [*subject.operands, *extra]
