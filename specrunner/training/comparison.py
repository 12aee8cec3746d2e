"""Measures for comparing two trainings that add the same numbers in another order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.tolerances import Bounds, for_reordered_sums
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.tensors import as_entries, name_of, widened
from specrunner.runtime.trial import Trial

_PIECE = 2**15
_HUGE = 1e18
"""Its square overflows in float32, so rounding decides which of two runs turns to NaN first."""


def comparison(
    trial: Trial,
    other: str,
    terms: float,
    overall: float = 1.0,
    slack: float = 0.0,
    *,
    nan_equals_nan: bool = False,
) -> Comparison:
    """A comparison whose bounds are adapted by `tolerances.for_reordered_sums`."""

    def bounds(*dtypes: torch.dtype) -> Bounds:
        dtype = trial.check.compared_dtype(trial.setup, *map(name_of, dtypes))
        own = trial.bounds(*dtypes)
        if changes_precision(trial) and own.written.atol is None:
            # Values that are too small for the other precision are what such a comparison looks for.
            own = replace(own, atol=own.atol * min(overall, 1.0))
        return for_reordered_sums(own, dtype, terms, overall, slack)

    return Comparison(bounds, other, nan_equals_nan)


def changes_precision(trial: Trial) -> bool:
    """Whether the check gives its reference another dtype or autocast."""
    return bool(trial.settings.keys() & {"dtype", "autocast"})


def largest(tensor: Tensor) -> float:
    """The size of its largest finite entry."""
    return max((float(piece.abs().nan_to_num_(0, 0).max()) for piece in _pieces(tensor)), default=0.0)


def distance(actual: Tensor, expected: Tensor) -> float:
    """The largest difference between two entries; infinite for a NaN or another shape."""
    if actual.shape != expected.shape:
        return math.inf
    pairs = zip(_pieces(actual), _pieces(expected), strict=True)
    return max((float((a - b).abs().nan_to_num_(math.inf, math.inf).max()) for a, b in pairs), default=0.0)


def has_diverged(value: Tensor | float | None) -> bool:
    """Whether it has an entry that is NaN, infinite or about to be."""
    if not isinstance(value, Tensor):
        return value is not None and not abs(value) < _HUGE
    return not all(bool((piece.abs() < _HUGE).all()) for piece in _pieces(value))


def common_factor(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The one number that turns each pair's second into its first, if there is one, and it is not 1."""
    cross = actual_squares = expected_squares = slack = 0.0
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return None
        for ours, theirs in zip(_pieces(actual), _pieces(expected), strict=True):
            cross += torch.vdot(theirs, ours).item().real
            actual_squares += torch.vdot(ours, ours).item().real
            expected_squares += torch.vdot(theirs, theirs).item().real
        slack = max(slack, 1e-3, *(4 * torch.finfo(each.dtype).eps for each in (actual, expected)))
    if not (0 < actual_squares < math.inf and 0 < expected_squares < math.inf):
        return None
    factor = cross / expected_squares
    in_line = factor * cross / actual_squares > 1 - slack**2
    return factor if in_line and abs(factor - 1) > 4 * slack else None


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """Its entries in float64, a few at a time: a wide copy of a large layer costs more than training it."""
    entries = as_entries(tensor)
    assert entries is not None
    return (widened(piece) for piece in entries.reshape(-1).split(_PIECE) if piece.numel())


@dataclass(frozen=True)
class Diverged(Finding):
    """The training left the range of numbers, so that there is nothing to compare."""

    kind = "Diverged"
    is_error = True
    what: str
    """Such as `The loss`."""
    where: str
    """Such as `in the single run too`."""

    def headline(self) -> str:
        return f"{self.what} is NaN, infinite or huge {self.where}, so nothing could be compared."

    def details(self) -> Iterable[str]:
        return ("Training diverges: lower the learning rate, or look for a NaN in the op with `runs`.",)
