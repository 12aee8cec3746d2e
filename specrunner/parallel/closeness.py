"""How close two trainings must be, where they add the same numbers in another order."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from specrunner.build.dtypes import dtype_named, is_inexact, name_of
from specrunner.checks.comparison import Comparison
from specrunner.checks.entries import as_entries, widened
from specrunner.checks.tolerances import Bounds, bounds_for, least_precise
from specrunner.checks.trial import Trial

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
        rounding = _ROUNDINGS.get(dtype, _WIDE_ROUNDINGS) * torch.finfo(dtype).eps * terms
        return Bounds(plain.rtol, share * plain.atol + rounding + slack)

    return Comparison(bounds, other, nan_equals_nan)


def largest(tensor: Tensor) -> float:
    """The size of its largest finite entry."""
    entries = entries_of(tensor)
    return float(entries.abs().nan_to_num(0, 0).max()) if entries.numel() else 0.0


def distance(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = (entries_of(actual) - entries_of(expected)).abs().nan_to_num(math.inf, math.inf)
    return float(difference.max()) if difference.numel() else 0.0


def common_factor(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The one number that turns each pair's second into its first, if there is one, and it is not 1."""
    cross = actual_squares = expected_squares = slack = 0.0
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return None
        ours, theirs = entries_of(actual), entries_of(expected)
        cross += float((ours * theirs.conj()).real.sum())
        actual_squares += float(ours.abs().square().sum())
        expected_squares += float(theirs.abs().square().sum())
        slack = max(slack, 1e-3, 4 * torch.finfo(expected.dtype).eps)
    if not (0 < actual_squares < math.inf and 0 < expected_squares < math.inf):
        return None
    factor = cross / expected_squares
    in_line = factor * cross / actual_squares > 1 - slack**2
    return factor if in_line and abs(factor - 1) > 4 * slack else None


def entries_of(tensor: Tensor) -> Tensor:
    entries = as_entries(tensor)
    assert entries is not None
    return widened(entries)
