"""Finite differences with error estimates, for functions with noise, kinks or poles."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from specrunner.gradients.coordinates import EPSILON, Indices, Mask, Vector, finite, one_hot, peak, typical
from specrunner.gradients.linearization import Evaluate, Linearization

_COARSE, _FINE, _FINEST = 1e-4, 2e-6, 2e-10
# The values are taken some way off, so that a kink at the point itself is not among them.
_SAMPLE_STEPS = range(20, 27)
_LEAST_STEP = 1e-13
_SINGLE = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Noise:
    """How much of each output is rounding."""

    amplitude: Vector
    """How far each output may lie from the smooth function that it stands for."""
    least_step: float
    """A typical amplitude over a typical slope: the step below which differences show nothing."""


@dataclass(frozen=True)
class _Roughness:
    """What the differences at one spacing show of each output."""

    roughness: Vector
    erratic: Mask
    """Third differences are no larger than fourth ones, as they would be beside a pole."""
    slope: Vector
    sample: Vector


def measure_noise(point: Linearization, evaluate: Evaluate, units: Vector) -> Noise:
    """Measures the noise of each output near the point.

    The dtypes do not tell: a float64 op may call a float32 kernel, cancel large terms, or stop a solver
    early. High differences of equally spaced values remove the smooth part of a function (Moré and Wild,
    "Estimating computational noise"). What remains is noise if it is as large at one spacing as at another,
    whereas curvature and kinks leave more at a larger spacing.
    """
    size = np.abs(point.x)
    direction = point.draw_v() * np.where(size > 0, np.minimum(size, units), units)
    fine, coarse = (_roughness_at(point, evaluate, direction, spacing) for spacing in (_FINE, _COARSE))
    roughness = np.maximum(fine.roughness, coarse.roughness)
    steady = fine.erratic & (roughness < 10 * np.minimum(fine.roughness, coarse.roughness))
    level = np.abs(point.y)
    # Noise that is more than float64's own rounding.
    notable = steady & (roughness > 1e-11 * (level + np.abs(coarse.slope)))
    if notable.any():
        wavy = _oscillates(coarse, _roughness_at(point, evaluate, direction, _FINEST))
        steady, notable = steady & ~wavy, notable & ~wavy
    amplitude = 2 * np.where(steady, roughness, 0.0)
    for block in point.function.outputs:
        rows = block.span
        precision = max(_SINGLE * _fills_single(coarse.sample[rows]), torch.finfo(block.dtype).eps)
        # A few values are a poor sample, so an output that is noisy as a whole is noisy in every entry.
        if 4 * int(notable[rows].sum()) >= max(1, int(np.count_nonzero(roughness[rows]))):
            precision = max(precision, min(_SINGLE, typical(amplitude[rows] / level[rows])))
            shared = np.minimum(roughness[rows], 5 * typical(amplitude[rows]))
            amplitude[rows] = np.maximum(amplitude[rows], 2 * shared)
        amplitude[rows] = np.maximum(amplitude[rows], precision * level[rows] / 2)
    slope = coarse.slope
    input_precision = max(torch.finfo(block.dtype).eps for block in point.function.variables)
    if input_precision > _SINGLE:
        # Both spacings were lost in the rounding of half-precision inputs.
        slope = finite(evaluate(point.x + direction / 20) - point.y) * 20
        amplitude += input_precision * np.abs(slope) / 4
    moved = typical(slope)
    return Noise(amplitude, typical(amplitude) / moved if moved else 0.0)


def _roughness_at(point: Linearization, evaluate: Evaluate, direction: Vector, spacing: float) -> _Roughness:
    latest: list[Vector] = []  # The newest value, first difference, second difference and so on.
    third, fourth = np.zeros((2, point.m))
    scratch, square = np.empty(point.n), np.empty(point.m)
    for number in _SAMPLE_STEPS:
        row = [evaluate(_moved(point.x, direction, number * spacing, out=scratch))]
        for earlier in latest[:4]:
            row.append(np.subtract(row[-1], earlier, out=earlier))
        for squares, difference in zip((third, fourth), row[3:], strict=False):
            squares += np.square(difference, out=square)
        latest = row
    # Noise of variance 1 gives these differences the variances 1 + 9 + 9 + 1 and 1 + 16 + 36 + 16 + 1.
    third /= 20 * (len(_SAMPLE_STEPS) - 3)
    fourth /= 70 * (len(_SAMPLE_STEPS) - 4)
    slope = (latest[0] - point.y) / (_SAMPLE_STEPS[-1] * spacing)
    return _Roughness(finite(np.sqrt(fourth)), third < 25 * fourth, finite(slope), finite(latest[0]))


def _moved(x: Vector, direction: Vector, step: float, out: Vector) -> Vector:
    """Returns x + step·direction in `out`. New memory for millions of entries costs more than the sum."""
    np.multiply(direction, step, out=out)
    return np.add(x, out, out=out)


def _oscillates(coarse: _Roughness, finest: _Roughness) -> Mask:
    """Finds the outputs that only look like noise, and are smooth and steep from close up: sin(1e6·x)."""
    smooth = finest.roughness < 1e-3 * np.abs(finest.slope) * _FINEST + 1e-6 * coarse.roughness
    return (
        smooth
        & (np.abs(finest.slope) * _COARSE > coarse.roughness)
        & (np.abs(finest.slope) > 10 * np.abs(coarse.slope))
    )


def _fills_single(values: Vector) -> bool:
    """Says whether the values are float32 numbers, and not just short ones such as integers."""
    single = values.astype(np.float32)
    return bool((single == values).all() and (single.view(np.uint32) & 0xFF).any())


Increments = Callable[[float], tuple[Vector, Vector]]
"""For a step h: f(x + h·v) − f(x), and f(x) − f(x − h·v)."""


@dataclass
class Slopes:
    """The slope of each output along one direction, and an estimate of its error."""

    value: Vector
    error: Vector
    spread: Vector
    """Half the gap between the one-sided slopes, whose middle is `value`."""
    step: Vector
    """The smallest of the three steps behind each value."""

    @property
    def resolved(self) -> Mask:
        """The outputs whose slope is known to three digits."""
        return self.error < 1e-3 * (np.abs(self.value) + self.spread)


@dataclass(frozen=True)
class Extrapolation:
    """Richardson extrapolation of slopes along one direction, with a separate step for each output.

    No one step is right for every output: log near 0 needs a tiny one, float32 a large one, and an output
    near a kink one that stops short of it. So the step shrinks by a constant ratio. Each step gives a central
    difference and a bend (the right slope less the left one). Two steps extrapolate both to step zero, and a
    third estimates the error of that. Each output keeps the estimate with its smallest error.
    """

    increments: Increments
    noise: Vector
    ratio: float
    allow_kinks: bool
    """Otherwise a gap between the one-sided slopes counts as error."""

    def descend(self, steps: Iterable[float], at_least_to: float) -> Slopes:
        """Tries the steps down to `at_least_to`, and further until no estimate improves."""
        size = len(self.noise)
        best = Slopes(np.zeros(size), np.full(size, np.inf), np.zeros(size), np.zeros(size))
        idle = np.zeros(size, dtype=np.int8)
        estimate, step = best, 0.0
        for estimate in self._estimates(steps):
            step = float(estimate.step[0])
            # Whatever disturbs a small step disturbs a large one too, in proportion.
            carried = np.where(np.isfinite(estimate.error), estimate.error * step / best.step, 0.0)
            np.fmax(best.error, carried, out=best.error)
            # Below the resolution of an inner cast, part of a function stops moving and the rest looks clean.
            stalled = best.resolved & (np.abs(estimate.value - best.value) > 4 * best.error + best.spread)
            better = (estimate.error < best.error) & ~stalled
            # Beside a pole, the first step that fits gives a huge slope, and a huge error with it.
            better |= (
                estimate.resolved & ~best.resolved & (np.abs(estimate.value - best.value) > 4 * best.error)
            )
            idle = np.where(stalled | (estimate.error > 2 * best.error), idle + 1, 0)
            for field in ("value", "error", "spread", "step"):
                np.copyto(getattr(best, field), getattr(estimate, field), where=better)
            if step <= at_least_to and self._is_settled(best, idle, step):
                if step > _LEAST_STEP:
                    return best
                break  # At so small a step, rounding seems to explain any error, even that of a jump.
        # An output that still moves when the step has vanished has no slope.
        increment = (np.abs(estimate.value) + estimate.spread) * step
        jumps = increment > np.maximum(100 * self.noise + 1e-9, best.error * best.step / 1e3)
        best.error[jumps & ~best.resolved] = np.inf
        return best

    def _is_settled(self, best: Slopes, idle: np.ndarray, step: float) -> bool:
        size = np.abs(best.value) + best.spread
        at_noise = best.error <= self.noise * self.ratio / step + 1e-11 * size
        rising = best.error < np.where(idle >= 2, 1e-3, np.where(idle == 1, 1e-7, 0.0)) * size
        return bool((at_noise | rising).all())

    def _estimates(self, steps: Iterable[float]) -> Iterable[Slopes]:
        ratio = self.ratio
        last: tuple[Vector, Vector] | None = None
        coarser: tuple[Vector, Vector] | None = None
        for step in steps:
            up, down = self.increments(step)
            # At the edge of the domain, the side that exists stands for both.
            up, down = np.where(np.isfinite(up), up, down), np.where(np.isfinite(down), down, up)
            central, bend = (up + down) / (2 * step), (up - down) / step
            if last:
                slope = central + (central - last[0]) / (ratio**2 - 1)
                gap = bend + (bend - last[1]) / (ratio - 1)
                if coarser:
                    yield self._compare(slope, gap, *coarser, step)
                coarser = slope, gap
            last = central, bend

    def _compare(self, slope: Vector, gap: Vector, old_slope: Vector, old_gap: Vector, step: float) -> Slopes:
        change, gap_change = np.abs(slope - old_slope), gap - old_gap
        spread = np.abs(gap + gap_change / (self.ratio**3 - 1)) / 2
        rounding = self.noise / step + 4 * EPSILON * np.abs(slope)
        unevenness = np.minimum(spread, np.abs(gap_change)) if self.allow_kinks else spread
        # Where rounding accounts for the change, the larger steps gave the better value.
        value = np.where(change > 2 * rounding, slope, old_slope)
        error = np.maximum(change + unevenness / 2, rounding)
        return Slopes(value, error, spread, np.broadcast_to(step, value.shape))


Rows = slice | Indices
ALL = slice(None)


@dataclass(frozen=True)
class FiniteDifferences:
    """Estimates Jacobian-vector products at one point, choosing a step for each output."""

    point: Linearization
    evaluate: Evaluate
    """The function, or the smooth piece of it on which the point lies."""
    units: Vector
    """The unit in which each coordinate is stepped."""
    noise: Noise

    @classmethod
    def around(
        cls, point: Linearization, evaluate: Evaluate | None = None, units: Vector | None = None
    ) -> Self:
        """Measures the noise near the point. `evaluate` stands in for the function."""
        evaluate = evaluate or point.value
        units = np.maximum(1.0, np.abs(point.x) / 4) if units is None else units
        return cls(point, evaluate, units, measure_noise(point, evaluate, units))

    @property
    def is_noisy(self) -> bool:
        """Whether the function rounds more coarsely than float64 does."""
        return self.noise.least_step > 1e-10

    @property
    def step_above_noise(self) -> float:
        """The largest step that an extrapolated slope can have as its smallest, and so the least noisy."""
        top, ratio = self._step_schedule()
        return top / ratio**2

    def with_kinks(self) -> Self:
        """Returns the differences of the function itself, in place of its smooth piece."""
        return replace(self, evaluate=self.point.value)

    def without_noise(self) -> Self:
        """Returns differences that assume only float64's rounding, in case the noise was fine detail."""
        return replace(self, noise=Noise(4 * EPSILON * np.abs(self.point.y), 0.0))

    def along(self, direction: Vector, like: Slopes | None = None) -> Slopes:
        """Returns J·direction, where a kink counts as error. An earlier result tells where to start."""
        top, ratio = self._step_schedule()
        if like is None:
            top = top if self.is_noisy else top / ratio**2
        elif like.step.any():
            top = min(top, float(like.step.max()) * ratio**2)
        increments = partial(self._increments, direction, rows=ALL)
        return self._descend(increments, direction, ALL, top, 1e-4, allow_kinks=False)

    def column(self, column: int, rows: Rows = ALL) -> Slopes:
        """Returns one column of the Jacobian, with the one-sided slopes where there is a kink."""
        size = abs(float(self.point.x[column]))
        units = max(1.0, size / 4)
        direction = one_hot(self.point.n, column, units)

        def increments(step: float) -> tuple[Vector, Vector]:
            taken = ((size + step * units) - size) / units  # The step that is left after rounding.
            up, down = self._increments(direction, taken, rows)
            return up * (step / taken), down * (step / taken)

        # A kink at 0 must not be mistaken for one at a tiny input.
        depth = min(1e-6, size / 300 or 1.0) / units
        slopes = self._descend(increments, direction, rows, self._step_schedule()[0], depth, allow_kinks=True)
        return Slopes(slopes.value / units, slopes.error / units, slopes.spread / units, slopes.step * units)

    def sides(self, direction: Vector, step: float, rows: Rows = ALL) -> tuple[Vector, Vector]:
        """Returns the plain one-sided differences, forward and backward."""
        up, down = self._increments(direction, step, rows)
        up /= step
        down /= step
        return up, down

    def central(self, direction: Vector, step: float, rows: Rows = ALL) -> Vector:
        """Returns the plain central difference, or a one-sided one at the edge of the domain."""
        right, left = self.sides(direction, step, rows)
        middle = (right + left) / 2
        edge = np.flatnonzero(~np.isfinite(middle))
        middle[edge] = np.where(np.isfinite(right[edge]), right[edge], left[edge])
        return middle

    def _increments(self, direction: Vector, step: float, rows: Rows) -> tuple[Vector, Vector]:
        x, y, scratch = self.point.x, self.point.y[rows], np.empty(self.point.n)
        up = self.evaluate(_moved(x, direction, step, out=scratch))[rows]
        down = self.evaluate(_moved(x, direction, -step, out=scratch))[rows]
        return np.subtract(up, y, out=up), np.subtract(y, down, out=down)

    def _step_schedule(self) -> tuple[float, float]:
        """Returns the largest step and the ratio between steps. Noise leaves room only for a small ratio.

        The ratios are not round, since steps in a round ratio can share their rounding errors.
        """
        if self.noise.least_step > 1e-5:
            return 0.5, 1.9
        return (0.25, 3.1) if self.is_noisy else (0.2, 5.3)

    def _descend(
        self,
        increments: Increments,
        direction: Vector,
        rows: Rows,
        top: float,
        depth: float,
        allow_kinks: bool,
    ) -> Slopes:
        ratio = self._step_schedule()[1]

        def steps() -> Iterator[float]:
            step = top
            while step > _LEAST_STEP:
                yield step
                step /= ratio
            # Only a tiny coordinate can be moved by less, and it may need to be: log at 1e-20.
            sizes = np.abs(self.point.x / direction)
            sizes = sizes[np.isfinite(sizes)]
            smallest = max(float(sizes[sizes > 0].min()) if sizes.any() else 1e-20, 1e-60)
            while step > max(1e-5 * smallest, 1e-14 * peak(sizes)):
                yield step
                step /= ratio

        noise = self.noise.amplitude[rows]
        extrapolation = Extrapolation(increments, noise, ratio, allow_kinks)
        return extrapolation.descend(steps(), top if self.is_noisy else depth)
