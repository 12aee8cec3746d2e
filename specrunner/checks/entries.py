"""Looking at the entries of anything numeric, and wording what is found."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_entries(value: Any) -> Tensor | None:
    """A dense, detached tensor on the CPU, or `None` for what is not numeric."""
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(value) if value.dtype.kind in "biufc" else None
    if isinstance(value, numbers.Number):
        fits = not isinstance(value, int) or -(2**63) <= value < 2**63
        return torch.from_numpy(np.array(value if fits else float(value)))  # type: ignore[arg-type]
    if not isinstance(value, Tensor) or value.is_meta:
        return None
    tensor = value.detach()
    if tensor.is_nested:
        tensor = torch.nested.to_padded_tensor(tensor, 0.0)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.cpu().to_dense().resolve_conj().resolve_neg()


def _from_numpy(value: Any) -> Tensor:
    # torch has neither long doubles nor another byte order.
    dtype = {"g": np.float64, "G": np.complex128}.get(value.dtype.char, value.dtype.newbyteorder("="))
    return torch.from_numpy(np.array(value, dtype))


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def position(flat_index: int, shape: torch.Size) -> str:
    """Such as `[3, 7]`; nothing for a tensor with no axes."""
    return str([int(index) for index in np.unravel_index(flat_index, tuple(shape))]) if shape else ""


def entry_at(tensor: Tensor, flat_index: int, digits: int = 9) -> str:
    value = tensor.reshape(-1)[flat_index].item()
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def count_of(wrong: int, total: int) -> str:
    if total == 1:
        return "its only entry"
    return f"all {total:,} entries" if wrong == total else f"{wrong:,} of {total:,} entries"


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
