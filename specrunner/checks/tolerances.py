"""The tolerances of value comparisons."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from specrunner.build.dtypes import is_inexact, name_of
from specrunner.model.checks import Check
from specrunner.model.tolerances import VALUE_TOLERANCES


@dataclass(frozen=True, slots=True)
class Bounds:
    """An entry is close when it is within `atol + rtol * |expected|`."""

    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


def least_precise(*dtypes: torch.dtype) -> torch.dtype:
    inexact = [dtype for dtype in dtypes if is_inexact(dtype)]
    return max(inexact, key=lambda dtype: torch.finfo(dtype).eps) if inexact else dtypes[0]


def bounds_for(check: Check, case_dtype: str, *dtypes: torch.dtype) -> Bounds:
    """The bounds for comparing tensors of `dtypes`: what the author wrote, over torch's defaults."""
    dtype = least_precise(*dtypes)
    rtol, atol = VALUE_TOLERANCES.get(name_of(dtype), (0.0, 0.0))
    written = check.tolerance(name_of(dtype), case_dtype)
    return Bounds(
        rtol if written.rtol is None else written.rtol, atol if written.atol is None else written.atol
    )


def written_bounds(check: Check, case_dtype: str, *dtypes: torch.dtype) -> Bounds:
    """For checks that want the very same numbers, unless the author allows less."""
    written = check.tolerance(name_of(least_precise(*dtypes)), case_dtype)
    return Bounds(written.rtol or 0.0, written.atol or 0.0)
