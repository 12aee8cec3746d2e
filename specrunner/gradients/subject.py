"""The function under test, as a repeatable map from Rⁿ to Rᵐ."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from specrunner.gradients.coordinates import Block, block_for
from specrunner.gradients.interface import Function, Operand
from specrunner.gradients.layouts import Layout, Strides, copy_with, strides_for, strides_to_keep
from specrunner.gradients.randomness import RandomState
from specrunner.gradients.result import Calls
from specrunner.gradients.vectors import Vector, flatten, is_inexact

# A sparse output is read as a dense one up to this size, so that its pattern is free to change.
_LARGEST_DENSIFIED = 10_000_000


class Subject:
    """Calls the function on fresh copies of its operands, from the same random state each time."""

    def __init__(self, function: Function, operands: Sequence[Operand], seed: int) -> None:
        self.function = function
        self.calls = Calls()
        self.random_state = RandomState()
        self.generator = np.random.default_rng(seed % 2**64)
        self.gradient_layout: Layout = "given"
        self.gradient_scale = 1.0
        """A power of two by which incoming gradients are shrunk, to pass under deliberate clipping."""
        self.context: Callable[[], AbstractContextManager[object]] = nullcontext
        """What the function and its backward run inside."""
        self.outputs: list[Block] = []
        self._bind(operands)

    def _bind(self, operands: Sequence[Operand]) -> None:
        self.operands = operands
        self._constants = [operand.tensor.detach() for operand in operands]
        self._strides: list[Strides | None] = [strides_to_keep(tensor) for tensor in self._constants]
        self._positions = [i for i, operand in enumerate(operands) if is_variable(operand)]
        self.variables: list[Block] = []
        self.n = 0
        for position in self._positions:
            self.variables.append(block_for(operands[position], self.n))
            self.n += self.variables[-1].size
        given = [
            block.read(self._constants[i]) for i, block in zip(self._positions, self.variables, strict=True)
        ]
        self.x: Vector = np.concatenate(given) if given else np.zeros(0)
        # A NaN or an infinity among the inputs (a mask, usually) cannot be moved.
        self.pinned = np.flatnonzero(~np.isfinite(self.x))
        self._pinned_values = self.x[self.pinned]
        self.x[self.pinned] = 0.0

    @property
    def is_double(self) -> bool:
        return all(
            block.dtype in (torch.float64, torch.complex128) for block in self.variables + self.outputs
        )

    def with_operands(self, operands: Sequence[Operand]) -> Self:
        """Return the same function at operands of other dtypes, with its outputs still to be chosen."""
        other = copy.copy(self)
        other.outputs = []
        other._bind(operands)
        other._strides = self._strides
        return other

    def with_layouts(self, inputs: Layout, gradients: Layout) -> Self:
        """Return the same function, handed its inputs and incoming gradients in other memory layouts."""
        other = copy.copy(self)
        other.gradient_layout = gradients
        if inputs != "given":
            other._strides = [
                kept if o.held or o.tensor.layout != torch.strided else strides_for(o.tensor.shape, inputs)
                for o, kept in zip(self.operands, self._strides, strict=True)
            ]
        return other

    def watch(self, outputs: Mapping[str, Tensor]) -> None:
        """Choose the outputs that make up Rᵐ."""
        self.outputs = []
        self.m = 0
        for name, tensor in outputs.items():
            self.outputs.append(Block(name, dense(tensor), self.m))
            self.m += self.outputs[-1].size

    def leaves_at(self, x: Vector) -> list[Tensor]:
        if self.pinned.size:
            x = x.copy()
            x[self.pinned] = self._pinned_values
        return [block.build(x).requires_grad_() for block in self.variables]

    def call(self, variables: Sequence[Tensor]) -> Mapping[str, Tensor]:
        tensors = list(self._constants)
        for position, variable in zip(self._positions, variables, strict=True):
            tensors[position] = variable
        copies = list(map(copy_with, tensors, self._strides))
        self.random_state.restore()
        self.calls.forward += 1
        with self.context():
            return self.function(copies)

    def watched(self, outputs: Mapping[str, Tensor]) -> list[Tensor]:
        return [dense(outputs[block.name]) for block in self.outputs]

    def value(self, x: Vector) -> Vector:
        """Return f(x), or NaN where x is outside the function's domain."""
        try:
            y = read(self.watched(self.call(self.leaves_at(x))))
        except Exception:
            return np.full(self.m, np.nan)
        return y if len(y) == self.m else np.full(self.m, np.nan)

    def push(self, x: Vector, v: Vector) -> Vector:
        """Return Jv by forward-mode differentiation."""
        with forward_ad.dual_level():
            duals = [
                forward_ad.make_dual(leaf, block.build(v))
                for leaf, block in zip(self.leaves_at(x), self.variables, strict=True)
            ]
            pairs = map(forward_ad.unpack_dual, self.watched(self.call(duals)))
            return read([torch.zeros_like(y) if tangent is None else tangent.clone() for y, tangent in pairs])


def is_variable(operand: Operand) -> bool:
    return operand.differentiate and is_inexact(operand.tensor)


def read(tensors: Sequence[Tensor]) -> Vector:
    return np.concatenate([flatten(tensor) for tensor in tensors])


def dense(tensor: Tensor) -> Tensor:
    if tensor.is_nested:
        return torch.cat([part.reshape(-1) for part in tensor.unbind()])
    if tensor.layout == torch.strided:
        return tensor
    if tensor.numel() <= _LARGEST_DENSIFIED:
        return tensor.to_dense()
    return (tensor.coalesce() if tensor.is_sparse else tensor).values()
