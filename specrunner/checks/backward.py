"""Sending gradients back through an op's outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.build.errors import op_code
from specrunner.build.nested import tensors_in
from specrunner.build.seeds import derived_seed, stream
from specrunner.build.subject import Subject


def differentiable_outputs(output: Any) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors_in(output, "output").items() if tensor.requires_grad}


def random_gradient(tensor: Tensor, seed: int) -> Tensor:
    """Random, since the gradient of a plain sum is zero for softmax and the norms.

    It is the same for every device and dtype, up to the cast.
    """
    if tensor.is_nested:
        return torch.ones_like(tensor)
    shape = (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
    drawn = torch.as_tensor(stream(seed).standard_normal(shape), dtype=torch.float64)
    gradient = (
        (torch.view_as_complex(drawn) if tensor.is_complex() else drawn).to(tensor.dtype).to(tensor.device)
    )
    return gradient if tensor.layout is torch.strided else gradient.sparse_mask(_pattern(tensor))


def random_gradients(subject: Subject, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    seed, draw = subject.setup.seed, subject.draw
    return {name: random_gradient(tensor, derived_seed(seed, name, draw)) for name, tensor in outputs.items()}


def send_back(
    subject: Subject, outputs: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
) -> dict[str, Tensor | None]:
    """Runs the backward, and returns the gradient of each of the subject's variables."""
    variables = {name: tensor for name, tensor in subject.variables().items() if tensor.is_leaf}
    for variable in variables.values():
        variable.grad = None
    handed = [gradients[name] for name in outputs]
    # Not `autograd.grad`, which reentrant checkpointing refuses and which skips accumulation hooks.
    with op_code("backward"):
        _HandOver.apply(handed, *outputs.values()).backward()  # type: ignore[no-untyped-call]
    return {name: variable.grad for name, variable in variables.items()}


def random_backward(subject: Subject, output: Any) -> dict[str, Tensor | None]:
    """Gradients by name; empty when no output is in the graph."""
    outputs = differentiable_outputs(output)
    return send_back(subject, outputs, random_gradients(subject, outputs)) if outputs else {}


class _HandOver(torch.autograd.Function):
    """A scalar whose backward gives each output its gradient.

    Passing gradients to `backward` does the same, but imports sympy: half a second in every worker.
    """

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.zeros((), dtype=torch.float32, device=outputs[0].device)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


def _pattern(sparse: Tensor) -> Tensor:
    return sparse.detach().coalesce() if sparse.is_sparse else sparse.detach()
