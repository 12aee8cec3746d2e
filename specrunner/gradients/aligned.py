"""Probes whose signs are chosen, for an op that refuses float64 and rounds too much for single entries.

In half precision most entries of a softmax's Jacobian lie below the rounding of its outputs, and under random
signs they add up no faster than that rounding. With the right signs they all add up, and uᵀJv stands clear
of it. The signs of the gradient show a factor or a term too many, and those of the slopes a term too few.
Equal signs, and those of the inputs, show a mistake in what a normalisation takes away: a shift or a scale.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from specrunner.gradients.coordinates import Block, Mask, Vector, restricted, typical
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.kinks import linearized_at
from specrunner.gradients.outcomes import Failure, gradient_for

_MOST_APART = 8
# A sum is clear of rounding if an error of this share of it would show.
_CLEAR = 0.25
_LARGEST_STEP, _HALVINGS = 0.5, 14
_SAMPLES = 33


@dataclass(frozen=True)
class _Secant:
    """Central differences along one direction. An output that has no usable one has zeros."""

    step: float
    v: Vector
    """The direction as it was really taken, after rounding."""
    slope: Vector
    rounding: Vector
    curvature: Vector
    """Half of what the slope changes by at twice the step. That is also how a jump shows."""
    usable: Mask


@dataclass(frozen=True)
class _Sum:
    """uᵀJv for one pair of probes."""

    claimed: float
    measured: float
    allowed: float

    @property
    def is_wrong(self) -> bool:
        return abs(self.claimed - self.measured) > self.allowed

    @property
    def is_clear(self) -> bool:
        return self.allowed < _CLEAR * abs(self.measured)


class AlignedProbes:
    """Compares sums over the Jacobian, for each variable and each output."""

    def __init__(self, differences: FiniteDifferences, tolerance: EntryTolerance) -> None:
        self.differences, self.point, self.tolerance = differences.with_kinks(), differences.point, tolerance
        self._u = self.point.draw_u()
        self._gradient = self.point.vjp(self._u)
        function = self.point.function
        self._outputs, self._variables = _groups(function.outputs), _groups(function.variables)
        self._scales = {group: np.abs(self.point.vjp(_within(self._u, group))) for group in self._outputs}
        self._unclear = {*self._outputs, *self._variables}
        self._has_unconfirmed_error = False
        self._amplitude = differences.noise.amplitude.copy()
        for block in function.outputs:
            self._amplitude[block.span] += _least_number(block)

    @property
    def saw_everything(self) -> bool:
        """After `run`: every variable and output had a sum that was clear of rounding, or plays no part."""
        return not (self._unclear or self._has_unconfirmed_error) and bool(self._gradient.any())

    def run(self) -> Failure | None:
        """Fails a sum that differs by more than rounding, curvature and the tolerance explain."""
        for variables in self._variables:
            is_idle, step = not _within(self._gradient, variables).any(), None
            for how, signs in self._directions():
                v = _within(signs * np.abs(self.point.draw_v()) * self.differences.units / 2, variables)
                v[self.point.function.pinned] = 0.0
                if not v.any():
                    continue
                # The first direction moves the outputs most, so it is the one to choose the step by.
                secant = self._secant(v, step) if step else self._best_secant(v)
                step = secant.step
                is_idle &= bool(secant.usable.all()) and not secant.slope.any()
                if wrong := self._compare(variables, secant):
                    return self._failure(variables, how, wrong)
            if is_idle:
                self._unclear.discard(variables)
        return None

    def _directions(self) -> Iterator[tuple[str, Vector]]:
        yield "along their gradient", np.sign(self._gradient)
        yield "up", np.ones(self.point.n)
        yield "away from zero", np.sign(self.point.x)
        yield "only where their gradient is zero", np.copysign(self._gradient == 0, self.point.x)

    def _secant(self, v: Vector, step: float) -> _Secant:
        point = self.point
        slope, wider = (np.add(*self.differences.sides(v, size)) / 2 for size in (step, 2 * step))
        rounding, curvature = self._amplitude / step, np.abs(wider - slope) / 2
        error = rounding + curvature
        # An output with a large error would drown the others.
        usable = error <= 10 * max(typical(error), typical(slope))
        taken = (point.function.rounded(point.x + step * v) - point.function.rounded(point.x - step * v)) / 2
        slope, rounding, curvature = (np.where(usable, part, 0.0) for part in (slope, rounding, curvature))
        return _Secant(step, taken / step, slope, rounding, curvature, usable)

    def _best_secant(self, v: Vector) -> _Secant:
        """Halves the step until rounding alone outweighs the least error so far."""
        tried: list[tuple[float, int, _Secant]] = []
        for halvings in range(_HALVINGS):
            secant = self._secant(v, _LARGEST_STEP / 2**halvings)
            size = np.abs(secant.slope).sum() + 1e-300
            if tried and secant.usable.all() and not secant.slope.any():
                break  # The step is lost in some rounding inside.
            share = (secant.rounding.sum() + 2 * secant.curvature.sum()) / size + 1 - secant.usable.mean()
            tried.append((share, halvings, secant))
            if 2 * secant.rounding.sum() / size >= min(tried)[0]:
                break
        return min(tried)[2]

    def _compare(self, variables: tuple[Block, ...], secant: _Secant) -> _Sum | None:
        point = self.point
        for outputs in self._outputs:
            for signs in (np.sign(self._u), np.sign(secant.slope), np.ones(point.m), np.sign(point.y)):
                u = _within(signs * np.abs(self._u) * secant.usable, outputs)
                gradient = point.vjp(u)
                total = self._sum(outputs, u, gradient, secant)
                if total.is_wrong and self._is_confirmed(outputs, u, secant):
                    return total
                self._has_unconfirmed_error |= total.is_wrong
                if total.is_clear:
                    self._unclear -= {variables, outputs}
        return None

    def _sum(self, outputs: tuple[Block, ...], u: Vector, gradient: Vector, secant: _Secant) -> _Sum:
        tolerance, weights, lengths = self.tolerance, np.abs(u), np.abs(secant.v)
        # Rounding is taken to go all one way, since outputs of equal size round alike.
        allowed = float(weights @ secant.rounding)
        allowed += max(float(weights @ secant.curvature), 2 * float(np.linalg.norm(u * secant.curvature)))
        # A gradient that cancels to nothing keeps the rounding of its terms.
        terms = np.maximum(np.abs(gradient), self._scales[outputs]) @ lengths
        allowed += max(tolerance.rtol, tolerance.rounding) * terms
        atol = tolerance.nondet_tol + (0.0 if tolerance.shrinks else tolerance.atol)
        allowed += max(map(_least_number, self.point.function.variables)) * lengths.sum()
        allowed += atol * weights.sum() * lengths.sum()
        return _Sum(float(gradient @ secant.v), float(u @ secant.slope), float(allowed))

    def _is_confirmed(self, outputs: tuple[Block, ...], u: Vector, secant: _Secant) -> bool:
        """Says whether the difference shows at another step too, in outputs that do not jump on the way.

        The backward must also claim the same on the way, which across many kinks, as in a sort, it does not.
        """
        point, other = self.point, self._secant(secant.v, 0.77 * secant.step)
        u = u * (other.usable & self._is_smooth(secant))
        gradient = point.vjp(u)
        totals = [self._sum(outputs, u, gradient, each) for each in (secant, other)]
        drift = 0.0
        for distance in (secant.step / 3, secant.step):
            ends = [linearized_at(point, point.x + side * distance * secant.v) for side in (-1, 1)]
            claims = [end.vjp(u) @ secant.v for end in ends if end]
            if len(claims) < len(ends):
                return False
            drift = max(drift, abs(float(np.mean(claims)) - totals[0].claimed))
        return all(abs(total.claimed - total.measured) > total.allowed + drift for total in totals)

    def _is_smooth(self, secant: _Secant) -> Mask:
        """Finds the outputs whose third differences along the step are no more than rounding leaves."""
        point, roughness = self.point, np.zeros(self.point.m)
        values: deque[Vector] = deque(maxlen=4)
        for distance in np.linspace(-secant.step, secant.step, _SAMPLES):
            values.append(point.value(point.x + distance * secant.v))
            if len(values) == values.maxlen:
                np.maximum(
                    roughness, np.abs(values[3] - values[0] + 3 * (values[1] - values[2])), out=roughness
                )
        # The inputs are rounded on the way too, by a share of the step.
        epsilon = max(torch.finfo(block.dtype).eps for block in point.function.variables)
        return roughness <= 8 * np.maximum(
            self._amplitude, min(epsilon, secant.step / 16) * np.abs(secant.slope)
        )

    def _failure(self, variables: tuple[Block, ...], how: str, total: _Sum) -> Failure:
        what = gradient_for(self.point.function, *(block.name for block in variables))
        return Failure(
            "entries",
            f"{what} is wrong, but rounding hides in which entries.",
            (
                f"With the entries moved {how}, the backward gives {total.claimed:.4g} for the slope of a "
                f"weighted sum of the outputs, and finite differences give {total.measured:.4g}.",
                f"Rounding and the tolerance explain a difference of {total.allowed:.2g}. "
                "Look for a missing term or a factor. Smaller inputs may show the entry.",
            ),
        )


def _least_number(block: Block) -> float:
    """Returns the gap between the numbers near zero, where rounding is no longer a share of the size."""
    limits = torch.finfo(block.dtype)
    return limits.smallest_normal * limits.eps


def _groups(blocks: list[Block]) -> list[tuple[Block, ...]]:
    """Takes the blocks one at a time or, if there are many, in runs of neighbours."""
    filled = [block for block in blocks if block.size]
    length = -(-len(filled) // _MOST_APART)
    return [tuple(filled[start : start + length]) for start in range(0, len(filled), length)]


def _within(vector: Vector, group: tuple[Block, ...]) -> Vector:
    return restricted(vector, slice(group[0].start, group[-1].span.stop))
