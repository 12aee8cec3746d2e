"""How tensors map to real coordinates, so that the numerics see only a function from Rⁿ to Rᵐ.

A complex entry is two coordinates. Torch's convention for complex gradients is exactly the real gradient
with respect to those two, so nothing else needs to know about complex numbers.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from specrunner.gradients.interface import Operand
from specrunner.gradients.vectors import Vector, flatten, unflatten


class Block:
    """The run of coordinates that stands for one dense tensor."""

    def __init__(self, name: str, tensor: Tensor, start: int) -> None:
        self.name = name
        self.shape = tuple(tensor.shape)
        self.dtype = tensor.dtype
        self.device = tensor.device
        self.start = start
        self.parts = 2 if tensor.is_complex() else 1
        self.size = math.prod(self.shape) * self.parts

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def read(self, tensor: Tensor) -> Vector:
        """Return the coordinates of a value."""
        return flatten(tensor)

    def read_gradient(self, gradient: Tensor) -> Vector:
        """Return the gradient with respect to the coordinates."""
        return flatten(gradient if gradient.layout == torch.strided else gradient.to_dense())

    def build(self, vector: Vector) -> Tensor:
        """Return this block's tensor, given the coordinates of all blocks."""
        return unflatten(vector[self.span], self.shape, self.dtype, self.device)

    def index(self, coordinate: int) -> tuple[int, ...]:
        entry = self._position(coordinate) // self.parts
        return tuple(int(i) for i in np.unravel_index(entry, self.shape))

    def label(self, coordinate: int) -> str:
        """Spell a coordinate as `x[3, 7]` or `x[3, 7].imag`."""
        index = f"[{', '.join(map(str, self.index(coordinate)))}]" if self.shape else ""
        part = (".real", ".imag")[self._position(coordinate) % 2] if self.parts == 2 else ""
        return f"{self.name}{index}{part}"

    def _position(self, coordinate: int) -> int:
        return coordinate - self.start


class SymmetricBlock(Block):
    """Matrices that stay symmetric or Hermitian: a coordinate moves an entry and its mirror image."""

    def __init__(self, name: str, tensor: Tensor, start: int) -> None:
        super().__init__(name, tensor, start)
        own = np.arange(self.size).reshape(*self.shape, self.parts)
        mirror = own.swapaxes(-2, -3)
        sign = np.ones(own.shape)
        if tensor.is_complex() and torch.dist(tensor, tensor.mH) <= torch.dist(tensor, tensor.mT):
            sign[..., 1] = np.sign(mirror - own)[..., 1]
        self._sign = sign.reshape(-1)
        self._upper, self._source = np.unique(np.minimum(own, mirror).reshape(-1), return_inverse=True)
        self.size = len(self._upper)

    def read(self, tensor: Tensor) -> Vector:
        return flatten(tensor).take(self._upper)

    def read_gradient(self, gradient: Tensor) -> Vector:
        shares = self._sign * super().read_gradient(gradient)
        return np.bincount(self._source, shares, self.size).astype(np.float64)

    def build(self, vector: Vector) -> Tensor:
        return unflatten(self._sign * vector[self.span][self._source], self.shape, self.dtype, self.device)

    def _position(self, coordinate: int) -> int:
        return int(self._upper[coordinate - self.start])


class SparseBlock(Block):
    """A sparse tensor, whose coordinates are its stored entries."""

    def __init__(self, name: str, tensor: Tensor, start: int) -> None:
        super().__init__(name, tensor, start)
        self._layout = tensor.layout
        blocked = tensor.layout in (torch.sparse_bsr, torch.sparse_bsc)
        self._blocksize = tuple(tensor.values().shape[1:3]) if blocked else None
        stored = _coalesced(tensor)
        self._indices = stored.indices()
        self._values_shape = tuple(stored.values().shape)
        self.size = math.prod(self._values_shape) * self.parts

    def read(self, tensor: Tensor) -> Vector:
        return flatten(_coalesced(tensor).values())

    def read_gradient(self, gradient: Tensor) -> Vector:
        if gradient.layout == torch.strided:
            return flatten(gradient[tuple(self._indices)])
        return flatten(_coalesced(gradient).sparse_mask(self._coo(np.ones(self.size))).coalesce().values())

    def build(self, vector: Vector) -> Tensor:
        tensor = self._coo(vector[self.span])
        if self._layout == torch.sparse_coo:
            return tensor
        return tensor.to_sparse(layout=self._layout, blocksize=self._blocksize)

    def index(self, coordinate: int) -> tuple[int, ...]:
        stored, *dense = np.unravel_index(self._position(coordinate) // self.parts, self._values_shape)
        return (*self._indices[:, int(stored)].tolist(), *map(int, dense))

    def _coo(self, entries: Vector) -> Tensor:
        values = unflatten(entries, self._values_shape, self.dtype, self.device)
        return torch.sparse_coo_tensor(
            self._indices, values, self.shape, is_coalesced=True, check_invariants=False
        )


def block_for(operand: Operand, start: int) -> Block:
    tensor = operand.tensor.detach()
    if tensor.layout != torch.strided:
        return SparseBlock(operand.name, tensor, start)
    if operand.symmetric and tensor.dim() >= 2 and tensor.shape[-1] == tensor.shape[-2]:
        return SymmetricBlock(operand.name, tensor, start)
    return Block(operand.name, tensor, start)


B = TypeVar("B", bound=Block)


def owner(blocks: Sequence[B], coordinate: int) -> B:
    """Return the block that holds a coordinate."""
    return blocks[bisect_right(blocks, coordinate, key=lambda block: block.start) - 1]


def _coalesced(tensor: Tensor) -> Tensor:
    return tensor.detach().to_sparse(layout=torch.sparse_coo).coalesce()
