"""How close two trainings must be, where they add the same numbers in another order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from specrunner.build.dtypes import dtype_named, is_inexact, name_of
from specrunner.checks.comparison import Comparison
from specrunner.checks.entries import as_entries, widened
from specrunner.checks.tolerances import Bounds, bounds_for, least_precise
from specrunner.checks.trial import Trial

_PIECE = 2**15
_ROUNDINGS = {torch.float16: 8, torch.bfloat16: 4}
_WIDE_ROUNDINGS = 64
"""How many times its dtype's `eps`, in proportion to the terms' size, a sum may be off."""
_LEAST_SHARE_OF_ATOL = {torch.float64: 1e-5, torch.float32: 0.1}


def comparison(
    trial: Trial,
    other: str,
    terms: float,
    overall: float = 1.0,
    slack: float = 0.0,
    *,
    nan_equals_nan: bool = False,
) -> Comparison:
    """For sums of numbers as large as `terms`, in a training whose loss and gradients reach `overall`.

    A written `atol` stands. The default one grows by what such sums lose to rounding and by `slack`,
    and shrinks for a training so small that it would hide everything.
    """
    setup = trial.setup
    autocast = [dtype_named(setup.settings.autocast)] if setup.settings.autocast else []

    def bounds(*dtypes: torch.dtype) -> Bounds:
        if not any(map(is_inexact, dtypes)):
            return bounds_for(trial.check, setup.dtype, *dtypes)
        dtype = least_precise(*dtypes, *autocast, dtype_named(setup.dtype))
        plain = bounds_for(trial.check, setup.dtype, dtype)
        if trial.check.tolerance(name_of(dtype), setup.dtype).atol is not None:
            return plain
        share = min(1.0, max(overall, _LEAST_SHARE_OF_ATOL.get(dtype, 1.0)))
        return Bounds(plain.rtol, share * plain.atol + rounding_of_sums(dtype, terms) + slack)

    return Comparison(bounds, other, nan_equals_nan)


def rounding_of_sums(dtype: torch.dtype, terms: float) -> float:
    return _ROUNDINGS.get(dtype, _WIDE_ROUNDINGS) * torch.finfo(dtype).eps * terms


def add_tensors(
    found: Comparison, name: str, actual: Tensor | None, expected: Tensor | None, subject: str
) -> None:
    """`found.add`, less the cost of its wide copies where no entry is even `atol` away."""
    if (
        actual is None
        or expected is None
        or not is_inexact(actual.dtype)
        or distance(actual, expected) > found.bounds(actual.dtype, expected.dtype).atol
    ):
        found.add(name, actual, expected, subject)


def largest(tensor: Tensor) -> float:
    """The size of its largest finite entry."""
    return max((float(piece.abs().nan_to_num_(0, 0).max()) for piece in _pieces(tensor)), default=0.0)


def distance(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    pairs = zip(_pieces(actual), _pieces(expected), strict=True)
    return max((float((a - b).abs().nan_to_num_(math.inf, math.inf).max()) for a, b in pairs), default=0.0)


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
        slack = max(slack, 1e-3, 4 * torch.finfo(expected.dtype).eps)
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
