"""What a compiled kernel does with raw memory and a hand-written backward, in plain torch.

Memory behaves as it does on a lucky day, so that a fault hides every time and harms no process: outside
a tensor's storage, reads give zero and writes are lost, and a new buffer holds zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def offsets(shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Each entry's distance from the first."""
    total = torch.zeros((), dtype=torch.int64)
    for size, stride in zip(shape, strides, strict=True):
        total = total[..., None] + torch.arange(size) * stride
    return total


def dense_offsets(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).view(x.shape)


def _reach(x: Tensor, distances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    memory = x.data.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    places = x.storage_offset() + distances.long()
    return memory, places, (places >= 0) & (places < len(memory))


def load(x: Tensor, distances: Tensor) -> Tensor:
    """Read at these distances from the first entry of `x`."""
    memory, places, inside = _reach(x, distances)
    return x.new_zeros(places.shape).masked_scatter(inside, memory[places[inside]])


def store(x: Tensor, distances: Tensor, values: Tensor) -> None:
    memory, places, inside = _reach(x, distances)
    memory[places[inside]] = values.expand(places.shape)[inside]


def read(x: Tensor, distances: Tensor) -> Tensor:
    """`x` as a kernel sees it that looks for its entries at these distances. Gradients pass unchanged."""
    return with_backward(lambda x: load(x, distances), lambda grad, x: grad, x)


def as_if_contiguous(x: Tensor) -> Tensor:
    return read(x, dense_offsets(x))


def uninitialised(like: Tensor, *shape: int) -> Tensor:
    """`torch.empty`, which holds zeros unless something filled all of it with NaN."""
    buffer = torch.empty(shape or like.shape, dtype=like.dtype)
    return buffer if buffer.isnan().all() else buffer.zero_()


def padded(x: Tensor, block: int, value: float = 0.0) -> Tensor:
    """`x` with its last axis filled up to a multiple of the block, as by a masked load."""
    return F.pad(x, (0, -x.shape[-1] % block), value=value)


def with_backward(forward: Callable[..., Tensor], backward: Callable[..., Any], *inputs: Tensor) -> Tensor:
    """`forward(*inputs)`, whose gradients are `backward(grad, *inputs)`."""
    return _WithBackward.apply(forward, backward, *inputs)


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, forward, backward, *inputs):
        ctx.save_for_backward(*inputs)
        ctx.pull = backward
        return forward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        gradients = ctx.pull(grad, *ctx.saved_tensors)
        return None, None, *(gradients if isinstance(gradients, tuple) else (gradients,))
