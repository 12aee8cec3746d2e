"""Helpers on tensors: dtypes and casts, memory layouts, and reading their entries."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.core.wording import count_of
from specrunner.runtime.errors import BuildError


def dtype_named(name: str) -> torch.dtype:
    """The dtype for a name such as `float32`."""
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def name_of(dtype: torch.dtype) -> str:
    """A dtype's name, such as `float32`."""
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    """Whether tensors of this dtype can have gradients."""
    return dtype.is_floating_point or dtype.is_complex


def is_dense(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor with strides, and neither sparse nor nested."""
    return tensor.layout is torch.strided and not tensor.is_nested


def following(natural: torch.dtype, case: torch.dtype) -> torch.dtype:
    """The dtype of a tensor that names none: floating ones take the case's, complex ones its precision."""
    if natural.is_floating_point:
        return case
    if natural.is_complex and case in (torch.float32, torch.float64, torch.complex64, torch.complex128):
        return case.to_complex()
    return natural


def cast(tensor: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """The tensor in another dtype. It is an error if that dtype cannot hold its entries."""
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


SPARSE_LAYOUTS = frozenset({"sparse_coo", "sparse_csr"})


def arrange(tensor: Tensor, layout: str, name: str) -> Tensor:
    """The same numbers in a memory layout, such as `channels_last`."""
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
    overlaps = span(tensor.shape, tensor.stride()) < tensor.numel() or 0 in tensor.stride()
    return copy if overlaps else _with_gaps(tensor, tensor.stride())


def own_copy(value: Any) -> Any:
    """A copy of a tensor, an array or a set, which an op may then overwrite. Anything else as it is."""
    if isinstance(value, Tensor):
        return copy_of(value)
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    return value.copy() if isinstance(value, set | bytearray) else value


def _spread_strides(shape: torch.Size) -> tuple[int, ...]:
    """A gap after each entry and another after each row, without which `view` would still succeed."""
    strides = [2]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * size + 2)
    return tuple(reversed(strides[: len(shape)]))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many entries of storage lie between a tensor's first entry and its last, counting both."""
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))


def _with_gaps(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    # An op that ignores strides reads the gaps, and NaN makes sure that it shows.
    filler = math.nan if tensor.is_floating_point() or tensor.is_complex() else 0
    memory = torch.full((span(tensor.shape, strides),), filler, dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, strides).detach().copy_(tensor)


def place(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Moves a module to a device, and casts it if the dtype is a floating one."""
    if not is_inexact(dtype):
        return module.to(device)
    # `Module.to` would drop the imaginary part of a complex weight in a real case.
    state = itertools.chain(module.named_parameters(), module.named_buffers())
    complex_state = {name: tensor.detach() for name, tensor in state if tensor.is_complex()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex modules are a new feature|Casting complex values")
        module.to(device, dtype)
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if name in complex_state:
            tensor.data = complex_state[name].to(device, following(complex_state[name].dtype, dtype))
    return module


def as_entries(value: Any) -> Tensor | None:
    """A dense, detached tensor on the CPU, or `None` for what is not numeric. Nested rows are joined."""
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(value) if value.dtype.kind in "biufc" else None
    if isinstance(value, numbers.Number):
        fits = not isinstance(value, int) or -(2**63) <= value < 2**64
        return torch.from_numpy(np.array(value if fits else float(value)))  # type: ignore[arg-type]
    if not isinstance(value, Tensor) or value.is_meta:
        return None
    tensor = value.detach()
    if tensor.is_nested:
        tensor = torch.cat([row.reshape(-1) for row in tensor.unbind()])
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.cpu().to_dense().resolve_conj().resolve_neg()


def _from_numpy(value: Any) -> Tensor:
    # torch has neither long doubles nor another byte order.
    dtype = {"g": np.float64, "G": np.complex128}.get(value.dtype.char, value.dtype.newbyteorder("="))
    return torch.from_numpy(np.array(value, dtype))


def widened(tensor: Tensor) -> Tensor:
    """The tensor in float64 or complex128."""
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def position(flat_index: int, shape: torch.Size) -> str:
    """Such as `[3, 7]`; nothing for a tensor with no axes."""
    return str([int(index) for index in np.unravel_index(flat_index, tuple(shape))]) if shape else ""


def entry_at(tensor: Tensor, flat_index: int, digits: int = 9) -> str:
    """One entry as text."""
    value = tensor.reshape(-1)[flat_index].item()
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def first_of(name: str, tensor: Tensor, marked: Tensor) -> str:
    """Such as `2 of 6 entries (output[0, 1] is nan)`."""
    first = int(marked.reshape(-1).to(torch.uint8).argmax())
    example = f"{name}{position(first, tensor.shape)} is {entry_at(tensor, first)}"
    return f"{count_of(int(marked.sum()), tensor.numel())} ({example})"


def not_finite(name: str, value: Any) -> str | None:
    """Says where a value has NaN or infinite entries, if it has any."""
    if isinstance(value, Tensor) and value.is_sparse:
        value = value.detach().coalesce().values()
    tensor = as_entries(value)
    if tensor is None:
        return None
    finite = (tensor.float() if tensor.element_size() == 1 else tensor).isfinite()
    return None if bool(finite.all()) else first_of(name, tensor, ~finite)


def widest(dtype: torch.dtype) -> torch.dtype:
    """complex128 for a complex dtype, and else float64."""
    return torch.complex128 if dtype.is_complex else torch.float64
