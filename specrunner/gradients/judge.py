"""The last word on single entries. Nothing is reported as wrong that was not confirmed here."""

from dataclasses import dataclass

import numpy as np

from specrunner.gradients.coordinates import owner
from specrunner.gradients.corners import Corner
from specrunner.gradients.findings import Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.ladder import Slopes
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Indices, Mask, Vector, one_hot, peak

# Where the outputs do not move at all, a backward may still leave this much of its own rounding.
_RESIDUE = 1e-10
_JUMPS_EXAMINED = 16


@dataclass(frozen=True)
class Ruling:
    floor: Vector
    """For each entry, the size of an error that could have gone unseen."""
    fault: Fault | None


def judge(gauge: Gauge, tolerance: Tolerance, column: int, rows: Indices, claimed: Vector) -> Ruling:
    """Rule on what is claimed for some entries of one column."""
    gauge = gauge.unfrozen()
    slopes = gauge.column(column, rows)
    size = np.abs(slopes.value) + slopes.spread
    allowed = _absolute(gauge, tolerance, column, rows, slopes) + tolerance.nondet_tol + tolerance.rtol * size
    distance = np.abs(claimed - slopes.value) - slopes.spread
    floor = 3 * slopes.error
    wrong = ~np.isfinite(claimed) | (distance > allowed + floor)
    # Besides the accused, a second opinion can clear those that the ladder could not resolve.
    if (wrong | (floor > allowed)).any():
        cleared, error = _plain_steps_agree(gauge, tolerance, column, rows, claimed)
        floor = np.where(cleared, np.minimum(floor, error), floor)
        wrong &= ~cleared
    # What passed for noise may be dense kinks or fast waves, with a clear slope from close up.
    if (wrong & ~slopes.resolved).any():
        close = gauge.close_up().column(column, rows)
        near = np.abs(claimed - close.value) - close.spread <= allowed + tolerance.rtol * np.abs(claimed)
        wrong &= slopes.resolved | ~(close.resolved & near)
    if wrong.any():
        stairs = wrong & _climbs_stairs(gauge, column, rows, claimed, slopes)
        floor[stairs] = np.abs(claimed[stairs])
        wrong &= ~stairs

    def is_among_nearby_slopes(i: int, signs: tuple[int, ...]) -> bool:
        if gauge.is_noisy or not np.isfinite(claimed[i]):
            return False
        corner = Corner(gauge, int(rows[i]), column, float(slopes.step[i]) or 1.0)
        near = allowed[i] + tolerance.rtol * abs(claimed[i])
        return corner.is_sharp() and all(corner.reaches(claimed[i] - sign * near, sign) for sign in signs)

    accused = np.flatnonzero(wrong)
    for i in accused[np.argsort(-np.nan_to_num(distance[accused], nan=np.inf))].tolist():
        if not is_among_nearby_slopes(i, (1 if claimed[i] > slopes.value[i] else -1,)):
            spread = float(slopes.spread[i]) if slopes.spread[i] > 10 * slopes.error[i] else 0.0
            return Ruling(floor, Fault(gauge, int(rows[i]), column, claimed[i], slopes.value[i], spread))
    for i in np.flatnonzero(np.isinf(floor))[:_JUMPS_EXAMINED].tolist():
        if is_among_nearby_slopes(i, (1, -1)):
            floor[i] = 0.0
    return Ruling(floor, None)


def _absolute(gauge: Gauge, tolerance: Tolerance, column: int, rows: Indices, slopes: Slopes) -> Vector:
    """Return atol for each row, shrunk to the scale of its block of the Jacobian."""
    site = gauge.site
    variable = owner(site.subject.variables, column)
    atol = np.full(len(rows), tolerance.atol)
    for output in site.subject.outputs if tolerance.shrinks else ():
        inside = (rows >= output.start) & (rows < output.span.stop)
        if inside.any():
            measured = peak(slopes.value[inside & slopes.resolved])
            shrunk = tolerance.absolute(max(measured, site.scale(output, variable)))
            atol[inside] = shrunk if measured else max(shrunk, _RESIDUE)
    return atol


def _plain_steps_agree(
    gauge: Gauge, tolerance: Tolerance, column: int, rows: Indices, claimed: Vector
) -> tuple[Mask, Vector]:
    """Ask two small steps, for a function that looks different from close up: sin(x) + x at a million."""
    x = float(gauge.site.x[column])
    agree = np.ones(len(rows), dtype=bool)
    error = np.zeros(len(rows))
    for nominal in (1e-4, 1e-6):
        step = (x + max(nominal, nominal * abs(x) / 1e6)) - x
        slope = gauge.central(one_hot(gauge.site.n, column), step, rows)
        error = np.maximum(error, np.abs(slope - claimed))
        # Outputs that did not move prove nothing if their rounding could have swallowed the move.
        agree &= (slope != 0) | (gauge.noise.amplitude[rows] / step <= tolerance.atol)
    return agree & (error <= tolerance.rtol * np.abs(claimed)), error


def _climbs_stairs(gauge: Gauge, column: int, rows: Indices, claimed: Vector, slopes: Slopes) -> Mask:
    """Find the outputs that are flat from close up, and rise as claimed from afar: half precision inside."""
    flat: Mask = slopes.value == 0
    if not flat.any():
        return flat
    right, left = gauge.sides(one_hot(gauge.site.n, column), 0.05 * float(gauge.reach[column]), rows)
    flat &= np.maximum(np.abs(right - claimed), np.abs(left - claimed)) < 0.4 * np.abs(claimed)
    return flat
