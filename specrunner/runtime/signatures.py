"""The shapes and dtypes that a saved model was made for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from specrunner.runtime.errors import BuildError
from specrunner.runtime.tensors import name_of


class Wanted(NamedTuple):
    """One input or output. `None` stands for anything."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: torch.dtype | None


def require_fit(shown: str, wanted: Sequence[Wanted], given: Sequence[Any]) -> None:
    """Raises unless each value is a tensor that the model in the file `shown` was made for."""
    for (name, shape, dtype), value in zip(wanted, given, strict=True):
        takes = f"`{shown}` takes `{name}`"
        if not isinstance(value, Tensor):
            raise BuildError(
                f"{takes} as a tensor, and gets {value!r:.60}.",
                "A tensor is written like `{values: [1, 2]}`, `{shape: [3, 4]}` or `{file: cat.jpg}`.",
            )
        if shape is not None and not _fits(shape, value.shape):
            sizes = ", ".join("any" if size is None else str(size) for size in shape)
            is_image = (
                len(shape) == value.dim() == 4 and None not in shape[2:] and shape[2:] != value.shape[2:]
            )
            hint = [f"For an image, write `resize: {list(shape[2:])}` beside its `file`."] * is_image
            raise BuildError(f"{takes} in the shape [{sizes}], and gets {list(value.shape)}.", *hint)
        # One floating dtype will do for another, since a test may cast the model.
        if dtype and dtype.is_floating_point != value.is_floating_point():
            raise wrong_dtype(shown, name, dtype, value)


def wrong_dtype(shown: str, name: str, dtype: torch.dtype, value: Tensor) -> BuildError:
    """The error for an input in another dtype than the model takes."""
    return BuildError(
        f"`{shown}` takes `{name}` as {name_of(dtype)}, and gets {name_of(value.dtype)}.",
        f"Write `dtype: {name_of(dtype)}` for that input.",
    )


def _fits(shape: Sequence[int | None], found: Sequence[int]) -> bool:
    return len(shape) == len(found) and all(
        size in (None, other) for size, other in zip(shape, found, strict=True)
    )
