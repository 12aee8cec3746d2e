"""Compares every entry of the Jacobian, for a small case that projections did not settle."""

import numpy as np

from specrunner.gradients.budget import OutOfTime
from specrunner.gradients.coordinates import Mask, Vector, finite, one_hot, peak, typical
from specrunner.gradients.entries import compare_entries
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.linearization import Linearization
from specrunner.gradients.outcomes import ONLY_JUMPS, Agreement, Outcome, hidden_by_noise


def is_tiny(point: Linearization) -> bool:
    """Says whether the whole Jacobian takes fewer calls than weighted projections do."""
    return 2 * point.n + point.m <= 32


def is_small(point: Linearization) -> bool:
    """Says whether the whole Jacobian is cheaper than a search in it."""
    return point.n <= 512 and point.n + point.m <= 1200


def is_affordable(point: Linearization) -> bool:
    """Says whether the whole Jacobian is worth its seconds once a search has not decided."""
    return point.n + point.m <= 5000 and point.n * point.m <= 2_500_000


def check_full_jacobian(differences: FiniteDifferences, tolerance: EntryTolerance, step: float) -> Outcome:
    """Compares all entries at one plain step, then measures the unsettled ones with care, worst first."""
    point = differences.point
    if not point.function.budget.has_time_for(2 * point.n, point.m):
        raise OutOfTime
    analytic = np.stack([point.vjp(one_hot(point.m, row)) for row in range(point.m)])
    steps = (max(step, differences.step_above_noise) if differences.is_noisy else step) * differences.units
    numeric, bend = _plain_differences(point, steps)
    allowed = np.empty_like(analytic)
    for output in point.function.outputs:
        for variable in point.function.variables:
            block = output.span, variable.span
            allowed[block] = tolerance.allowed(finite(numeric[block]), peak(analytic[block]))
    floor = np.outer(differences.noise.amplitude, 1 / steps)
    error = np.nan_to_num(np.abs(analytic - numeric), nan=np.inf)
    if differences.is_noisy:
        # More steps would not lower the floor. They are needed where curvature could make up for an error.
        allowed += floor
        slope = np.maximum(np.abs(numeric), typical(numeric))
        unclear = ~((bend <= 4 * floor) | (bend**2 <= 3 * allowed * slope))
        floor *= 3
    else:
        error[_is_one_sided(point, analytic, error, bend, floor, steps)] = 0.0
        # A zero that both sides agree on needs no second look, unless noise may have swallowed the step.
        unclear = floor > np.where(error == 0, np.maximum(allowed, tolerance.atol), allowed)
    excess = np.where(error > allowed, error, 0.0)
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
            return hidden_by_noise(differences, output, peak(floor))
    return Agreement(peak(floor))


def _is_one_sided(
    point: Linearization, analytic: Vector, error: Vector, bend: Vector, floor: Vector, steps: Vector
) -> Mask:
    """Finds the entries that equal a one-sided slope up to rounding, and so lie on a kink and are right."""
    is_exact = np.abs(error - bend / 2) <= np.minimum(4 * floor, 1e-6 * bend) + 1e-10 * bend
    is_no_jump = bend <= 100 * max(1.0, peak(analytic))
    # A kink at 0 must not be mistaken for one at a tiny input.
    is_clear = (point.x == 0) | (np.abs(point.x) > 300 * steps)
    is_one_sided: Mask = is_exact & is_no_jump & is_clear
    return is_one_sided


def _nothing_is_clear_of(jumps: Mask) -> bool:
    """Says whether every output, or else every input, meets a jump."""
    return bool(jumps.any(axis=1).all() or jumps.any(axis=0).all())


def _plain_differences(point: Linearization, steps: Vector) -> tuple[Vector, Vector]:
    """Returns the Jacobian by central differences, and the gaps between the one-sided ones."""
    x = point.x
    ahead, behind = point.function.rounded(x + steps), point.function.rounded(x - steps)
    up, down = np.empty((2, point.m, point.n))
    for column in range(point.n):
        for values, ends in ((up, ahead), (down, behind)):
            moved = x.copy()
            moved[column] = ends[column]
            values[:, column] = point.value(moved)
    y = point.y[:, None]
    return (up - down) / (ahead - behind), np.abs((up - y) / (ahead - x) - (y - down) / (x - behind))
