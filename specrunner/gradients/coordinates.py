"""Tensors as flat float64 vectors, so that the numerics see only a function from Rⁿ to Rᵐ, on any device.

A complex entry is two coordinates. Torch's convention for complex gradients is exactly the real gradient
with respect to those two, so nothing else needs to know about complex numbers.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from specrunner.runtime.tensors import widest

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float64).eps)
_CPU = torch.device("cpu")


def flatten(tensor: Tensor) -> Vector:
    """Returns a dense tensor's entries, a complex one as two. The result may share its memory."""
    if tensor.dtype is torch.float64:
        return tensor.numpy(force=True).reshape(-1)
    if tensor.dtype is torch.float32:
        return tensor.numpy(force=True).astype(np.float64, order="C").reshape(-1)
    wide = tensor.detach().cpu().to(widest(tensor.dtype))
    return np.ascontiguousarray(wide.numpy(force=True)).reshape(-1).view(np.float64)


def unflatten(vector: Vector, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Undoes `flatten`. The result may share the vector's memory."""
    entries = vector.copy().view(np.complex128) if dtype.is_complex else vector
    tensor = torch.from_numpy(entries.reshape(shape))
    # Even a conversion that changes nothing takes as long as a small op.
    tensor = tensor if tensor.dtype is dtype else tensor.to(dtype=dtype)
    return tensor if device == _CPU else tensor.to(device)


def one_hot(size: int, index: int, value: float = 1.0) -> Vector:
    """Returns a vector that is zero except at one index."""
    vector = np.zeros(size)
    vector[index] = value
    return vector


def restricted(vector: Vector, span: slice) -> Vector:
    """Returns a copy that is zero outside the span."""
    part = np.zeros(len(vector))
    part[span] = vector[span]
    return part


def finite(vector: Vector) -> Vector:
    """Returns the entries with zeros for NaN and the infinities: the vector itself, if it has none."""
    is_finite = np.isfinite(vector)
    return vector if is_finite.all() else np.where(is_finite, vector, 0.0)


def peak(vector: Vector) -> float:
    """Returns the largest magnitude: NaN if there is one, and 0 for no entries."""
    # Unlike `abs(vector).max()`, this needs no second array. Both searches stop at a NaN.
    return max(abs(vector.item(vector.argmax())), abs(vector.item(vector.argmin()))) if vector.size else 0.0


def largest(scores: Vector, count: int) -> list[int]:
    """Returns the places of at most `count` scores above 0, the largest first."""
    places = np.flatnonzero(scores > 0)
    if len(places) > count:
        places = places[np.argpartition(-scores[places], count)[:count]]
    return [int(place) for place in places[np.argsort(-scores[places])]]


def typical(vector: Vector) -> float:
    """Returns the median magnitude of the entries that are finite and not zero, or 0."""
    usable = (vector != 0) & np.isfinite(vector)
    entries = vector.reshape(-1) if usable.all() else vector[usable]
    return float(np.median(np.abs(entries[:: 1 + entries.size // 100_000]))) if entries.size else 0.0


class Block:
    """The range of coordinates that stands for one dense tensor."""

    def __init__(self, name: str, tensor: Tensor, start: int) -> None:
        self.name = name
        self.shape = tuple(tensor.shape)
        self.dtype = tensor.dtype
        self.device = tensor.device
        self.start = start
        self.parts = 2 if tensor.is_complex() else 1
        self.size = math.prod(self.shape) * self.parts

    @cached_property
    def span(self) -> slice:
        """This block's place among all coordinates."""
        return slice(self.start, self.start + self.size)

    def read(self, tensor: Tensor) -> Vector:
        """Returns the coordinates of a value."""
        return flatten(tensor)

    def read_gradient(self, gradient: Tensor) -> Vector:
        """Returns the gradient with respect to the coordinates."""
        return flatten(gradient if gradient.layout == torch.strided else gradient.to_dense())

    def build(self, vector: Vector) -> Tensor:
        """Returns this block's tensor, given the coordinates of all blocks."""
        return unflatten(vector[self.span], self.shape, self.dtype, self.device)

    def index(self, coordinate: int) -> tuple[int, ...]:
        """Returns the index of a coordinate's entry in the tensor."""
        entry = self._position(coordinate) // self.parts
        return tuple(int(i) for i in np.unravel_index(entry, self.shape))

    def label(self, coordinate: int) -> str:
        """Spells a coordinate as `x[3, 7]` or `x[3, 7].imag`."""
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
        """Returns the upper triangles."""
        return flatten(tensor).take(self._upper)

    def read_gradient(self, gradient: Tensor) -> Vector:
        """Returns the gradient of each entry plus that of its mirror image."""
        shares = self._sign * super().read_gradient(gradient)
        return np.bincount(self._source, shares, self.size).astype(np.float64)

    def build(self, vector: Vector) -> Tensor:
        """Returns the matrices, mirrored from their upper triangles."""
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
        """Returns the stored entries."""
        return flatten(_coalesced(tensor).values())

    def read_gradient(self, gradient: Tensor) -> Vector:
        """Returns the gradient at the stored entries."""
        if gradient.layout == torch.strided:
            return flatten(gradient[tuple(self._indices)])
        return flatten(_coalesced(gradient).sparse_mask(self._coo(np.ones(self.size))).coalesce().values())

    def build(self, vector: Vector) -> Tensor:
        """Returns a tensor with the same layout and pattern."""
        tensor = self._coo(vector[self.span])
        if self._layout == torch.sparse_coo:
            return tensor
        return tensor.to_sparse(layout=self._layout, blocksize=self._blocksize)

    def index(self, coordinate: int) -> tuple[int, ...]:
        """Returns the index of a stored entry in the dense tensor."""
        stored, *dense = np.unravel_index(self._position(coordinate) // self.parts, self._values_shape)
        return (*self._indices[:, int(stored)].tolist(), *map(int, dense))

    def _coo(self, entries: Vector) -> Tensor:
        values = unflatten(entries, self._values_shape, self.dtype, self.device)
        return torch.sparse_coo_tensor(
            self._indices, values, self.shape, is_coalesced=True, check_invariants=False
        )


def block_for(name: str, tensor: Tensor, start: int, *, symmetric: bool) -> Block:
    """Returns the block that suits a tensor, with coordinates from `start` on."""
    if tensor.layout != torch.strided:
        return SparseBlock(name, tensor, start)
    if symmetric and tensor.dim() >= 2 and tensor.shape[-1] == tensor.shape[-2]:
        return SymmetricBlock(name, tensor, start)
    return Block(name, tensor, start)


def owner(blocks: Sequence[Block], coordinate: int) -> Block:
    """Returns the block that holds a coordinate."""
    return blocks[bisect_right(blocks, coordinate, key=lambda block: block.start) - 1]


def _coalesced(tensor: Tensor) -> Tensor:
    return tensor.detach().to_sparse(layout=torch.sparse_coo).coalesce()
