"""How a tensor's entries lie in memory, and copies that keep that."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from specrunner.build.errors import BuildError

SPARSE_LAYOUTS = frozenset({"sparse_coo", "sparse_csr"})


def arrange(tensor: Tensor, layout: str, name: str) -> Tensor:
    dense = tensor.to_dense()
    if layout == "contiguous":
        return dense.contiguous()
    if layout == "noncontiguous":
        return _with_gaps(dense, _spread_strides(dense.shape))
    if layout == "channels_last":
        formats = {4: torch.channels_last, 5: torch.channels_last_3d}
        if dense.dim() not in formats:
            raise BuildError(f"`layout: channels_last` needs 4 or 5 axes, but `{name}` has {dense.dim()}.")
        return dense.contiguous(memory_format=formats[dense.dim()])
    if layout == "sparse_coo":
        return dense.to_sparse()
    if dense.dim() != 2:
        raise BuildError(f"`layout: sparse_csr` needs 2 axes, but `{name}` has {dense.dim()}.")
    return dense.to_sparse_csr()


def copy_of(tensor: Tensor) -> Tensor:
    """A copy in the graph. `clone` alone would close the gaps of a non-contiguous tensor."""
    copy = tensor.clone()
    if tensor.layout is not torch.strided or tensor.is_nested or copy.stride() == tensor.stride():
        return copy
    # Entries that share memory, as after `expand`, cannot be written one by one.
    overlaps = _span(tensor, tensor.stride()) < tensor.numel() or 0 in tensor.stride()
    return copy if overlaps else _with_gaps(tensor, tensor.stride())


def _spread_strides(shape: torch.Size) -> tuple[int, ...]:
    """A gap after each entry and another after each row, without which `view` would still succeed."""
    strides = [2]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * size + 2)
    return tuple(reversed(strides[: len(shape)]))


def _span(tensor: Tensor, strides: tuple[int, ...]) -> int:
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(tensor.shape, strides, strict=True))


def _with_gaps(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    # An op that ignores strides reads the gaps, and NaN makes sure that it shows.
    filler = math.nan if tensor.is_floating_point() or tensor.is_complex() else 0
    memory = torch.full((_span(tensor, strides),), filler, dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, strides).detach().copy_(tensor)
