"""The flat float64 vectors on which all of the check's own arithmetic is done, whatever the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from specrunner.runtime.tensors import widest

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float64).eps)


def flatten(tensor: Tensor) -> Vector:
    """Return a dense tensor's entries, a complex one as two. The result may share its memory."""
    if tensor.dtype is torch.float64:
        return tensor.numpy(force=True).reshape(-1)
    wide = tensor.detach().cpu().to(widest(tensor.dtype))
    return np.ascontiguousarray(wide.numpy(force=True)).reshape(-1).view(np.float64)


def unflatten(vector: Vector, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Undo `flatten`. The result may share the vector's memory."""
    entries = vector.copy().view(np.complex128) if dtype.is_complex else vector
    return torch.from_numpy(entries.reshape(shape)).to(dtype=dtype).to(device)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def one_hot(size: int, index: int, value: float = 1.0) -> Vector:
    vector = np.zeros(size)
    vector[index] = value
    return vector


def only(vector: Vector, span: slice) -> Vector:
    """Return a copy that is zero outside the span."""
    part = np.zeros(len(vector))
    part[span] = vector[span]
    return part


def finite(vector: Vector) -> Vector:
    """Return a copy with zeros for NaN and the infinities."""
    return np.where(np.isfinite(vector), vector, 0.0)


def peak(vector: Vector) -> float:
    """Return the largest magnitude: NaN if there is one, and 0 for no entries."""
    return float(np.abs(vector).max()) if vector.size else 0.0


def largest(scores: Vector, count: int) -> list[int]:
    """Return the places of at most `count` scores above 0, the largest first."""
    places = np.flatnonzero(scores > 0)
    if len(places) > count:
        places = places[np.argpartition(-scores[places], count)[:count]]
    return [int(place) for place in places[np.argsort(-scores[places])]]


def typical(vector: Vector) -> float:
    """Return the median magnitude of the entries that are finite and not zero, or 0."""
    sizes = np.abs(vector[(vector != 0) & np.isfinite(vector)])
    return float(np.median(sizes[:: 1 + sizes.size // 100_000])) if sizes.size else 0.0
