"""Finds one wrong entry of the Jacobian among millions, and confirms it.

A residual uᵀ(J − J′)v adds up over indices, so bisecting u finds a row and bisecting v a column, in a number
of calls that grows with the logarithm of the size. Only `compare_entries` declares an entry wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.coordinates import EPSILON, Indices, Mask, Vector, one_hot, owner, peak, restricted
from specrunner.gradients.finite_differences import FiniteDifferences, Slopes
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.outcomes import WrongEntry

_WINDOWS = 256
# Among so few indices, bisection takes hardly more calls.
_FEW = 16


@dataclass(frozen=True)
class Probe:
    """A direction, and the Jacobian's product with it by finite differences."""

    v: Vector
    slopes: Slopes


def bisect(size: int, residual: Callable[[slice], Vector], total: Vector | None = None) -> int:
    """Follows the larger half of a residual that adds up over indices, down to one index."""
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


def narrow_down(
    probe: Vector,
    residual: Callable[[Vector], Vector],
    total: Vector | None = None,
    hint: slice | None = None,
) -> int:
    """Finds an index as `bisect` does, for a residual that is linear in a probe, in a third of the calls.

    If one index makes the residual, weighting the probe by position multiplies the residual by that position.
    One more call shows whether most of the residual does lie near there. If not, bisection takes over.
    `hint` is a range to try first.
    """
    span = slice(0, len(probe))
    found = residual(probe) if total is None else total

    def narrowed_to(window: slice) -> bool:
        nonlocal span, found
        inside = residual(restricted(probe, window))
        if not np.linalg.norm(found - inside) < np.linalg.norm(found) / 10:
            return False
        span, found = window, inside
        return True

    if hint:
        narrowed_to(hint)
    while (size := span.stop - span.start) > _FEW:
        weighted = restricted(probe, span)
        weighted[span] *= np.linspace(0.0, 1.0, size)
        position = float(residual(weighted) @ found / (found @ found))
        if not -1 / _WINDOWS < position < 1 + 1 / _WINDOWS:
            break
        middle = span.start + round(min(max(position, 0.0), 1.0) * (size - 1))
        reach = size // (2 * _WINDOWS)
        if not narrowed_to(slice(max(span.start, middle - reach), min(span.stop, middle + reach + 1))):
            break

    def within(part: slice) -> Vector:
        return residual(restricted(probe, slice(span.start + part.start, span.start + part.stop)))

    return span.start + bisect(span.stop - span.start, within, found)


def find_row(
    differences: FiniteDifferences, probes: Sequence[Probe], u: Vector, correction: Vector | float
) -> int:
    """Bisects u. That takes only backwards, since each probe holds the slopes of all rows."""

    def residual(part: Vector) -> Vector:
        gradient = differences.point.vjp(part)
        gradient *= correction
        return np.array([gradient @ probe.v - part @ probe.slopes.value for probe in probes])

    return narrow_down(u, residual)


def search_row(
    differences: FiniteDifferences,
    tolerance: EntryTolerance,
    probes: Sequence[Probe],
    row: int,
    claimed: Vector,
    correction: Vector | float,
) -> WrongEntry | None:
    """Bisects v within one row, where the rounding of all other outputs no longer counts."""
    corrected = claimed * correction
    residuals = [corrected @ probe.v - probe.slopes.value[row] for probe in probes]
    errors = [probe.slopes.error[row] for probe in probes]
    clearest = int(np.argmax(np.abs(residuals) - np.array(errors)))
    if abs(residuals[clearest]) <= errors[clearest]:
        return None
    probe, rows = probes[clearest], np.array([row])
    # Curvature makes plain differences need a smaller step than extrapolated ones. Rounding sets the limit.
    step = float(probe.slopes.step[row])
    rounding = max(
        differences.noise.amplitude[row], EPSILON * float(np.linalg.norm(claimed * differences.point.x))
    )
    step = float(np.clip(1000 * rounding / abs(residuals[clearest]), step / 1000, step))

    # In a sparse row, the wrong entry is most often among those that the backward gives a value.
    given = np.flatnonzero(claimed)
    is_narrow = given.size and given[-1] - given[0] < len(claimed) / _WINDOWS
    hint = slice(int(given[0]), int(given[-1]) + 1) if is_narrow else None

    def descend(v: Vector, total: Vector | None) -> WrongEntry | None:
        def residual(part: Vector) -> Vector:
            return corrected @ part - differences.central(part, step, rows)

        column = narrow_down(v, residual, total, hint)
        return compare_entries(differences, tolerance, column, rows, claimed[[column]]).wrong_entry

    if wrong_entry := descend(probe.v, np.array([residuals[clearest]])):
        return wrong_entry
    # The largest error was inside rtol. Try again with each entry's error measured against what it may be.
    allowed = tolerance.allowed(claimed, peak(claimed))
    weights = allowed.min() / allowed
    return descend(probe.v * weights, None) if given.size > 1 and weights.min() > 0 else None


