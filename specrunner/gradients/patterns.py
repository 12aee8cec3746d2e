"""Recognise the usual mistakes, from a sample of the entries of one gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.coordinates import Block
from specrunner.gradients.result import Pattern
from specrunner.gradients.vectors import Indices, Vector, peak
from specrunner.gradients.wording import spell_factor


@dataclass(frozen=True)
class Sample:
    """The backward's gradient for all variables, and the true values of some entries of one of them."""

    variable: Block
    gradient: Vector
    columns: Indices
    truth: Vector

    def fits(self, values: Vector) -> bool:
        """Say whether these values account for nearly all that is wrong."""
        return peak(values - self.truth) <= 0.02 * peak(self.gradient[self.columns] - self.truth)


def recognise(sample: Sample, variables: list[Block]) -> tuple[Pattern, float | None, str] | None:
    """Return the pattern that the whole gradient follows, its factor, and a phrase for it."""
    claimed, truth = sample.gradient[sample.columns], sample.truth
    if not sample.gradient[sample.variable.span].any():
        return "missing", None, "is missing (zero)"
    if sample.fits(-claimed):
        return "sign", None, "has the wrong sign"
    factor = float(claimed @ truth / (truth @ truth))
    if np.isfinite(factor) and factor and sample.fits(claimed / factor):
        moving = np.abs(truth) > 1e-6 * peak(truth)
        if np.median(np.abs(claimed - factor * truth)[moving] / np.abs(truth[moving])) < abs(factor - 1) / 4:
            return "factor", factor, f"is off by a constant factor of {spell_factor(factor)}"
    for pattern, phrase, gradient in _rearrangements(sample, variables):
        if sample.fits(gradient[sample.columns - sample.variable.start]):
            return pattern, None, phrase
    return None


def conjugated(vector: Vector, block: Block) -> Vector:
    """Return a copy with the imaginary parts of a complex block negated."""
    result = vector.copy()
    result[block.span][1::2] *= -1
    return result


def _rearrangements(sample: Sample, variables: list[Block]) -> Iterator[tuple[Pattern, str, Vector]]:
    block = sample.variable
    own = sample.gradient[block.span]
    if block.parts == 2:
        yield (
            "conjugate",
            "is the complex conjugate of the right one",
            conjugated(sample.gradient, block)[block.span],
        )
    if len(block.shape) >= 2 and type(block) is Block:
        *batch, rows, columns = block.shape
        # Either a transposed gradient was reshaped to fit, or a right one was transposed and reshaped.
        for shape in ((columns, rows), (rows, columns)):
            swapped = own.reshape(*batch, *shape, block.parts).swapaxes(-2, -3)
            yield "transposed", "is transposed", swapped.reshape(-1)
    for other in variables:
        if other is not block and other.size == block.size:
            yield "swapped", f"is swapped with that for `{other.name}`", sample.gradient[other.span]
