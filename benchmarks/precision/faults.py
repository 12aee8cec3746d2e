"""Faults that can be planted in any kernel, in its first output or in one of its gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


def _scaled(rows: Tensor, part: tuple[slice | int, ...], size: float) -> Tensor:
    factor = torch.ones_like(rows)
    factor[part] += size
    return rows * factor


def _block(rows: Tensor, place: int) -> tuple[slice, slice]:
    top, left = (16 * (place % max(1, length // 16)) for length in rows.shape)
    return slice(top, top + 16), slice(left, left + 16)


def _repeated(rows: Tensor, axis: int, place: int) -> Tensor:
    index = torch.arange(rows.shape[axis])
    index[place % len(index)] -= 1
    return rows.index_select(axis, index % len(index))


def _mantissa(rows: Tensor, bits: int, cut: Callable[[Tensor], Tensor]) -> Tensor:
    mantissa, exponent = torch.frexp(rows.detach())
    return rows + (torch.ldexp(cut(mantissa * 2**bits) / 2**bits, exponent) - rows.detach())


def _typical(rows: Tensor) -> Tensor:
    return rows.detach().square().mean().sqrt()


def _wave(rows: Tensor) -> Tensor:
    return 1.5 * torch.arange(rows.numel(), dtype=torch.float64).square().sin().to(rows.dtype).view(
        rows.shape
    )


# Each takes the tensor as a matrix, a relative size, and a number that picks the place.
SIZED: dict[str, Callable[[Tensor, float, int], Tensor]] = {
    "scale": lambda rows, size, place: rows * (1 + size),
    "one row": lambda rows, size, place: _scaled(rows, (place % len(rows),), size),
    "one column": lambda rows, size, place: _scaled(rows, (slice(None), place % rows.shape[1]), size),
    "one block": lambda rows, size, place: _scaled(rows, _block(rows, place), size),
    "last columns": lambda rows, size, place: _scaled(rows, (slice(None), slice(-7, None)), size),
    "odd rows": lambda rows, size, place: _scaled(rows, (slice(1, None, 2),), size),
    "negative entries": lambda rows, size, place: torch.where(rows < 0, rows * (1 + size), rows),
    "offset": lambda rows, size, place: rows + size * _typical(rows),
    "noise": lambda rows, size, place: rows * (1 + size * _wave(rows)),
    "leak from the next column": lambda rows, size, place: rows + size * rows.roll(-1, 1),
}
UNSIZED: dict[str, Callable[[Tensor, float, int], Tensor]] = {
    "repeated row": lambda rows, size, place: _repeated(rows, 0, place),
    "repeated column": lambda rows, size, place: _repeated(rows, 1, place),
    "last entry is zero": lambda rows, size, place: _scaled(rows, (-1, -1), -1),
    "rounded to 4 bits": lambda rows, size, place: _mantissa(rows, 4, torch.round),
    "truncated to 5 bits": lambda rows, size, place: _mantissa(rows, 5, torch.trunc),
    "large entries clipped": lambda rows, size, place: rows.clamp(-3 * _typical(rows), 3 * _typical(rows)),
}
SIZES = (0.02, -0.02, 0.03, -0.03, 0.05, -0.05, 0.1)


@dataclass(frozen=True)
class Fault:
    kind: str
    size: float
    place: int
    gradient: str | None
    """The input or weight whose gradient is wrong. With none, the output is."""

    def __str__(self) -> str:
        where = f"gradient of {self.gradient}" if self.gradient else "output"
        return f"{where}, {self.kind}" + (f" {self.size:+.0%}" if self.kind in SIZED else "")

    def spoil(self, tensor: Tensor) -> Tensor:
        wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
        rows = wide.reshape(-1, tensor.shape[-1] if tensor.ndim else 1)
        spoiled = (SIZED | UNSIZED)[self.kind](rows, self.size, self.place)
        return spoiled.reshape(tensor.shape).to(tensor.dtype)


class SpoilGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, fault):
        ctx.fault = fault
        return tensor.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.fault.spoil(grad), None