def search_plainly(
    differences: FiniteDifferences, tolerance: EntryTolerance, step: float
) -> WrongEntry | None:
    """Follows a residual that two plain steps agree on, as most wrong gradients leave one."""
    point = differences.point
    u, v = point.draw_u(), point.draw_v() * differences.units
    claimed = point.vjp(u) @ v
    coarse = claimed - u @ differences.central(v, 3.1 * step)
    slope = differences.central(v, step)
    residual = claimed - u @ slope
    if not abs(coarse - residual) < 0.01 * abs(residual):
        return None
    zero, steps = (np.broadcast_to(value, point.m) for value in (0.0, step))
    probes = [Probe(v, Slopes(slope, differences.noise.amplitude / step, zero, steps))]
    row = find_row(differences, probes, u, 1.0)
    return search_row(differences, tolerance, probes, row, point.vjp(one_hot(point.m, row)), 1.0)


def search_column(
    differences: FiniteDifferences, tolerance: EntryTolerance, column: int
) -> WrongEntry | None:
    """Bisects u within one column."""
    point = differences.point
    slopes = differences.column(column)

    def worst_row(u: Vector) -> int:
        return bisect(
            point.m, lambda rows: point.vjp(restricted(u, rows))[[column]] - u[rows] @ slopes.value[rows]
        )

    # Rows with a kink in this column leave a residual even when right, so they are searched apart.
    kinked = slopes.spread > 10 * slopes.error
    for among in (kinked, ~kinked):
        if among.any():
            row = worst_row(point.draw_u() * among)
            claimed = point.vjp(one_hot(point.m, row))[[column]]
            if wrong_entry := compare_entries(
                differences, tolerance, column, np.array([row]), claimed
            ).wrong_entry:
                return wrong_entry
    return None


# Where the outputs do not move at all, a backward may still leave this much of its own rounding.
_RESIDUE = 1e-10
_JUMPS_EXAMINED = 16


@dataclass(frozen=True)
class EntryComparison:
    """What `compare_entries` found."""

    floor: Vector
    """For each entry, the size of an error that could have gone unseen."""
    wrong_entry: WrongEntry | None


def compare_entries(
    differences: FiniteDifferences, tolerance: EntryTolerance, column: int, rows: Indices, claimed: Vector
) -> EntryComparison:
    """Compares the claimed values of some entries of one column with finite differences.

    An entry is wrong only if extrapolated slopes say so, and neither small plain steps, nor steps beneath the
    noise, nor a step across an inner cast, nor the pieces that meet at a kink give the claimed value.
    """
    differences = differences.with_kinks()
    slopes = differences.column(column, rows)
    size = np.abs(slopes.value) + slopes.spread
    allowed = (
        _absolute(differences, tolerance, column, rows, slopes) + tolerance.nondet_tol + tolerance.rtol * size
    )
    distance = np.abs(claimed - slopes.value) - slopes.spread
    floor = 3 * slopes.error
    wrong = ~np.isfinite(claimed) | (distance > allowed + floor)
    # Plain steps can also clear the entries that extrapolation could not resolve.
    if (wrong | (floor > allowed)).any():
        cleared, error = _plain_steps_agree(differences, tolerance, column, rows, claimed)
        floor = np.where(cleared, np.minimum(floor, error), floor)
        wrong &= ~cleared
    # What passed for noise may be dense kinks or fast waves, with a clear slope from close up.
    if (wrong & ~slopes.resolved).any():
        close = differences.without_noise().column(column, rows)
        near = np.abs(claimed - close.value) - close.spread <= allowed + tolerance.rtol * np.abs(claimed)
        wrong &= slopes.resolved | ~(close.resolved & near)
    if wrong.any():
        stairs = wrong & _is_staircase(differences, column, rows, claimed, slopes)
        floor[stairs] = np.abs(claimed[stairs])
        wrong &= ~stairs

    def is_among_nearby_slopes(i: int, signs: tuple[int, ...]) -> bool:
        if differences.is_noisy or not np.isfinite(claimed[i]):
            return False
        step, near = float(slopes.step[i]) or 1.0, allowed[i]
        if np.isinf(floor[i]):
            # The slope across a jump is huge, and a tolerance taken from it would allow anything.
            step, near = 1.0, tolerance.atol + tolerance.nondet_tol
        nearby = NearbySlopes(differences, int(rows[i]), column, step)
        near += tolerance.rtol * abs(claimed[i])
        return nearby.is_sharp() and all(nearby.reaches(claimed[i] - sign * near, sign) for sign in signs)

    suspects = np.flatnonzero(wrong)
    for i in suspects[np.argsort(-np.nan_to_num(distance[suspects], nan=np.inf))].tolist():
        if not is_among_nearby_slopes(i, (1 if claimed[i] > slopes.value[i] else -1,)):
            spread = float(slopes.spread[i]) if slopes.spread[i] > 10 * slopes.error[i] else 0.0
            return EntryComparison(
                floor, WrongEntry(differences, int(rows[i]), column, claimed[i], slopes.value[i], spread)
            )
    for i in np.flatnonzero(np.isinf(floor))[:_JUMPS_EXAMINED].tolist():
        if is_among_nearby_slopes(i, (1, -1)):
            floor[i] = 0.0
    return EntryComparison(floor, None)


