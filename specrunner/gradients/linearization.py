"""The function's value and derivatives at one point, as autograd gives them."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from specrunner.gradients.coordinates import Block, Vector, peak, restricted
from specrunner.gradients.function import FlatFunction, Forward, dense, read
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.strides import copy_with, strides_for
from specrunner.runtime.torch_internals import accumulate_gradients, run_backward

Evaluate = Callable[[Vector], Vector]

_SIGN_AND_MANTISSA = np.uint64(0x800F_FFFF_FFFF_FFFF)
_EXPONENT_OF_ONE = np.uint64(0x3FF0_0000_0000_0000)


class Linearization:
    """The function's outputs `y` at fixed inputs `x`, and its vector-Jacobian product there.

    The graph of one forward pass is kept for any number of backward passes.
    """

    def __init__(self, function: FlatFunction, x: Vector, forward: Forward) -> None:
        self.function = function
        self.x = x
        self.forward = forward
        self._leaves = forward.variables
        self._outputs = function.chosen_outputs(forward.outputs)
        self.y = read(self._outputs)
        # An infinite output (a masked logit, usually) has no slope, and is left out.
        self.infinite = np.flatnonzero(np.isinf(self.y))
        self.y[self.infinite] = 0.0
        self.n, self.m = len(x), len(self.y)
        self.unreached: set[Block] = set()
        """The variables for which the last backward gave no gradient at all."""
        self._reusable = True
        self._is_complete = not function.wrapped.slots.parameters
        self._scales: dict[Block, dict[Block, float]] = {}
        self.stand_in: Evaluate | None = None
        """Gives the values at other points, in place of the function."""
        self._rewrite = self._find_rewrite() if function.rewritten else None

    @classmethod
    def at(cls, function: FlatFunction, x: Vector) -> Self:
        """Runs the forward at x."""
        return cls(function, x, function.call(function.leaves_at(x)))

    def with_values_from(self, evaluate: Evaluate) -> Self:
        """Returns the same backward, beside a function that equals the real one near the point."""
        other = copy.copy(self)
        other.stand_in = evaluate
        return other

    def draw_u(self) -> Vector:
        """Draws a random probe of the size of the outputs."""
        return draw_probe(self.function.generator, self.m)

    def draw_v(self) -> Vector:
        """Draws a random probe of the size of the inputs."""
        return draw_probe(self.function.generator, self.n)

    def value(self, x: Vector) -> Vector:
        """Returns f(x) at another point, with zeros for the outputs that are infinite at this one."""
        if self.stand_in:
            return self.stand_in(x)
        if self._rewrite is None:
            y = self.function.value(x)
        else:
            y = self.function.value(x + self._rewrite, undo_writes=True)
        if self.infinite.size:
            y[self.infinite] = 0.0
        return y

    def _find_rewrite(self) -> Vector | None:
        """Returns what the forward adds to its parameters, if it does so before it uses them.

        The backward then gives the gradient for the new values, so those are the ones to move.
        """
        left = self.function.as_left_by(self.forward, self.x)
        y = self.function.value(left, undo_writes=True)
        y[self.infinite] = 0.0
        return left - self.x if peak(y - self.y) <= 1e-12 * peak(self.y) else None

    def jvp(self, v: Vector) -> Vector:
        """Returns Jv by forward-mode differentiation."""
        v = v.copy()
        v[self.function.pinned] = 0.0
        slopes = self.function.jvp(self.x, v)
        slopes[self.infinite] = 0.0
        return slopes

    def vjp(self, u: Vector) -> Vector:
        """Returns uᵀJ from the backward."""
        function = self.function
        gradients = self._backward(u)
        self.unreached = {b for b, g in zip(function.variables, gradients, strict=True) if g is None}
        product = np.concatenate(
            [
                np.zeros(block.size) if gradient is None else block.read_gradient(gradient)
                for block, gradient in zip(function.variables, gradients, strict=True)
            ]
        )
        if function.pinned.size:
            product[function.pinned] = 0.0
        return product if function.gradient_scale == 1 else product / function.gradient_scale

    def is_flat_at_infinity(self) -> bool:
        """Says whether all inputs are infinite, all outputs finite, and the backward gives only zeros.

        Zero is then the right gradient, as for a softmax that allows a row to be masked out entirely.
        """
        if self.infinite.size or np.isnan(self.y).any() or not np.isinf(self.function.pinned_values).all():
            return False
        gradients = self._backward(self.draw_u())
        return not any(gradient is not None and dense(gradient).any() for gradient in gradients)

    def jvps_by_double_backward(self, directions: Sequence[Vector]) -> list[Vector]:
        """Returns Jv for each v, by differentiating the backward with respect to u."""
        incoming = [tensor.requires_grad_() for tensor in self._incoming(self.draw_u())]
        gradients = self._differentiate(
            self._outputs, self._leaves, [u.clone() for u in incoming], graph=True
        )
        products = []
        for v in directions:
            slopes = self._differentiate(
                gradients, incoming, [block.build(v) for block in self.function.variables]
            )
            pairs = zip(incoming, slopes, strict=True)
            products.append(read([torch.zeros_like(u) if slope is None else slope for u, slope in pairs]))
            products[-1][self.infinite] = 0.0
        return products

    def scale(self, output: Block, variable: Block) -> float:
        """Estimates the largest entry in one block of the Jacobian, from the backward."""
        if output not in self._scales:
            gradient = self.vjp(restricted(self.draw_u(), output.span))
            self._scales[output] = {
                block: entry_scale(gradient[block.span], output.size) for block in self.function.variables
            }
        return self._scales[output][variable]

    def _backward(self, u: Vector) -> Sequence[Tensor | None]:
        if self._reusable:
            with suppress(Exception):
                gradients = self._differentiate(self._outputs, self._leaves, self._incoming(u))
                if all(leaf.grad is None for leaf in self._leaves) and not self._misses_some(gradients, u):
                    return gradients
            # Training never notices a backward that uses up what its forward saved, refuses `autograd.grad`
            # as reentrant checkpointing does, or runs a backward of its own. So do as training does.
            self._reusable = False
        return self._backward_as_in_training(u)

    def _misses_some(self, gradients: Sequence[Tensor | None], u: Vector) -> bool:
        """Finds out, once, whether `autograd.grad` skips a node that has parameters hidden inside it."""
        if self._is_complete or all(gradient is not None for gradient in gradients):
            return False
        self._is_complete = True
        pairs = zip(gradients, self._backward_as_in_training(u), strict=True)
        return any(skipped is None and found is not None for skipped, found in pairs)

    def _backward_as_in_training(self, u: Vector) -> Sequence[Tensor | None]:
        function = self.function
        forward = function.call(function.leaves_at(self.x))
        roots, seeds = _in_graph(function.chosen_outputs(forward.outputs), self._incoming(u))
        function.budget.start("backward")
        with function.context(), function.wrapped.slots.holding(forward.handed):
            accumulate_gradients(roots, seeds)
        function.budget.stop("backward")
        return [leaf.grad for leaf in forward.variables]

    def _differentiate(
        self,
        outputs: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        incoming: Sequence[Tensor],
        *,
        graph: bool = False,
    ) -> Sequence[Tensor | None]:
        function = self.function
        function.budget.start("backward")
        with function.context(), function.wrapped.slots.holding(self.forward.handed):
            gradients = differentiate(outputs, inputs, incoming, graph=graph)
        function.budget.stop("backward")
        return gradients

    def _incoming(self, u: Vector) -> list[Tensor]:
        u = u * self.function.gradient_scale  # Also a copy, since a backward may write to its gradient.
        if self.infinite.size:
            u[self.infinite] = 0.0
        tensors = [block.build(u) for block in self.function.outputs]
        layout = self.function.gradient_layout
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
    """Runs autograd and keeps the graph. Outputs that are not in it are left out."""
    roots, seeds = _in_graph(outputs, incoming)
    if not roots:
        return [None] * len(inputs)
    return run_backward(roots, seeds, inputs, create_graph=graph)


def _in_graph(
    outputs: Sequence[Tensor | None], incoming: Sequence[Tensor]
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    pairs = [(y, u) for y, u in zip(outputs, incoming, strict=True) if y is not None and y.requires_grad]
    return tuple(y for y, _ in pairs), tuple(u for _, u in pairs)


def entry_scale(gradient: Vector, rows: int) -> float:
    """Estimates the largest Jacobian entry behind a probe's gradient, whose entries are sums over rows."""
    return peak(gradient) / (2 * math.sqrt(max(1.0, rows / max(gradient.size, 1))))


