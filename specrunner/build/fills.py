"""The named ways to fill a tensor, as float64, complex128 or int64 arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from specrunner.build.errors import BuildError

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Canvas:
    """What a fill is asked for."""

    name: str
    shape: tuple[int, ...]
    random: np.random.RandomState
    is_complex: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def both_parts(self, draw: Callable[[], Any]) -> Array:
        real = np.asarray(draw())
        return real + 1j * np.asarray(draw()) if self.is_complex else real

    def require_axes(self, fill: str, count: int, *, square: bool = False) -> None:
        if len(self.shape) < count or (square and self.shape[-1] != self.shape[-2]):
            wanted = (
                "its last two axes equal" if square else f"at least {count} {'axes' if count > 1 else 'axis'}"
            )
            raise BuildError(
                f"`fill: {fill}` needs {wanted}, but `{self.name}` has shape {list(self.shape)}."
            )

    def require_order(self, low: float, high: float) -> None:
        if not low < high:
            raise BuildError(f"`{self.name}` needs `low` ({low:g}) to be less than `high` ({high:g}).")


def normal(canvas: Canvas, mean: float = 0.0, std: float = 1.0) -> Array:
    # A standard complex normal has a variance of one in all, not in each part.
    spread = std / math.sqrt(2) if canvas.is_complex else std
    return mean + spread * canvas.both_parts(lambda: canvas.random.standard_normal(canvas.shape))


def uniform(canvas: Canvas, low: float = 0.0, high: float = 1.0) -> Array:
    canvas.require_order(low, high)
    return canvas.both_parts(lambda: canvas.random.uniform(low, high, canvas.shape))


def integers(canvas: Canvas, high: int, low: int = 0) -> Array:
    canvas.require_order(low, high)
    return canvas.random.randint(int(low), int(high), canvas.shape, dtype=np.int64)


def bernoulli(canvas: Canvas, p: float = 0.5) -> Array:
    return np.asarray(canvas.random.random_sample(canvas.shape) < p, dtype=np.float64)


def edges(canvas: Canvas) -> Array:
    tie = canvas.random.standard_normal()
    # In this order, even four entries hold a zero, both signs and a tie.
    entries = np.resize([0.0, 1.0, -1.0, 1.0, 0.0, -1.0, tie, tie], canvas.size)
    return canvas.random.permutation(entries).reshape(canvas.shape)


def zeros(canvas: Canvas) -> Array:
    return np.zeros(canvas.shape)


def ones(canvas: Canvas) -> Array:
    return np.ones(canvas.shape)


def eye(canvas: Canvas) -> Array:
    canvas.require_axes("eye", 2)
    return np.broadcast_to(np.eye(canvas.shape[-2], canvas.shape[-1]), canvas.shape).copy()


def arange(canvas: Canvas) -> Array:
    return np.arange(canvas.size, dtype=np.float64).reshape(canvas.shape)


def linspace(canvas: Canvas, low: float = 0.0, high: float = 1.0) -> Array:
    return np.linspace(low, high, canvas.size).reshape(canvas.shape)


def symmetric(canvas: Canvas) -> Array:
    canvas.require_axes("symmetric", 2, square=True)
    return _hermitian_part(normal(canvas))


def positive_definite(canvas: Canvas) -> Array:
    canvas.require_axes("positive_definite", 2, square=True)
    root, side = normal(canvas), canvas.shape[-1]
    # Eigenvalues between 1 and about 5 stay positive after a cast to any dtype.
    return np.asarray(_hermitian_part(root @ _adjoint(root)) / max(side, 1) + np.eye(side))


def orthogonal(canvas: Canvas) -> Array:
    canvas.require_axes("orthogonal", 2)
    drawn = normal(canvas)
    wide = canvas.shape[-2] < canvas.shape[-1]
    q, r = np.linalg.qr(_adjoint(drawn) if wide else drawn)
    # Fixing the signs makes the result the same for every LAPACK.
    diagonal = np.diagonal(r, axis1=-2, axis2=-1)
    q = q * (diagonal / np.abs(diagonal))[..., None, :]
    return np.ascontiguousarray(_adjoint(q) if wide else q)


def unit(canvas: Canvas) -> Array:
    canvas.require_axes("unit", 1)
    drawn = normal(canvas)
    return np.asarray(drawn / np.linalg.norm(drawn, axis=-1, keepdims=True))


def simplex(canvas: Canvas) -> Array:
    canvas.require_axes("simplex", 1)
    drawn = canvas.random.standard_exponential(canvas.shape)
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
