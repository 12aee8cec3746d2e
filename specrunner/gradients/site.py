"""The function at one point: its value there, and its backward."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from specrunner.gradients.coordinates import Block
from specrunner.gradients.layouts import copy_with, strides_for
from specrunner.gradients.randomness import draw_probe
from specrunner.gradients.subject import Subject, read
from specrunner.gradients.vectors import Vector, only, peak

Evaluate = Callable[[Vector], Vector]


class Site:
    """One forward pass, whose graph is kept for any number of backward passes."""

    def __init__(self, subject: Subject, x: Vector, leaves: list[Tensor], outputs: Mapping[str, Tensor]):
        self.subject = subject
        self.x = x
        self._leaves = leaves
        self._outputs = subject.watched(outputs)
        self.y = read(self._outputs)
        # An infinite output (a masked logit, usually) has no slope, and is left out.
        self.infinite = np.flatnonzero(np.isinf(self.y))
        self.y[self.infinite] = 0.0
        self.n, self.m = len(x), len(self.y)
        self.unreached: set[Block] = set()
        """The variables for which the last backward gave no gradient at all."""
        self._reusable = True
        self._scales: dict[Block, dict[Block, float]] = {}

    @classmethod
    def at(cls, subject: Subject, x: Vector) -> Self:
        leaves = subject.leaves_at(x)
        return cls(subject, x, leaves, subject.call(leaves))

    def draw_u(self) -> Vector:
        return draw_probe(self.subject.generator, self.m)

    def draw_v(self) -> Vector:
        return draw_probe(self.subject.generator, self.n)

    def value(self, x: Vector) -> Vector:
        y = self.subject.value(x)
        if self.infinite.size:
            y[self.infinite] = 0.0
        return y

    def push(self, v: Vector) -> Vector:
        """Return Jv, as forward mode has it."""
        v = v.copy()
        v[self.subject.pinned] = 0.0
        slopes = self.subject.push(self.x, v)
        slopes[self.infinite] = 0.0
        return slopes

    def pull(self, u: Vector) -> Vector:
        """Return uᵀJ, as the backward has it."""
        subject = self.subject
        gradients = self._backward(u)
        self.unreached = {b for b, g in zip(subject.variables, gradients, strict=True) if g is None}
        pulled = np.concatenate(
            [
                np.zeros(block.size) if gradient is None else block.read_gradient(gradient)
                for block, gradient in zip(subject.variables, gradients, strict=True)
            ]
        )
        if subject.pinned.size:
            pulled[subject.pinned] = 0.0
        return pulled if subject.gradient_scale == 1 else pulled / subject.gradient_scale

    def transposed_pulls(self, directions: Sequence[Vector]) -> list[Vector]:
        """Return Jv for each v, as the backward has it, by differentiating it with respect to u."""
        incoming = [tensor.requires_grad_() for tensor in self._incoming(self.draw_u())]
        gradients = self._differentiate(
            self._outputs, self._leaves, [u.clone() for u in incoming], graph=True
        )
        self.subject.calls.backward += 1 + len(directions)
        pushed = []
        for v in directions:
            slopes = self._differentiate(
                gradients, incoming, [block.build(v) for block in self.subject.variables]
            )
            pairs = zip(incoming, slopes, strict=True)
            pushed.append(read([torch.zeros_like(u) if slope is None else slope for u, slope in pairs]))
            pushed[-1][self.infinite] = 0.0
        return pushed

    def scale(self, output: Block, variable: Block) -> float:
        """Estimate the largest entry in one block of the Jacobian, as the backward has it."""
        if output not in self._scales:
            gradient = self.pull(only(self.draw_u(), output.span))
            self._scales[output] = {
                block: entry_scale(gradient[block.span], output.size) for block in self.subject.variables
            }
        return self._scales[output][variable]

    def _backward(self, u: Vector) -> Sequence[Tensor | None]:
        subject = self.subject
        subject.calls.backward += 1
        if self._reusable:
            try:
                return self._differentiate(self._outputs, self._leaves, self._incoming(u))
            except Exception:
                # Training never notices a backward that uses up what its forward saved, or one that refuses
                # `autograd.grad`, as reentrant checkpointing does. So from here on, do as training does.
                self._reusable = False
        leaves = subject.leaves_at(self.x)
        roots, seeds = _in_graph(subject.watched(subject.call(leaves)), self._incoming(u))
        with subject.context():
            torch.autograd.backward(roots, seeds)
        return [leaf.grad for leaf in leaves]

    def _differentiate(
        self,
        outputs: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        incoming: Sequence[Tensor],
        *,
        graph: bool = False,
    ) -> Sequence[Tensor | None]:
        with self.subject.context():
            return differentiate(outputs, inputs, incoming, graph=graph)

    def _incoming(self, u: Vector) -> list[Tensor]:
        u = u * self.subject.gradient_scale  # Also a copy, since a backward may write to its gradient.
        if self.infinite.size:
            u[self.infinite] = 0.0
        tensors = [block.build(u) for block in self.subject.outputs]
        layout = self.subject.gradient_layout
        if layout == "given":
            return tensors
        return [copy_with(tensor, strides_for(tensor.shape, layout)) for tensor in tensors]


def differentiate(
    outputs: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    incoming: Sequence[Tensor],
    *,
    graph: bool = False,
) -> Sequence[Tensor | None]:
    """Run autograd and keep the graph, passing over the outputs that are not in it."""
    roots, seeds = _in_graph(outputs, incoming)
    if not roots:
        return [None] * len(inputs)
    # `torch.autograd.grad` ends in this call. On its way it imports sympy, which takes as long as a thousand
    # small checks, to compare shapes that the engine compares again.
    return _engine_run_backward(roots, seeds, True, graph, tuple(inputs), True, accumulate_grad=False)


def _in_graph(
    outputs: Sequence[Tensor | None], incoming: Sequence[Tensor]
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    pairs = [(y, u) for y, u in zip(outputs, incoming, strict=True) if y is not None and y.requires_grad]
    return tuple(y for y, _ in pairs), tuple(u for _, u in pairs)


def entry_scale(gradient: Vector, rows: int) -> float:
    """Estimate the largest Jacobian entry behind a probe's gradient, whose entries are sums over rows."""
    return peak(gradient) / (2 * math.sqrt(max(1.0, rows / max(gradient.size, 1))))
