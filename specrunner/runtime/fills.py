"""The named ways to fill a tensor, as float64, complex128 or int64 arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from specrunner.runtime.errors import BuildError

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True)
class FillRequest:
    """What a fill is asked for."""

    name: str
    shape: tuple[int, ...]
    random: np.random.RandomState
    is_complex: bool = False

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    def both_parts(self, draw: Callable[[], Any]) -> Array:
        """One draw for a real tensor, and two for the parts of a complex one."""
        real = np.asarray(draw())
        return real + 1j * np.asarray(draw()) if self.is_complex else real

    def require_axes(self, fill: str, count: int, *, square: bool = False) -> None:
        """Raises unless the shape has at least `count` axes, the last two equal if `square`."""
        if len(self.shape) < count or (square and self.shape[-1] != self.shape[-2]):
            wanted = (
                "its last two axes equal" if square else f"at least {count} {'axes' if count > 1 else 'axis'}"
            )
            raise BuildError(
                f"`fill: {fill}` needs {wanted}, but `{self.name}` has shape {list(self.shape)}."
            )

    def require_order(self, low: float, high: float) -> None:
        """Raises unless `low` is below `high`."""
        if not low < high:
            raise BuildError(f"`{self.name}` needs `low` ({low:g}) to be less than `high` ({high:g}).")


def normal(request: FillRequest, mean: float = 0.0, std: float = 1.0) -> Array:
    """Normally distributed numbers."""
    # A standard complex normal has a variance of one in all, not in each part.
    spread = std / math.sqrt(2) if request.is_complex else std
    return mean + spread * request.both_parts(lambda: request.random.standard_normal(request.shape))


def uniform(request: FillRequest, low: float = 0.0, high: float = 1.0) -> Array:
    """Uniformly distributed numbers from `low` up to `high`."""
    request.require_order(low, high)
    return request.both_parts(lambda: request.random.uniform(low, high, request.shape))


def integers(request: FillRequest, high: int, low: int = 0) -> Array:
    """Whole numbers from `low` up to, but not including, `high`."""
    request.require_order(low, high)
    return request.random.randint(int(low), int(high), request.shape, dtype=np.int64)


def bernoulli(request: FillRequest, p: float = 0.5) -> Array:
    """Ones with probability `p`, and else zeros."""
    return np.asarray(request.random.random_sample(request.shape) < p, dtype=np.float64)


def edges(request: FillRequest) -> Array:
    """Zeros, ones of both signs and ties, in a random order."""
    tie = request.random.standard_normal()
    # In this order, even four entries hold a zero, both signs and a tie.
    entries = np.resize([0.0, 1.0, -1.0, 1.0, 0.0, -1.0, tie, tie], request.size)
    return request.random.permutation(entries).reshape(request.shape)


def zeros(request: FillRequest) -> Array:
    """All zeros."""
    return np.zeros(request.shape)


def ones(request: FillRequest) -> Array:
    """All ones."""
    return np.ones(request.shape)


def eye(request: FillRequest) -> Array:
    """Identity matrices in the last two axes."""
    request.require_axes("eye", 2)
    return np.broadcast_to(np.eye(request.shape[-2], request.shape[-1]), request.shape).copy()


def arange(request: FillRequest) -> Array:
    """0, 1, 2 and so on."""
    return np.arange(request.size, dtype=np.float64).reshape(request.shape)


def linspace(request: FillRequest, low: float = 0.0, high: float = 1.0) -> Array:
    """Evenly spaced numbers from `low` to `high`."""
    return np.linspace(low, high, request.size).reshape(request.shape)


def symmetric(request: FillRequest) -> Array:
    """Random symmetric matrices, or Hermitian ones if complex."""
    request.require_axes("symmetric", 2, square=True)
    return _hermitian_part(normal(request))


def positive_definite(request: FillRequest) -> Array:
    """Random positive definite matrices that are well conditioned."""
    request.require_axes("positive_definite", 2, square=True)
    root, side = normal(request), request.shape[-1]
    # Eigenvalues between 1 and about 5 stay positive after a cast to any dtype.
    return np.asarray(_hermitian_part(root @ _adjoint(root)) / max(side, 1) + np.eye(side))


def orthogonal(request: FillRequest) -> Array:
    """Random matrices with orthonormal rows or columns."""
    request.require_axes("orthogonal", 2)
    drawn = normal(request)
    wide = request.shape[-2] < request.shape[-1]
    q, r = np.linalg.qr(_adjoint(drawn) if wide else drawn)
    # Fixing the signs makes the result the same for every LAPACK.
    diagonal = np.diagonal(r, axis1=-2, axis2=-1)
    q = q * (diagonal / np.abs(diagonal))[..., None, :]
    return np.ascontiguousarray(_adjoint(q) if wide else q)


def unit(request: FillRequest) -> Array:
    """Random vectors of length 1 along the last axis."""
    request.require_axes("unit", 1)
    drawn = normal(request)
    return np.asarray(drawn / np.linalg.norm(drawn, axis=-1, keepdims=True))


def simplex(request: FillRequest) -> Array:
    """Positive numbers that add up to 1 along the last axis."""
    request.require_axes("simplex", 1)
    drawn = request.random.standard_exponential(request.shape)
    return np.asarray(drawn / drawn.sum(axis=-1, keepdims=True))


def _adjoint(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2).conj()


def _hermitian_part(matrices: Array) -> Array:
    return np.asarray((matrices + _adjoint(matrices)) / 2)


_ALL: tuple[Callable[..., Array], ...] = (
    normal,
    uniform,
    integers,
    bernoulli,
    edges,
    zeros,
    ones,
    eye,
    arange,
    linspace,
    symmetric,
    positive_definite,
    orthogonal,
    unit,
    simplex,
)
FILLS = {fill.__name__: fill for fill in _ALL}
SYMMETRIC_FILLS = frozenset({"symmetric", "positive_definite"})
