"""Memory layouts in which a tensor lies inside a larger storage, whose other entries are a guard band.

These are made anew for each call, since an ordinary copy would lose the surroundings.
"""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from specrunner.runtime.errors import BuildError
from specrunner.runtime.tensors import is_dense, span

EMBEDDED_LAYOUTS = frozenset({"transposed", "permuted", "sliced", "offset", "huge_strides"})
GUARDED = "guarded"
"""The layout that `guard_bands` gives to inputs that have no other. They keep their strides."""

_BAND = 1024
_SIGNED = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# Python knows this flag only from 3.13.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


def embedded(tensor: Tensor, layout: str) -> Tensor:
    """A copy in the layout, and in the graph. A sparse or nested tensor is returned as it is."""
    if not is_dense(tensor) or tensor.is_quantized:
        return tensor
    if layout == "huge_strides":
        return _in_reserved_memory(tensor)
    # An offset of one entry also breaks the alignment that vector loads may count on.
    offset = 1 if layout == "offset" else _BAND if layout == GUARDED else 0
    strides = _strides(tensor, layout)
    size = offset + max(span(tensor.shape, strides), tensor.numel()) + _BAND
    place = guard_band(size, tensor).as_strided(tensor.shape, strides, offset).detach()
    if layout == "expanded":
        place.as_strided((min(tensor.numel(), 1),), (1,)).copy_(tensor.reshape(-1)[:1])
        return place
    return place.copy_(tensor)


def guard_band(size: int, like: Tensor) -> Tensor:
    """Signalling NaN, which any arithmetic changes to a quiet one.

    Ones for other dtypes, as valid indices.
    """
    if like.is_complex():
        return torch.view_as_complex(guard_band(2 * size, torch.real(like)).view(size, 2))
    if not like.is_floating_point() or like.element_size() == 1:
        return torch.ones(size, dtype=like.dtype, device=like.device)
    band = torch.full((size,), math.inf, dtype=like.dtype, device=like.device)
    band.view(_SIGNED[like.element_size()]).add_(1)
    return band


def stray_write(tensor: Tensor) -> int | None:
    """How many entries from the tensor's start its guard band was first written to, if it was."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    expected = guard_band(size, tensor)
    found = tensor.detach().as_strided((size,), (1,), 0).clone()
    place = tensor.shape, tensor.stride(), tensor.storage_offset()
    found.as_strided(*place).copy_(expected.as_strided(*place))
    changed = (found.view(torch.uint8) != expected.view(torch.uint8)).nonzero()
    return int(changed[0]) // tensor.element_size() - int(tensor.storage_offset()) if len(changed) else None


def _strides(tensor: Tensor, layout: str) -> Sequence[int]:
    if layout == GUARDED and 0 not in tensor.stride():
        return tensor.stride()
    if layout == "expanded":
        return [0] * tensor.dim()
    order, sizes = list(range(tensor.dim())), [max(size, 1) for size in tensor.shape]
    if layout == "transposed":
        order[-2:] = reversed(order[-2:])
    elif layout == "permuted":
        order[:2] = reversed(order[:2])
    elif layout == "sliced" and sizes:
        sizes[-1] += 16
    strides, step = [0] * tensor.dim(), 1
    for axis in reversed(order):
        strides[axis], step = step, step * sizes[axis]
    return strides


def _in_reserved_memory(tensor: Tensor) -> Tensor:
    """The first axis longer than two gets a stride that fits into 32 bits, while its offsets do not."""
    if tensor.device.type != "cpu":
        raise BuildError("`layout: huge_strides` needs memory that is never touched, which only a CPU has.")
    axes = [axis for least in (3, 2) for axis, size in enumerate(tensor.shape) if size >= least]
    if not axes or not tensor.numel():
        return embedded(tensor, GUARDED)
    strides, steps = list(_strides(tensor, "contiguous")), tensor.shape[axes[0]] - 1
    wide = min(2**31 - 4096, 17 * 2**28 // steps) if steps > 1 else 2**31 + 4096
    strides[axes[0]] = max(wide // 64 * 64, tensor.numel())
    # An offset that wraps around to a negative number then reads zeros, and does not crash.
    before = 2**31
    size = (before + span(tensor.shape, strides)) * tensor.element_size()
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_SHARED | _MAP_NORESERVE)
    except OSError as error:
        raise BuildError(
            f"`layout: huge_strides` cannot reserve {size >> 30} GB of addresses: {error}"
        ) from error
    storage = torch.frombuffer(memory, dtype=tensor.dtype)
    return storage.as_strided(tensor.shape, strides, before).detach().copy_(tensor)
