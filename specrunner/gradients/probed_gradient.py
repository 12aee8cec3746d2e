"""The gradient uᵀJ for one random u on one output, from the backward and by finite differences."""

import numpy as np

from specrunner.gradients.coordinates import Block, Indices, Vector, one_hot, restricted
from specrunner.gradients.finite_differences import FiniteDifferences


class ProbedGradient:
    """Holds the backward's gradient for all variables, and measures parts of it at two forwards each."""

    def __init__(self, differences: FiniteDifferences, output: Block, u: Vector) -> None:
        self.differences, self.point, self.output = differences, differences.point, output
        self.step = 3e-3 if differences.is_noisy else 1e-6
        self.u = restricted(u, output.span)
        self.gradient = self.point.vjp(self.u)
        self._noise = differences.noise.amplitude * self.u

    def units(self, columns: Indices) -> Vector:
        """Returns the unit in which each coordinate is stepped.

        A tiny one must not be stepped across zero.
        """
        size, usual = np.abs(self.point.x[columns]), self.differences.units[columns]
        return usual if self.differences.is_noisy else np.where((size > 0) & (size < 1e-2), 100 * size, usual)

    def measure(self, column: int) -> tuple[float, float]:
        """Returns one entry of the gradient, and how far it may be off."""
        unit = float(self.units(np.array([column]))[0])
        return self.project(one_hot(self.point.n, column), self.step * unit)

    def project(self, direction: Vector, step: float) -> tuple[float, float]:
        """Returns uᵀJv from one step, and how far a kink or rounding may have put it off."""
        right, left = self.differences.sides(direction, step)
        noise = np.linalg.norm(self._noise[right != 0]) / step
        ahead, behind = float(self.u @ right), float(self.u @ left)
        gap = np.abs(self.u) @ np.abs(right - left) if direction.size < 64 else abs(ahead - behind)
        return (ahead + behind) / 2, float(gap / 2 + 3 * noise)