def draw_probe(generator: np.random.Generator, size: int) -> Vector:
    """Draws from ±Uniform[1, 2].

    No entry is small, so none goes unseen, as under a Gaussian. No two are alike, so errors do not cancel,
    as under ±1.
    """
    # A random sign and mantissa, with the exponent of 1.
    bits = generator.bit_generator.random_raw(size)
    bits &= _SIGN_AND_MANTISSA
    bits |= _EXPONENT_OF_ONE
    return bits.view(np.float64)


def jvps_from_backward(
    point: Linearization, tolerance: EntryTolerance, directions: Sequence[Vector]
) -> list[Vector] | None:
    """Returns Jv for each v according to the backward, so that each row can be compared alone.

    That takes a diagonal Jacobian, or a backward that can be differentiated. Otherwise the result is None.
    """
    u = point.draw_u()
    gradient = point.vjp(u)
    if point.n == point.m:
        diagonal = gradient / u
        other = point.draw_u()
        if np.allclose(point.vjp(other), diagonal * other, rtol=max(1e-6, tolerance.rounding), atol=0):
            return [diagonal * v for v in directions]
    try:
        claimed = point.jvps_by_double_backward(directions)
    except Exception:
        return None
    # The backward's own derivative may be missing or wrong, which is not what is being checked.
    mismatch = abs(gradient @ directions[0] - u @ claimed[0])
    return claimed if mismatch <= max(1e-5, tolerance.rounding) * np.linalg.norm(claimed[0]) else None
