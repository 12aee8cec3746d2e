"""What is noted of a tensor: its shape, dtype and layout, and the range and form of its entries.

Entries are read with numpy, which starts none of torch's threads and is not seen by its dispatch modes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .names import Unwritable

_MOST_READ = 2**16
_MOST_WRITTEN_OUT = 64
_MASKS_OUT = -9000
"""Additive masks hold -10,000, as their dtype rounds it, or less."""
_SPARSE = {torch.sparse_coo: "sparse_coo", torch.sparse_csr: "sparse_csr"}


def described_tensor(tensor: Tensor) -> dict[str, Any]:
    """`tensor` has what makes a call distinct, and `seen` what is merged over equal calls."""
    if tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise Unwritable("is a nested, quantized or meta tensor")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Unwritable("cannot be read while a CUDA graph is captured")
    keys: dict[str, Any] = {
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype),
        "device": tensor.device.type,
    }
    keys |= {"layout": _layout(tensor), "requires_grad": tensor.requires_grad}
    with np.errstate(all="ignore"):
        return {"tensor": keys, "seen": _seen(tensor)}


def is_finite(tensor: Tensor) -> bool:
    """Going by a sample of its entries."""
    is_plain = type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_nested
    return not (is_plain and tensor.is_floating_point()) or bool(np.isfinite(_sample(tensor)).all())


def _layout(tensor: Tensor) -> str | None:
    """The nearest that a spec has."""
    if tensor.layout is not torch.strided:
        if tensor.layout not in _SPARSE:
            raise Unwritable(f"has the layout {tensor.layout}")
        return _SPARSE[tensor.layout]
    if tensor.is_contiguous():
        return None
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    if channels_last and tensor.is_contiguous(memory_format=channels_last):
        return "channels_last"
    for layout, axes in (("transposed", (-1, -2)), ("permuted", (0, 1))) if tensor.dim() > 1 else ():
        if tensor.detach().transpose(*axes).is_contiguous():
            return layout
    return "sliced" if tensor.stride(-1) == 1 else "noncontiguous"


def _array(tensor: Tensor) -> Any:
    tensor = tensor.detach()
    is_narrow = tensor.is_floating_point() and tensor.dtype not in (torch.float32, torch.float64)
    return (tensor.float() if is_narrow else tensor).numpy(force=True).real


def _sample(tensor: Tensor) -> Any:
    if tensor.numel() <= _MOST_READ:
        return _array(tensor).ravel()
    # A prime step, so that no one column is all that is read.
    step = next(n for n in range(tensor.numel() // _MOST_READ + 1, tensor.numel()) if _is_prime(n))
    if tensor.is_cpu and tensor.element_size() >= 4:
        return _array(tensor).flat[::step]
    return _array(tensor.detach().flatten()[::step])


def _is_prime(number: int) -> bool:
    return number > 3 and all(number % each for each in range(2, int(number**0.5) + 1))


def _seen(tensor: Tensor) -> dict[str, Any]:
    if tensor.layout is not torch.strided:
        tensor = (tensor.detach().coalesce() if tensor.is_sparse else tensor.detach()).values()
    entries = _sample(tensor)
    if tensor.is_floating_point():
        # What masks out a score is no part of the range.
        ordinary = entries[np.abs(entries) < torch.finfo(tensor.dtype).max / 2]
    elif entries.size and entries.min() == -100 and ((entries >= 0) | (entries == -100)).all():
        ordinary = entries[entries >= 0]
    else:
        ordinary = entries
    seen: dict[str, Any] = {"has_others": len(ordinary) < len(entries)}
    if len(ordinary):
        numbers = ordinary.astype(np.float64)
        seen |= {"low": ordinary.min().item(), "high": ordinary.max().item()}
        seen |= {"mean": float(numbers.mean()), "std": float(numbers.std())}
    return seen | {"form": _form(_array(tensor)) if 1 < tensor.numel() <= 16 * _MOST_READ else None}


def _form(array: Any) -> Any:
    """A rule that the entries follow and that random ones would break: a fill, or how to write them out."""
    if array.dtype.kind in "iu":
        if array.flat[-1] == array.size - 1 and (array.ravel() == np.arange(array.size)).all():
            return {"fill": "arange"}
        is_offsets = array.ndim == 1 and 2 < array.size <= _MOST_WRITTEN_OUT and array[0] == 0
        if is_offsets and (array[1:] > array[:-1]).all():
            return {"values": array.tolist()}
    if array.ndim > 1 and 1 < array.shape[-1] == array.shape[-2] and (form := _square_form(array)):
        return form
    if array.dtype.kind == "f" and array.max() == 0 and (least := array.min().item()) <= _MASKS_OUT:
        return {"masked": least} if ((array == 0) | (array == least)).all() else None
    is_positive = array.dtype.kind == "f" and array.shape[-1] > 1 and array.flat[0] > 0
    is_simplex = is_positive and abs(array[(0,) * (array.ndim - 1)].sum() - 1) < 1e-4
    if is_simplex and array.min() > 0 and np.allclose(array.sum(-1), 1, atol=1e-4):
        return {"fill": "simplex"}
    return None


def _square_form(array: Any) -> Any:
    first = array[(0,) * (array.ndim - 2)]
    lower, upper = first[-1, 0].item(), first[0, -1].item()
    if bool(lower) != bool(upper) and (first[0, 0], first[-1, -1]) == (lower, lower):
        below = np.tri(len(first), dtype=bool)
        if (array == np.where(below, first[-1, 0], first[0, -1])).all():
            return {"triangle": "tril()" if lower else "triu(1)", "entry": lower or upper}
    if array.dtype.kind == "f" and lower == upper and np.allclose(array, array.swapaxes(-1, -2)):
        if (array == np.eye(len(first))).all():
            return {"fill": "eye"}
        is_small = array.size <= _MOST_READ and np.isfinite(array).all()
        if is_small and array.min() < array.max() and np.linalg.eigvalsh(array).min() > 0:
            return {"fill": "positive_definite"}
    return None
