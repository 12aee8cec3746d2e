"""Slopes of the pieces that meet at a point, where moving one input at a time does not reach them all.

The median of three equal values ignores each of them alone, and yet follows one of them wherever they differ.
So the other inputs are moved a little, and the line along this one is searched for its steepest stretch.
"""

import numpy as np

from specrunner.gradients.gauge import Gauge
from specrunner.gradients.vectors import Vector

_HALVINGS = 14


class Corner:
    """One entry of the Jacobian, seen from points no farther off than `step`."""

    def __init__(self, gauge: Gauge, row: int, column: int, step: float) -> None:
        self.site, self.row, self.column = gauge.site, row, column
        self.noise = float(gauge.noise.amplitude[row])
        size = np.where(self.site.x == 0, 1.0, np.abs(self.site.x))
        self.unit: Vector = size * min(1e-6, step / size[column])

    def is_sharp(self) -> bool:
        """Say whether the output is not linear in a small step, when all inputs move at once."""
        site = self.site
        for lean in (0, 1, -1):
            a, b = self._shift(lean) / 100, self._shift(0) / 100
            rises = [site.value(site.x + shift)[self.row] - site.y[self.row] for shift in (a, b, -a - b)]
            if abs(sum(rises)) > 1e-4 * sum(map(abs, rises)) + 20 * self.noise:
                return True
        return False

    def reaches(self, slope: float, sign: int) -> bool:
        """Say whether some piece is at least (sign 1) or at most (sign −1) this steep."""
        tries = 60 if self.site.n + self.site.m < 10_000 else 9
        starts = (self.site.x + self._shift(attempt % 3 - 1) for attempt in range(tries))
        return any(self._steepest(start, sign) >= sign * slope for start in starts)

    def _shift(self, lean: int) -> Vector:
        """Move every input: all up, all down, or each its own way."""
        shift = self.unit * self.site.subject.generator.uniform(-1, 1, self.site.n)
        return lean * np.abs(shift) if lean else shift

    def _steepest(self, x: Vector, sign: int) -> float:
        """Follow the half that rises more, until both rise alike. Beside a jump, take the other half."""
        middle, unit = self.site.x[self.column], self.unit[self.column]

        def point(position: float) -> tuple[float, float]:
            x[self.column] = position
            return position, sign * float(self.site.value(x)[self.row])

        low, high = (
            point(middle + side * unit * self.site.subject.generator.uniform(1, 2)) for side in (-1, 1)
        )
        for _ in range(_HALVINGS):
            half = (high[0] - low[0]) / 2
            between = point(low[0] + half)
            left, right = between[1] - low[1], high[1] - between[1]
            if abs(left - right) <= 1e-4 * abs(left) + 4 * self.noise:
                return (left + right - 2 * self.noise) / (2 * half)
            low, high = (low, between) if left > right else (between, high)
        return (min(left, right) - self.noise) / half
