"""Find one wrong entry among millions, in a number of calls that grows with the logarithm of their count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.findings import Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.judge import judge
from specrunner.gradients.ladder import Slopes
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import EPSILON, Vector, one_hot, only, peak


@dataclass(frozen=True)
class Probe:
    """A direction, and the Jacobian's product with it by finite differences."""

    v: Vector
    slopes: Slopes


def bisect(size: int, residual: Callable[[slice], Vector], total: Vector | None = None) -> int:
    """Follow the larger half of a residual that adds up over indices, down to one index."""
    low, high = 0, size
    total = residual(slice(low, high)) if total is None else total
    while high - low > 1:
        middle = (low + high) // 2
        left = residual(slice(low, middle))
        right = total - left
        if np.linalg.norm(right) > np.linalg.norm(left):
            low, total = middle, right
        else:
            high, total = middle, left
    return low


def find_row(gauge: Gauge, probes: Sequence[Probe], u: Vector, correction: Vector | float) -> int:
    """Bisect u. That takes only backwards, since each probe holds the slopes of all rows."""

    def residual(rows: slice) -> Vector:
        gradient = gauge.site.pull(only(u, rows)) * correction
        return np.array([gradient @ probe.v - u[rows] @ probe.slopes.value[rows] for probe in probes])

    return bisect(len(u), residual)


def search_row(
    gauge: Gauge,
    tolerance: Tolerance,
    probes: Sequence[Probe],
    row: int,
    claimed: Vector,
    correction: Vector | float,
) -> Fault | None:
    """Bisect v within one row, where the rounding of all other outputs no longer counts."""
    corrected = claimed * correction
    residuals = [corrected @ probe.v - probe.slopes.value[row] for probe in probes]
    errors = [probe.slopes.error[row] for probe in probes]
    clearest = int(np.argmax(np.abs(residuals) - np.array(errors)))
    if abs(residuals[clearest]) <= errors[clearest]:
        return None
    probe, rows = probes[clearest], np.array([row])
    # Plain differences need a smaller step than the ladder's, against curvature. Rounding sets the limit.
    step = float(probe.slopes.step[row])
    rounding = max(gauge.noise.amplitude[row], EPSILON * float(np.linalg.norm(claimed * gauge.site.x)))
    step = float(np.clip(1000 * rounding / abs(residuals[clearest]), step / 1000, step))

    def descend(v: Vector, total: Vector | None) -> Fault | None:
        def residual(columns: slice) -> Vector:
            return corrected[columns] @ v[columns] - gauge.central(only(v, columns), step, rows)

        column = bisect(len(v), residual, total)
        return judge(gauge, tolerance, column, rows, claimed[[column]]).fault

    if fault := descend(probe.v, np.array([residuals[clearest]])):
        return fault
    # The largest error was inside rtol. Try again with each entry's error measured against what it may be.
    allowed = tolerance.allowed(claimed, peak(claimed))
    weights = allowed.min() / allowed
    return descend(probe.v * weights, None) if np.count_nonzero(claimed) > 1 and weights.min() > 0 else None


def search_plainly(gauge: Gauge, tolerance: Tolerance, step: float) -> Fault | None:
    """Follow a residual that two plain steps agree on. Most faults leave one, and need no finer slopes."""
    site = gauge.site
    u, v = site.draw_u(), site.draw_v() * gauge.reach
    claimed = site.pull(u) @ v
    coarse = claimed - u @ gauge.central(v, 3.1 * step)
    slope = gauge.central(v, step)
    residual = claimed - u @ slope
    if not abs(coarse - residual) < 0.01 * abs(residual):
        return None
    zero, steps = (np.broadcast_to(value, site.m) for value in (0.0, step))
    probes = [Probe(v, Slopes(slope, gauge.noise.amplitude / step, zero, steps))]
    row = find_row(gauge, probes, u, 1.0)
    return search_row(gauge, tolerance, probes, row, site.pull(one_hot(site.m, row)), 1.0)


def search_column(gauge: Gauge, tolerance: Tolerance, column: int) -> Fault | None:
    """Bisect u within one column."""
    site = gauge.site
    slopes = gauge.column(column)

    def worst_row(u: Vector) -> int:
        return bisect(site.m, lambda rows: site.pull(only(u, rows))[[column]] - u[rows] @ slopes.value[rows])

    # Rows with a kink in this column leave a residual even when right, so they are searched apart.
    kinked = slopes.spread > 10 * slopes.error
    for among in (kinked, ~kinked):
        if among.any():
            row = worst_row(site.draw_u() * among)
            claimed = site.pull(one_hot(site.m, row))[[column]]
            if fault := judge(gauge, tolerance, column, np.array([row]), claimed).fault:
                return fault
    return None