def _absolute(
    differences: FiniteDifferences, tolerance: EntryTolerance, column: int, rows: Indices, slopes: Slopes
) -> Vector:
    """Returns atol for each row, shrunk to the scale of its block of the Jacobian."""
    point = differences.point
    variable = owner(point.function.variables, column)
    atol = np.full(len(rows), tolerance.atol)
    for output in point.function.outputs if tolerance.shrinks else ():
        inside = (rows >= output.start) & (rows < output.span.stop)
        if inside.any():
            measured = peak(slopes.value[inside & slopes.resolved])
            shrunk = tolerance.absolute(max(measured, point.scale(output, variable)))
            atol[inside] = shrunk if measured else max(shrunk, _RESIDUE)
    return atol


def _plain_steps_agree(
    differences: FiniteDifferences, tolerance: EntryTolerance, column: int, rows: Indices, claimed: Vector
) -> tuple[Mask, Vector]:
    """Tries two small steps, for a function that looks different from close up: sin(x) + x at 1e6."""
    x = float(differences.point.x[column])
    agree = np.ones(len(rows), dtype=bool)
    error = np.zeros(len(rows))
    for nominal in (1e-4, 1e-6):
        step = (x + max(nominal, nominal * abs(x) / 1e6)) - x
        slope = differences.central(one_hot(differences.point.n, column), step, rows)
        error = np.maximum(error, np.abs(slope - claimed))
        # Outputs that did not move prove nothing if their rounding could have swallowed the move.
        agree &= (slope != 0) | (differences.noise.amplitude[rows] / step <= tolerance.atol)
        agree &= error <= tolerance.rtol * np.abs(claimed)
        if not agree.any():
            break
    return agree, error


def _is_staircase(
    differences: FiniteDifferences, column: int, rows: Indices, claimed: Vector, slopes: Slopes
) -> Mask:
    """Finds the outputs that are flat from close up, and rise as claimed from afar: half precision inside."""
    flat: Mask = slopes.value == 0
    if not flat.any():
        return flat
    right, left = differences.sides(
        one_hot(differences.point.n, column), 0.05 * float(differences.units[column]), rows
    )
    flat &= np.maximum(np.abs(right - claimed), np.abs(left - claimed)) < 0.4 * np.abs(claimed)
    return flat


_HALVINGS = 14


class NearbySlopes:
    """The slopes that one entry of the Jacobian takes on the pieces that meet within `step` of the point.

    Moving one input at a time does not reach them all: the median of three equal values ignores each
    one alone, and yet follows one where they differ. So the other inputs are moved a little, and the line
    along this one is searched for its steepest stretch.
    """

    def __init__(self, differences: FiniteDifferences, row: int, column: int, step: float) -> None:
        self.point, self.row, self.column = differences.point, row, column
        self.noise = float(differences.noise.amplitude[row])
        size = np.where(self.point.x == 0, 1.0, np.abs(self.point.x))
        self.unit: Vector = size * min(1e-6, step / size[column])

    def is_sharp(self) -> bool:
        """Says whether the output is not linear in a small step, when all inputs move at once."""
        point = self.point
        for lean in (0, 1, -1):
            a, b = self._shift(lean) / 100, self._shift(0) / 100
            increments = [
                point.value(point.x + shift)[self.row] - point.y[self.row] for shift in (a, b, -a - b)
            ]
            if abs(sum(increments)) > 1e-4 * sum(map(abs, increments)) + 20 * self.noise:
                return True
        return False

    def reaches(self, slope: float, sign: int) -> bool:
        """Says whether some piece is at least (sign 1) or at most (sign −1) this steep."""
        tries = 60 if self.point.n + self.point.m < 10_000 else 9
        starts = (self.point.x + self._shift(attempt % 3 - 1) for attempt in range(tries))
        return any(self._steepest(start, sign) >= sign * slope for start in starts)

    def _shift(self, lean: int) -> Vector:
        """Moves every input: all up, all down, or each its own way."""
        shift = self.unit * self.point.function.generator.uniform(-1, 1, self.point.n)
        return lean * np.abs(shift) if lean else shift

    def _steepest(self, x: Vector, sign: int) -> float:
        """Follows the half that rises more, until both rise alike. Beside a jump, take the other half."""
        middle, unit = self.point.x[self.column], self.unit[self.column]

        def sample(position: float) -> tuple[float, float]:
            x[self.column] = position
            return position, sign * float(self.point.value(x)[self.row])

        low, high = (
            sample(middle + side * unit * self.point.function.generator.uniform(1, 2)) for side in (-1, 1)
        )
        for _ in range(_HALVINGS):
            half = (high[0] - low[0]) / 2
            between = sample(low[0] + half)
            left, right = between[1] - low[1], high[1] - between[1]
            if abs(left - right) <= 1e-4 * abs(left) + 4 * self.noise:
                return (left + right - 2 * self.noise) / (2 * half)
            low, high = (low, between) if left > right else (between, high)
        return (min(left, right) - self.noise) / half
