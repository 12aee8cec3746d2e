"""The `pattern` key of a tensor: special values that random numbers never hit."""

from __future__ import annotations

import torch
from torch import Tensor

from specrunner.runtime.errors import BuildError
from specrunner.runtime.seeds import stream

IGNORED_LABEL = -100


def with_pattern(tensor: Tensor, pattern: str, seed: int, name: str) -> Tensor:
    """A copy of the tensor with the pattern. A row is the last axis, and the first row is `tensor[0]`."""
    if not tensor.numel():
        return tensor
    changed: Tensor = torch.atleast_1d(tensor.to_dense().clone(memory_format=torch.contiguous_format))
    flat, half = changed.view(-1), (changed.shape[-1] + 1) // 2
    order = torch.from_numpy(stream(seed).permutation(len(flat)))
    match pattern:
        case "some_zeros":
            flat[order[::2]] = 0
        case "leading_zeros":
            changed[..., :half] = 0
        case "trailing_zeros":
            changed[..., -half:] = 0
        case "zero_row" | "one_row":
            changed[0] = pattern == "one_row"
        case "ties":
            flat.copy_(flat[order[order % 3]])
        case "constant_rows":
            changed.copy_(changed[..., :1].clone())
        case "outlier" if tensor.is_floating_point():
            flat[-1] = min(1000 * (float(flat.abs().max()) or 1), torch.finfo(tensor.dtype).max / 2)
        case "ignored" if tensor.dtype.is_signed:
            # A few stay, so that samples have labels in different numbers, and yet have some.
            first_half = torch.arange(max(len(flat) // 2, min(len(flat) - 1, 1)))
            kept = (
                first_half % changed.shape[-1] == changed.shape[-1] - 1
                if tensor.dim() > 1
                else first_half % 2 == 1
            )
            flat[first_half[~kept]] = IGNORED_LABEL
        case _:
            raise BuildError(f"`pattern: {pattern}` does not fit the dtype of `{name}`.")
    return changed.reshape(tensor.shape)
