"""Careful finite differences around one point."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from specrunner.gradients.ladder import Ladder, Rises, Slopes
from specrunner.gradients.noise import Noise, measure_noise
from specrunner.gradients.site import Evaluate, Site
from specrunner.gradients.vectors import EPSILON, Indices, Vector, one_hot, peak

Rows = slice | Indices
ALL = slice(None)


@dataclass(frozen=True)
class Gauge:
    site: Site
    evaluate: Evaluate
    """The function, or the smooth piece of it on which the point lies."""
    reach: Vector
    """The unit in which each coordinate is stepped."""
    noise: Noise

    @classmethod
    def around(cls, site: Site, evaluate: Evaluate | None = None, reach: Vector | None = None) -> Self:
        evaluate = evaluate or site.value
        reach = np.maximum(1.0, np.abs(site.x) / 4) if reach is None else reach
        return cls(site, evaluate, reach, measure_noise(site, evaluate, reach))

    @property
    def is_noisy(self) -> bool:
        return self.noise.grain > 1e-10

    def unfrozen(self) -> Self:
        """Return the gauge of the function itself, kinks and all."""
        return replace(self, evaluate=self.site.value)

    def close_up(self) -> Self:
        """Return a gauge that looks beneath what passed for noise, in case that was fine detail."""
        return replace(self, noise=Noise(4 * EPSILON * np.abs(self.site.y), 0.0))

    def along(self, direction: Vector, like: Slopes | None = None) -> Slopes:
        """Return J·direction, where a kink counts as error. An earlier result tells where to start."""
        top, ratio = self._rungs()
        if like is None:
            top = top if self.is_noisy else top / ratio**2
        elif like.step.any():
            top = min(top, float(like.step.max()) * ratio**2)
        rises = partial(self._rises, direction, rows=ALL)
        return self._descend(rises, direction, ALL, top, 1e-4, allow_kinks=False)

    def column(self, column: int, rows: Rows = ALL) -> Slopes:
        """Return one column of the Jacobian, with the one-sided slopes where there is a kink."""
        size = abs(float(self.site.x[column]))
        reach = max(1.0, size / 4)
        direction = one_hot(self.site.n, column, reach)

        def rises(step: float) -> tuple[Vector, Vector]:
            taken = ((size + step * reach) - size) / reach  # The step that is left after rounding.
            up, down = self._rises(direction, taken, rows)
            return up * (step / taken), down * (step / taken)

        # A kink at 0 must not be mistaken for one at a tiny input.
        depth = min(1e-6, size / 300 or 1.0) / reach
        slopes = self._descend(rises, direction, rows, self._rungs()[0], depth, allow_kinks=True)
        return Slopes(slopes.value / reach, slopes.error / reach, slopes.spread / reach, slopes.step * reach)

    def sides(self, direction: Vector, step: float, rows: Rows = ALL) -> tuple[Vector, Vector]:
        """Return the plain one-sided differences, forward and backward."""
        up, down = self._rises(direction, step, rows)
        return up / step, down / step

    def central(self, direction: Vector, step: float, rows: Rows = ALL) -> Vector:
        """Return the plain central difference, or a one-sided one at the edge of the domain."""
        right, left = self.sides(direction, step, rows)
        return np.where(
            np.isfinite(right + left), (right + left) / 2, np.where(np.isfinite(right), right, left)
        )

    def _rises(self, direction: Vector, step: float, rows: Rows) -> tuple[Vector, Vector]:
        x, y, shift = self.site.x, self.site.y[rows], step * direction
        return self.evaluate(x + shift)[rows] - y, y - self.evaluate(x - shift)[rows]

    def _rungs(self) -> tuple[float, float]:
        """Return the largest step and the ratio between steps. Noise leaves room only for close rungs.

        The ratios are not round, since steps in a round ratio can share their rounding errors.
        """
        if self.noise.grain > 1e-5:
            return 0.5, 1.9
        return (0.25, 3.1) if self.is_noisy else (0.2, 5.3)

    def _descend(
        self, rises: Rises, direction: Vector, rows: Rows, top: float, depth: float, allow_kinks: bool
    ) -> Slopes:
        ratio = self._rungs()[1]

        def steps() -> Iterator[float]:
            step = top
            while step > 1e-13:
                yield step
                step /= ratio
            # Only a tiny coordinate can be moved by less, and it may need to be: log at 1e-20.
            sizes = np.abs(self.site.x / direction)
            sizes = sizes[np.isfinite(sizes)]
            smallest = max(float(sizes[sizes > 0].min()) if sizes.any() else 1e-20, 1e-60)
            while step > max(1e-5 * smallest, 1e-14 * peak(sizes)):
                yield step
                step /= ratio

        noise = self.noise.amplitude[rows]
        ladder = Ladder(rises, noise, ratio, allow_kinks)
        return ladder.descend(steps(), top if self.is_noisy else depth)
