"""The conditions under which a fault shows. Each is one that `hunt` says it tries."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

Change = Callable[[Tensor], Tensor]

PROCESS_STATE: dict[Any, Any] = {}
"""The globals of the faults that have any. Clearing it stands for a fresh process."""

FAMILIES = {
    "sizes": ("sizes", "shapes"),
    "values": ("values",),
    "layouts": ("layouts", "expanded_gradient"),
    "memory": ("memory",),
    "reuse": ("earlier", "reuse"),
}
# Linux's MAP_NORESERVE, which Python names only from 3.13 on.
_NO_RESERVE = 0x4000


@dataclass(frozen=True)
class Trigger:
    sizes: dict[int, int] = field(default_factory=dict)
    """New sizes for written ones, on all axes and in the bounds of indices."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    """New shapes for single inputs, which take axes of equal size apart."""
    values: dict[str, Change] = field(default_factory=dict)
    layouts: dict[str, Change] = field(default_factory=dict)
    expanded_gradient: bool = False
    memory: Literal["empty", "guards"] | None = None
    earlier: dict[int, int] = field(default_factory=dict)
    """The sizes of a call that comes first and is not judged."""
    reuse: Literal["two forwards", "shared"] | None = None

    @property
    def families(self) -> list[str]:
        return [family for family, keys in FAMILIES.items() if any(getattr(self, key) for key in keys)]

    def without(self, family: str) -> Trigger:
        return replace(self, **{key: getattr(Trigger(), key) for key in FAMILIES[family]})


def scaled(factor: float) -> Change:
    return lambda x: x * factor


def shifted(mean: float) -> Change:
    return lambda x: x + mean


def first_row(value: float) -> Change:
    return lambda x: x.index_fill(0, torch.tensor([0]), value)


def last_entry(value: float) -> Change:
    return lambda x: x.flatten().index_fill(0, torch.tensor([-1]), value).view(x.shape)


def transposed(x: Tensor) -> Tensor:
    return x.transpose(0, -1).contiguous().transpose(0, -1)


def sliced(x: Tensor) -> Tensor:
    return torch.cat([x, torch.ones_like(x)], -1)[..., : x.shape[-1]]


def stepped(x: Tensor) -> Tensor:
    """A column of a wider tensor."""
    return torch.stack([x, torch.ones_like(x)], -1)[..., 0]


def offset(x: Tensor) -> Tensor:
    return torch.cat([x.new_ones(1), x.flatten()])[1:].view(x.shape)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def far_apart(distance: int) -> Change:
    """Spread a matrix so that its last row starts beyond this many entries. The gaps are never touched."""

    def spread(x: Tensor) -> Tensor:
        stride = distance // (len(x) - 1) + x.shape[1]
        size = ((len(x) - 1) * stride + x.shape[1]) * x.itemsize
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        return torch.frombuffer(memory, dtype=x.dtype).as_strided(x.shape, (stride, 1)).copy_(x)

    return spread
