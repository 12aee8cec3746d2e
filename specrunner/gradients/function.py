"""The function under test as a repeatable map from Rⁿ to Rᵐ."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from specrunner.gradients.budget import Budget
from specrunner.gradients.coordinates import Block, Vector, block_for, flatten
from specrunner.gradients.interface import Function, Operand, Strided
from specrunner.gradients.modules import ModuleFunction, UndoWrites, is_rewritten
from specrunner.gradients.random_state import RandomState
from specrunner.gradients.strides import Layout, Strides, copy_with, strides_for, strides_to_keep
from specrunner.runtime.tensors import is_inexact

# A sparse output is read as a dense one up to this size, so that its pattern is free to change.
_LARGEST_DENSIFIED = 10_000_000


class Forward(NamedTuple):
    """One call of the function."""

    variables: Sequence[Tensor]
    handed: list[Tensor]
    """The copies of all operands, as the call left them."""
    outputs: Mapping[str, Tensor]


class FlatFunction:
    """The function on flat vectors: `n` input coordinates, given as `x`, and `m` output coordinates.

    Each call gets fresh copies of the operands, and starts from the same random state.
    """

    def __init__(
        self,
        wrapped: Function,
        operands: Sequence[Operand],
        seed: int,
        budget: Budget,
        *,
        second_order: bool = False,
    ) -> None:
        self.wrapped = ModuleFunction.of(wrapped)
        self.second_order = second_order
        """It is an op's backward, so its gradient is the op's second derivative."""
        self.strided: Strided | None = None
        """What `with_layouts` has made non-contiguous."""
        self.budget = budget
        self.random_state = RandomState()
        self.generator = np.random.default_rng(seed % 2**64)
        self.gradient_layout: Layout = "given"
        self.gradient_scale = 1.0
        """A power of two by which incoming gradients are shrunk, to pass under deliberate clipping."""
        self.context: Callable[[], AbstractContextManager[object]] = nullcontext
        """What the function and its backward run inside."""
        self.outputs: list[Block] = []
        self._tracked: list[int] = []
        self.rewritten: list[int] = []
        """The operands that are parameters to which the forward writes."""
        self._bind(operands)

    def _bind(self, operands: Sequence[Operand]) -> None:
        self.operands = operands
        self._constants = [operand.tensor.detach() for operand in operands]
        self._strides: list[Strides | None] = [strides_to_keep(tensor) for tensor in self._constants]
        self._positions = [i for i, operand in enumerate(operands) if is_variable(operand)]
        self.variables: list[Block] = []
        self.n = 0
        for position in self._positions:
            operand = operands[position]
            self.variables.append(
                block_for(operand.name, self._constants[position], self.n, symmetric=operand.symmetric)
            )
            self.n += self.variables[-1].size
        given = [
            block.read(self._constants[i]) for i, block in zip(self._positions, self.variables, strict=True)
        ]
        self.x: Vector = np.concatenate(given) if given else np.zeros(0)
        # A NaN or an infinity among the inputs (a mask, usually) cannot be moved.
        self.pinned = np.flatnonzero(~np.isfinite(self.x))
        self.pinned_values = self.x[self.pinned]
        self.x[self.pinned] = 0.0

    @property
    def is_double(self) -> bool:
        """Whether all variables and outputs are float64 or complex128."""
        return all(
            block.dtype in (torch.float64, torch.complex128) for block in self.variables + self.outputs
        )

    def with_operands(self, operands: Sequence[Operand]) -> Self:
        """Returns the same function at operands of other dtypes, with its outputs still to be chosen."""
        other = copy.copy(self)
        other.outputs = []
        other._bind(operands)
        other._strides = self._strides
        return other

    def with_layouts(self, inputs: Layout, gradients: Layout) -> Self:
        """Returns the same function, handed its inputs and incoming gradients in other memory layouts."""
        other = copy.copy(self)
        other.gradient_layout = gradients
        other.strided = "gradient" if inputs == "given" else "input"
        if inputs != "given":
            other._strides = [
                kept if o.held or o.tensor.layout != torch.strided else strides_for(o.tensor.shape, inputs)
                for o, kept in zip(self.operands, self._strides, strict=True)
            ]
        return other

    def choose_outputs(self, outputs: Mapping[str, Tensor]) -> None:
        """Chooses the outputs that make up Rᵐ."""
        self.outputs = []
        self.m = 0
        for name, tensor in outputs.items():
            self.outputs.append(Block(name, dense(tensor), self.m))
            self.m += self.outputs[-1].size

    def rounded(self, x: Vector) -> Vector:
        """Returns the nearest point that the dtypes of the variables can hold."""
        return np.concatenate([block.read(block.build(x)) for block in self.variables])

    def leaves_at(self, x: Vector) -> list[Tensor]:
        """Returns the variables at x, as leaves of a new graph."""
        if self.pinned.size:
            x = x.copy()
            x[self.pinned] = self.pinned_values
        return [block.build(x).requires_grad_() for block in self.variables]

    def call(self, variables: Sequence[Tensor], *, undo_writes: bool = False) -> Forward:
        """Calls the function with these tensors in place of its variables."""
        tensors = list(self._constants)
        for position, variable in zip(self._positions, variables, strict=True):
            tensors[position] = variable
        for position in self._tracked:
            tensors[position] = tensors[position].detach().requires_grad_()
        copies = copies_for(self.wrapped, tensors, self._strides)
        if self.wrapped.slots.parameters:
            variables = [copies[i] if copies[i].is_leaf else tensors[i] for i in self._positions]
        guard = UndoWrites([copies[i] for i in self.rewritten]) if undo_writes else nullcontext()
        self.random_state.restore()
        self.budget.start("forward")
        with self.context(), self.wrapped.slots.holding(copies), guard:
            outputs = self.wrapped.bare(copies)
        self.budget.stop("forward")
        return Forward(variables, copies, outputs)

    def track_constants(self) -> bool:
        """Lets operands that are not checked need gradients, if they were given so. Says whether any was."""
        self._tracked = [
            i for i, o in enumerate(self.operands) if o.tensor.requires_grad and not o.differentiate
        ]
        return bool(self._tracked)

    def rewritten_by(self, forward: Forward) -> list[int]:
        """Returns the operands that are parameters and that a call at `x` has changed."""
        return [
            i
            for i, operand in enumerate(self.operands)
            if operand.held
            and operand.tensor.requires_grad
            and is_rewritten(self._constants[i], forward.handed[i].detach())
        ]

    def adopt(self, forward: Forward) -> None:
        """Goes on with the parameters and buffers as a call left them, as the next step of training would."""
        self._bind(
            [
                replace(o, tensor=left.detach().clone().requires_grad_(o.tensor.requires_grad))
                if o.held
                else o
                for o, left in zip(self.operands, forward.handed, strict=True)
            ]
        )

    def as_left_by(self, forward: Forward, x: Vector) -> Vector:
        """Returns the point x of a call, with the rewritten parameters as that call left them."""
        x = x.copy()
        for position, block in zip(self._positions, self.variables, strict=True):
            if position in self.rewritten and forward.handed[position].shape == block.shape:
                x[block.span] = block.read(forward.handed[position])
        return x

    def chosen_outputs(self, outputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns the outputs that make up Rᵐ, as dense tensors."""
        return [dense(outputs[block.name]) for block in self.outputs]

    def value(self, x: Vector, *, undo_writes: bool = False) -> Vector:
        """Returns f(x), or NaN where x is outside the function's domain."""
        try:
            y = read(self.chosen_outputs(self.call(self.leaves_at(x), undo_writes=undo_writes).outputs))
        except Exception:
            return np.full(self.m, np.nan)
        return y if len(y) == self.m else np.full(self.m, np.nan)

    def jvp(self, x: Vector, v: Vector) -> Vector:
        """Returns Jv by forward-mode differentiation."""
        with forward_ad.dual_level():
            duals = [
                forward_ad.make_dual(leaf, block.build(v))
                for leaf, block in zip(self.leaves_at(x), self.variables, strict=True)
            ]
            pairs = map(forward_ad.unpack_dual, self.chosen_outputs(self.call(duals).outputs))
            return read([torch.zeros_like(y) if tangent is None else tangent.clone() for y, tangent in pairs])


