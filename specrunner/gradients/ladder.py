"""Slopes along one direction, each from the step that suits it.

No one step is right for every output: log near 0 needs a tiny one, float32 a large one, and an output near a
kink one that stops short of it. So the step descends a ladder. Each rung gives a central difference and a
bend (the right slope less the left one). Two rungs extrapolate both to step zero, as Richardson did, and a
third says how far to trust that. Each output keeps the rung with its smallest error.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.vectors import EPSILON, Mask, Vector

Rises = Callable[[float], tuple[Vector, Vector]]
"""For a step h: f(x + h·v) − f(x), and f(x) − f(x − h·v)."""


@dataclass
class Slopes:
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
class Ladder:
    rises: Rises
    noise: Vector
    ratio: float
    allow_kinks: bool
    """Otherwise a gap between the one-sided slopes counts as error."""

    def descend(self, steps: Iterable[float], at_least_to: float) -> Slopes:
        size = len(self.noise)
        best = Slopes(np.zeros(size), np.full(size, np.inf), np.zeros(size), np.zeros(size))
        idle = np.zeros(size, dtype=np.int8)
        rung, step = best, 0.0
        for rung in self._estimates(steps):
            step = float(rung.step[0])
            # Whatever disturbs a small step disturbs a large one too, in proportion.
            carried = np.where(np.isfinite(rung.error), rung.error * step / best.step, 0.0)
            np.fmax(best.error, carried, out=best.error)
            # Below the grain of an inner rounding, part of a function freezes and the rest looks clean.
            frozen = best.resolved & (np.abs(rung.value - best.value) > 4 * best.error + best.spread)
            better = (rung.error < best.error) & ~frozen
            # Beside a pole, the first step that fits gives a huge slope, and a huge error with it.
            better |= rung.resolved & ~best.resolved & (np.abs(rung.value - best.value) > 4 * best.error)
            idle = np.where(frozen | (rung.error > 2 * best.error), idle + 1, 0)
            for field in ("value", "error", "spread", "step"):
                np.copyto(getattr(best, field), getattr(rung, field), where=better)
            if step <= at_least_to and self._is_settled(best, idle, step):
                return best
        # An output that still moves when the step has vanished has no slope.
        rise = (np.abs(rung.value) + rung.spread) * step
        jumps = rise > np.maximum(100 * self.noise + 1e-9, best.error * best.step / 1e3)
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
            up, down = self.rises(step)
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
