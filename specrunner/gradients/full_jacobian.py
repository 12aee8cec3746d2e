"""Compares every entry of the Jacobian, for a small case that projections did not settle."""

import numpy as np

from specrunner.gradients.coordinates import Mask, Vector, finite, one_hot, peak, typical
from specrunner.gradients.entries import compare_entries
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.linearization import Linearization
from specrunner.gradients.outcomes import ONLY_JUMPS, Agreement, Outcome, hidden_by_noise


def is_small(point: Linearization) -> bool:
    """Says whether the whole Jacobian is cheaper than a search in it."""
    return point.n <= 512 and point.n + point.m <= 1200


def is_affordable(point: Linearization) -> bool:
    """Says whether the whole Jacobian is worth its seconds once a search has not decided."""
    return point.n + point.m <= 5000 and point.n * point.m <= 2_500_000


def check_full_jacobian(point: Linearization, tolerance: EntryTolerance, step: float) -> Outcome:
    """Compares all entries at one plain step, then measures the unsettled ones with care, worst first."""
    differences = FiniteDifferences.around(point)
    analytic = np.stack([point.vjp(one_hot(point.m, row)) for row in range(point.m)])
    steps = step * differences.units
    numeric = np.stack([_central(point, column, steps[column]) for column in range(point.n)], axis=1)
    allowed = np.empty_like(analytic)
    for output in point.function.outputs:
        for variable in point.function.variables:
            block = output.span, variable.span
            allowed[block] = tolerance.allowed(finite(numeric[block]), peak(analytic[block]))
    floor = np.outer(differences.noise.amplitude, 1 / steps)
    error = np.nan_to_num(np.abs(analytic - numeric), nan=np.inf)
    excess = np.where(error > allowed, error, 0.0)
    # A zero that both sides agree on needs no second look, unless noise may have swallowed the whole step.
    unclear = floor > np.where(error == 0, np.maximum(allowed, tolerance.atol), allowed)
    if differences.is_noisy:
        unclear |= floor > tolerance.atol
    unsettled = (excess > 0) | unclear
    for column in np.argsort(-excess.max(axis=0), kind="stable"):
        rows = np.flatnonzero(unsettled[:, column])
        if rows.size:
            comparison = compare_entries(differences, tolerance, int(column), rows, analytic[rows, column])
            if comparison.wrong_entry:
                return comparison.wrong_entry
            floor[rows, column] = comparison.floor
    size, jumps = np.abs(analytic), np.isinf(floor)
    # The zeros between inputs and outputs that have nothing to do with each other are no evidence.
    if not size.any() and jumps.any() and _nothing_is_clear_of(jumps):
        return ONLY_JUMPS
    visible = floor <= np.maximum(tolerance.atol, np.maximum(size, typical(analytic)) / 2)
    for output in point.function.outputs:
        seen, matters = visible[output.span], size[output.span] > 0
        if output.size and (seen[matters] if matters.any() else seen).mean() < 0.5:
            return hidden_by_noise(differences, output)
    return Agreement(peak(floor))


def _nothing_is_clear_of(jumps: Mask) -> bool:
    """Says whether every output, or else every input, meets a jump."""
    return bool(jumps.any(axis=1).all() or jumps.any(axis=0).all())


def _central(point: Linearization, column: int, step: float) -> Vector:
    ahead, behind = point.x.copy(), point.x.copy()
    ahead[column] += step
    behind[column] -= step
    slope: Vector = (point.value(ahead) - point.value(behind)) / (ahead[column] - behind[column])
    return slope
