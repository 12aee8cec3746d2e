"""How far an entry of the Jacobian may be off."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from specrunner.gradients.interface import Settings
from specrunner.gradients.vectors import Vector

RTOL = 1e-3
ATOL = 1e-5

# What rounding alone does to a right backward, as a share of a typical entry.
_ROUNDING = {torch.float64: 1e-12, torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def rounding_of(dtype: torch.dtype) -> float:
    return _ROUNDING.get(dtype.to_real(), 0.5)


@dataclass(frozen=True)
class Tolerance:
    """An entry is right within atol + rtol × its true size."""

    rtol: float
    atol: float
    shrinks: bool
    """The author wrote no atol, so it shrinks with the Jacobian: a tiny gradient can be wrong too."""
    nondet_tol: float
    rounding: float
    """For the least precise dtype in which the backward runs."""

    @classmethod
    def of(cls, settings: Settings, rounding: float) -> Self:
        return cls(
            rtol=max(RTOL, rounding) if settings.rtol is None else settings.rtol,
            atol=ATOL if settings.atol is None else settings.atol,
            shrinks=settings.atol is None,
            nondet_tol=settings.nondet_tol,
            rounding=rounding,
        )

    def absolute(self, scale: float) -> float:
        """Return atol for a block of the Jacobian whose largest entry has this size."""
        return min(self.atol, max(RTOL, self.rounding) * scale) if self.shrinks else self.atol

    def allowed(self, expected: Vector, scale: float) -> Vector:
        return self.absolute(scale) + self.nondet_tol + self.rtol * np.abs(expected)
