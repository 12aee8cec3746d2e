"""Right ops of two matrices, and ways to plant a fault in their backward."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Op = Callable[[Tensor, Tensor], Tensor]
Pull = Callable[[Tensor], tuple[Tensor, ...]]
Backward = Callable[[Pull, Tensor], tuple[Tensor, ...]]

OPS: dict[str, Op] = {
    "elementwise product": lambda x, y: x.sin() * y,
    "elementwise gelu": lambda x, y: F.gelu(x) + y.square(),
    "reducing sum": lambda x, y: (x * y).tanh().sum(),
    "reducing logsumexp": lambda x, y: (x + y.sin()).logsumexp(1),
    "dense matmul": lambda x, y: x.T @ y,
    "dense layer norm": lambda x, y: F.layer_norm(x + y.sin(), x.shape[1:]),
}
KINDS = ("entry", "row", "sign", "factor", "dropped", "transposed", "swapped")


@dataclass
class Mutant:
    function: Op
    inputs: tuple[Tensor, Tensor]
    entry: tuple[tuple[int, ...], tuple[int, ...]] | None
    """For a fault in one entry of the Jacobian: its index in the output, and in the first input."""


def plant(op: Op, shape: tuple[int, int], kind: str, seed: int) -> Mutant:
    picks, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    x, y = (torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for _ in range(2))
    # From three times rtol to 100%, either way.
    error = picks.choice((-1, 1)) * 10 ** picks.uniform(-2.5, 0)
    output = op(x, y)
    row, column, slope = _visible_entry(output, x, error, picks)

    def backward(pull: Pull, gradient: Tensor) -> tuple[Tensor, ...]:
        if kind == "row":
            gradient = gradient.clone()
            gradient[row] *= 1 + error
        first, second = pull(gradient)
        if kind == "entry":
            first = first.clone()
            first[column] += error * slope * gradient[row]
        elif kind == "transposed":
            first = first.T.reshape(shape)
        elif kind == "swapped":
            first, second = second, first
        elif kind != "row":
            first = first * {"sign": -1, "factor": 1 + error, "dropped": 0}[kind]
        return first, second

    return Mutant(_with_backward(op, backward), (x, y), (row, column) if kind == "entry" else None)


def _visible_entry(
    output: Tensor, x: Tensor, error: float, picks: random.Random
) -> tuple[tuple[int, ...], tuple[int, ...], float]:
    """Pick an entry that is large enough for this relative error to lie outside the default tolerance."""
    while True:
        row = tuple(picks.randrange(size) for size in output.shape)
        (slopes,) = torch.autograd.grad(output[row], x, retain_graph=True)
        visible = (slopes.abs() * (abs(error) - 1e-3) > 2e-5).nonzero()
        if len(visible):
            column = tuple(visible[picks.randrange(len(visible))].tolist())
            return row, column, slopes[column].item()


def _with_backward(op: Op, backward: Backward) -> Op:
    """The backward is opaque, as a hand-written kernel is: it cannot be differentiated."""

    class Faulty(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Tensor:
            with torch.enable_grad():
                ctx.inputs = [tensor.detach().requires_grad_() for tensor in inputs]
                ctx.output = op(*ctx.inputs)
            return ctx.output.detach()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
            return backward(
                lambda g: torch.autograd.grad(ctx.output, ctx.inputs, g, retain_graph=True), gradient
            )

    return Faulty.apply
