"""The last word on single entries. Nothing is reported as wrong that was not confirmed here."""

from dataclasses import dataclass

import numpy as np

from specrunner.gradients.coordinates import owner
from specrunner.gradients.findings import Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.ladder import Slopes
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Indices, Mask, Vector, one_hot, peak

# Where the outputs do not move at all, a backward may still leave this much of its own rounding.
_RESIDUE = 1e-10


@dataclass(frozen=True)
class Ruling:
    slopes: Slopes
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
    wrong = ~(distance <= allowed + floor)
    # Besides the accused, a second opinion can clear those that the ladder could not resolve.
    open_cases = wrong | (floor > allowed)
    if open_cases.any():
        cleared, error = _plain_steps_agree(gauge, tolerance, column, rows, claimed)
        floor = np.where(cleared, np.minimum(floor, error), floor)
        wrong &= ~cleared
        open_cases &= ~cleared
    if open_cases.any() and not gauge.is_noisy:
        cleared = _nearby_slopes_cover(gauge, column, rows, claimed, allowed, open_cases)
        floor[cleared] = 0.0
        wrong &= ~cleared
    if wrong.any():
        stairs = wrong & _climbs_stairs(gauge, column, rows, claimed, slopes)
        floor[stairs] = np.abs(claimed[stairs])
        wrong &= ~stairs
    if not wrong.any():
        return Ruling(slopes, floor, None)
    i = int(np.argmax(np.where(wrong, np.nan_to_num(distance, nan=np.inf), -np.inf)))
    spread = float(slopes.spread[i]) if slopes.spread[i] > 10 * slopes.error[i] else 0.0
    return Ruling(slopes, floor, Fault(gauge, int(rows[i]), column, claimed[i], slopes.value[i], spread))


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


def _nearby_slopes_cover(
    gauge: Gauge, column: int, rows: Indices, claimed: Vector, allowed: Vector, accused: Mask
) -> Mask:
    """Clear the claims that lie among the slopes of the pieces which meet at the point.

    Moving one input at a time does not reach every piece. The median of three equal values ignores each of
    them alone, and yet follows one of them wherever they differ.
    """
    site = gauge.site
    unit = 1e-5 * np.where(site.x == 0, 1.0, np.abs(site.x))
    direction = one_hot(site.n, column, float(unit[column]) * 1e-3)
    candidates = accused & _has_corner(gauge, unit, rows)
    low, high = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    covered = np.zeros(len(rows), dtype=bool)
    for _ in range(200 if site.n + site.m < 10_000 else 12):
        if (covered | ~candidates).all():
            break
        x = site.x + unit * site.subject.generator.uniform(-1, 1, site.n)
        behind, here, ahead = (site.value(x + side * direction)[rows] for side in (-1, 0, 1))
        right, left = (ahead - here) / direction[column], (here - behind) / direction[column]
        slope = np.where(np.abs(right - left) <= allowed + 1e-3 * np.abs(right), right, np.nan)
        low, high = np.fmin(low, slope), np.fmax(high, slope)
        covered = candidates & (low - allowed <= claimed) & (claimed <= high + allowed)
    return covered


def _has_corner(gauge: Gauge, unit: Vector, rows: Indices) -> Mask:
    """Find the outputs that are not linear in a small step, when all inputs move at once."""
    site = gauge.site
    noise = gauge.noise.amplitude[rows]
    corner = np.zeros(len(rows), dtype=bool)
    for _ in range(2):
        a, b = (unit * site.draw_v() / 100 for _ in range(2))
        rises = [site.value(site.x + shift)[rows] - site.y[rows] for shift in (a, b, -a - b)]
        corner |= np.abs(sum(rises)) > 1e-4 * sum(map(np.abs, rises)) + 20 * noise
    return corner


def _climbs_stairs(gauge: Gauge, column: int, rows: Indices, claimed: Vector, slopes: Slopes) -> Mask:
    """Find the outputs that are flat from close up, and rise as claimed from afar: half precision inside."""
    flat = slopes.value == 0
    if not flat.any():
        return flat
    right, left = gauge.sides(one_hot(gauge.site.n, column), 0.05 * float(gauge.reach[column]), rows)
    return flat & (np.maximum(np.abs(right - claimed), np.abs(left - claimed)) < 0.4 * np.abs(claimed))
