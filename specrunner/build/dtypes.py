"""dtypes by name, and casts that lose nothing silently."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from specrunner.build.errors import BuildError


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    """Whether tensors of this dtype can have gradients."""
    return dtype.is_floating_point or dtype.is_complex


def following(natural: torch.dtype, case: torch.dtype) -> torch.dtype:
    """The dtype of a tensor that names none: floating ones take the case's, complex ones its precision."""
    if natural.is_floating_point:
        return case
    if natural.is_complex and case in (torch.float32, torch.float64, torch.complex64, torch.complex128):
        return case.to_complex()
    return natural


def cast(tensor: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    if tensor.is_complex() and not dtype.is_complex:
        raise BuildError(f"`{name}` has complex entries, which {name_of(dtype)} cannot hold.")
    if not is_inexact(dtype) and dtype not in (torch.bool, tensor.dtype) and tensor.numel():
        limits, dense = torch.iinfo(dtype), tensor.to_dense()
        least, most = dense.min().item(), dense.max().item()
        if not limits.min - 1 < least <= most < limits.max + 1:
            raise BuildError(
                f"`{name}` has entries from {least:g} to {most:g}, "
                f"but {name_of(dtype)} holds only {limits.min} to {limits.max}."
            )
    return tensor.to(dtype)


def keep_inside(tensor: Tensor, low: float, high: float) -> None:
    """Moves entries that a cast rounded out of `[low, high)` to the nearest number inside."""
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    if parts.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return
    least, most = torch.tensor([low, high], dtype=parts.dtype)
    if least.item() < low:
        least = least.nextafter(least.new_tensor(math.inf))
    if most.item() >= high:
        most = most.nextafter(most.new_tensor(-math.inf))
    if least > most:
        raise BuildError(
            f"{name_of(parts.dtype)} has no number from {low!r} up to {high!r}. Widen the range."
        )
    parts.clamp_(least, most)