def is_variable(operand: Operand) -> bool:
    """Says whether the gradient for an operand is checked."""
    return operand.differentiate and is_inexact(operand.tensor.dtype)


def read(tensors: Sequence[Tensor]) -> Vector:
    """Returns the entries of all tensors as one vector."""
    return np.concatenate([flatten(tensor) for tensor in tensors])


def dense(tensor: Tensor) -> Tensor:
    """Returns the entries of a sparse or nested tensor as a dense one, still in the graph."""
    if tensor.is_nested:
        return torch.cat([part.reshape(-1) for part in tensor.unbind()])
    if tensor.layout == torch.strided:
        return tensor
    if tensor.numel() <= _LARGEST_DENSIFIED:
        return tensor.to_dense()
    return (tensor.coalesce() if tensor.is_sparse else tensor).values()


def copies_for(
    function: ModuleFunction, tensors: Sequence[Tensor], strides: Sequence[Strides | None]
) -> list[Tensor]:
    """Returns copies for a call. They stay in the graph, except that a parameter's is a new leaf.

    A module refuses anything else in `self.weight /= 2`.
    """
    if not (parameters := function.slots.parameters):
        return list(map(copy_with, tensors, strides))
    return [
        nn.Parameter(copy_with(tensor.detach(), kept), tensor.requires_grad)
        if position in parameters and tensor.is_leaf
        else copy_with(tensor, kept)
        for position, (tensor, kept) in enumerate(zip(tensors, strides, strict=True))
    ]
