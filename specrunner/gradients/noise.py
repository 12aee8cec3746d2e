"""Measure how much of each output is rounding.

The dtypes do not tell: a float64 op may call a float32 kernel, cancel large terms, or stop a solver early.
High differences of equally spaced values remove the smooth part of a function (Moré and Wild, "Estimating
computational noise"). What remains is noise if it is as large at one spacing as at another, whereas the
traces of curvature and kinks grow with the spacing.
"""

from dataclasses import dataclass

import numpy as np
import torch

from specrunner.gradients.site import Evaluate, Site
from specrunner.gradients.vectors import Mask, Vector, finite, typical

_COARSE, _FINE, _FINEST = 1e-4, 2e-6, 2e-10
# The values are taken some way off, so that a kink at the point itself is not among them.
_POINTS = range(20, 27)
_SINGLE = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Noise:
    amplitude: Vector
    """How far each output may lie from the smooth function that it stands for."""
    grain: float
    """A typical amplitude over a typical slope: the step below which differences show nothing."""


@dataclass(frozen=True)
class _Trace:
    """What one spacing shows of each output."""

    roughness: Vector
    erratic: Mask
    """Third differences are no larger than fourth ones, as they would be beside a pole."""
    slope: Vector
    sample: Vector


def measure_noise(site: Site, evaluate: Evaluate, reach: Vector) -> Noise:
    size = np.abs(site.x)
    direction = site.draw_v() * np.where(size > 0, np.minimum(size, reach), reach)
    fine, coarse = (_trace(site, evaluate, direction, spacing) for spacing in (_FINE, _COARSE))
    roughness = np.maximum(fine.roughness, coarse.roughness)
    steady = fine.erratic & (roughness < 10 * np.minimum(fine.roughness, coarse.roughness))
    level = np.abs(site.y)
    # Noise that is more than float64's own rounding.
    notable = steady & (roughness > 1e-11 * (level + np.abs(coarse.slope)))
    if notable.any():
        wavy = _oscillates(coarse, _trace(site, evaluate, direction, _FINEST))
        steady, notable = steady & ~wavy, notable & ~wavy
    amplitude = 2 * np.where(steady, roughness, 0.0)
    for block in site.subject.outputs:
        rows = block.span
        precision = max(_SINGLE * _fills_single(coarse.sample[rows]), torch.finfo(block.dtype).eps)
        # A few values are a poor sample, so an output that is noisy as a whole is noisy in every entry.
        if 4 * int(notable[rows].sum()) >= max(1, int(np.count_nonzero(roughness[rows]))):
            precision = max(precision, min(_SINGLE, typical(amplitude[rows] / level[rows])))
            shared = np.minimum(roughness[rows], 5 * typical(amplitude[rows]))
            amplitude[rows] = np.maximum(amplitude[rows], 2 * shared)
        amplitude[rows] = np.maximum(amplitude[rows], precision * level[rows] / 2)
    slope = coarse.slope
    input_precision = max(torch.finfo(block.dtype).eps for block in site.subject.variables)
    if input_precision > _SINGLE:
        # Both spacings were lost in the rounding of half-precision inputs.
        slope = finite(evaluate(site.x + direction / 20) - site.y) * 20
        amplitude += input_precision * np.abs(slope) / 4
    moved = typical(slope)
    return Noise(amplitude, typical(amplitude) / moved if moved else 0.0)


def _trace(site: Site, evaluate: Evaluate, direction: Vector, spacing: float) -> _Trace:
    latest: list[Vector] = []  # The newest value, first difference, second difference and so on.
    third, fourth = np.zeros((2, site.m))
    for point in _POINTS:
        row = [evaluate(site.x + point * spacing * direction)]
        for earlier in latest[:4]:
            row.append(row[-1] - earlier)
        for squares, difference in zip((third, fourth), row[3:], strict=False):
            squares += difference**2
        latest = row
    # Noise of variance 1 gives these differences the variances 1 + 9 + 9 + 1 and 1 + 16 + 36 + 16 + 1.
    third /= 20 * (len(_POINTS) - 3)
    fourth /= 70 * (len(_POINTS) - 4)
    slope = (latest[0] - site.y) / (_POINTS[-1] * spacing)
    return _Trace(finite(np.sqrt(fourth)), third < 25 * fourth, finite(slope), finite(latest[0]))


def _oscillates(coarse: _Trace, finest: _Trace) -> Mask:
    """Find the outputs that only look like noise, and are smooth and steep from close up: sin(1e6·x)."""
    smooth = finest.roughness < 1e-3 * np.abs(finest.slope) * _FINEST + 1e-6 * coarse.roughness
    return (
        smooth
        & (np.abs(finest.slope) * _COARSE > coarse.roughness)
        & (np.abs(finest.slope) > 10 * np.abs(coarse.slope))
    )


def _fills_single(values: Vector) -> bool:
    """Say whether the values are float32 numbers, and not just short ones such as integers."""
    single = values.astype(np.float32)
    return bool((single == values).all() and (single.view(np.uint32) & 0xFF).any())
