"""The memory layouts in which the function is handed its inputs and incoming gradients."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

Layout = Literal["given", "permuted", "gapped"]
Strides = tuple[int, ...]


def strides_for(shape: Sequence[int], layout: Layout) -> Strides:
    """Returns strides that a kernel which assumes contiguous memory gets wrong.

    A permuted tensor is dense, as after a transpose. A gapped one skips every other cell, as after a slice.
    """
    axes = list(reversed(range(len(shape))))
    if layout == "permuted" and len(shape) == 4 and 1 < shape[1] < torch.Size(shape[1:]).numel():
        axes = [1, 3, 2, 0]  # channels_last, for which many kernels have a path of their own
    elif layout == "permuted":
        axes.reverse()
    strides = [0] * len(shape)
    stride = 1 if layout == "permuted" else 2
    for axis in axes:
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def can_permute(shape: Sequence[int]) -> bool:
    """Says whether the order of the axes in memory makes any difference."""
    return sum(size > 1 for size in shape) > 1


def strides_to_keep(tensor: Tensor) -> Strides | None:
    """Returns the strides that a copy must have, or None where a plain clone will do."""
    if tensor.layout != torch.strided or tensor.is_contiguous():
        return None
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            return None  # Entries that share memory could not be moved one at a time.
        extent += stride * (size - 1)
    return tensor.stride()


def copy_with(tensor: Tensor, strides: Strides | None) -> Tensor:
    """Returns a copy that stays in the graph."""
    if strides is None or tensor.numel() == 0:
        return tensor.clone()
    extent = 1 + sum(stride * (size - 1) for stride, size in zip(strides, tensor.shape, strict=True))
    if extent == tensor.numel():
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
    # The gaps are filled, so that a kernel which reads them is wrong in the same way on every call.
    memory = torch.ones(extent, dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, strides).detach().copy_(tensor)
