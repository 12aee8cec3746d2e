"""Measure how much of each output is rounding.

The dtypes do not tell: a float64 op may work in float32 inside, cancel large terms, or stop a solver early.
Fourth differences of equally spaced values remove the smooth part of a function (Moré and Wild, "Estimating
computational noise"). What remains is noise if it is as large at one spacing as at another, whereas the
traces of curvature and kinks grow with the spacing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from specrunner.gradients.site import Site
from specrunner.gradients.vectors import Vector, typical

_SPACINGS = (2e-6, 1e-4)
# The values are taken some way off, so that a kink at the point itself is not among them.
_POINTS = range(20, 27)
_SINGLE = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Noise:
    amplitude: Vector
    """How far each output may lie from the smooth function that it stands for."""
    grain: float
    """A typical amplitude over a typical slope: the step below which differences show nothing."""


def measure_noise(site: Site, evaluate: Callable[[Vector], Vector], reach: Vector) -> Noise:
    size = np.abs(site.x)
    direction = site.draw_v() * np.where(size > 0, np.minimum(size, reach), reach)
    fine, _, _ = _roughness(site, evaluate, direction, _SPACINGS[0])
    coarse, slope, sample = _roughness(site, evaluate, direction, _SPACINGS[1])
    steady = (coarse < 10 * fine) & (fine < 10 * coarse)
    amplitude = 2 * np.where(steady, np.maximum(fine, coarse), 0.0)
    grain = 0.0
    for block in site.subject.outputs:
        rows = block.span
        level = np.abs(site.y[rows])
        precision = _SINGLE if _fills_single(sample[rows]) else 0.0
        precision = max(precision, torch.finfo(block.dtype).eps)
        # A few values are a poor sample, so an output that is noisy as a whole is noisy in every entry.
        noisy = amplitude[rows] > 1e-11 * (level + np.abs(slope[rows]))
        if 4 * np.count_nonzero(noisy) >= max(1, np.count_nonzero(coarse[rows])):
            precision = max(precision, min(_SINGLE, typical(amplitude[rows] / level)))
            shared = np.minimum(np.maximum(fine[rows], coarse[rows]), 5 * typical(amplitude[rows]))
            amplitude[rows] = np.maximum(amplitude[rows], 2 * shared)
        amplitude[rows] = np.maximum(amplitude[rows], precision * level / 2)
    input_precision = max(torch.finfo(block.dtype).eps for block in site.subject.variables)
    if input_precision > _SINGLE:
        # Both spacings were lost in the rounding of half-precision inputs.
        slope = _finite(evaluate(site.x + direction / 20) - site.y) * 20
        amplitude += input_precision * np.abs(slope) / 4
    if moved := typical(slope):
        grain = typical(amplitude) / moved
    return Noise(amplitude, grain)


def _roughness(
    site: Site, evaluate: Callable[[Vector], Vector], direction: Vector, spacing: float
) -> tuple[Vector, Vector, Vector]:
    """Return each output's noise as this spacing shows it, its slope, and one of its values."""
    latest: list[Vector] = []  # The newest value, first difference, second difference and so on.
    squares = np.zeros(site.m)
    for point in _POINTS:
        row = [evaluate(site.x + point * spacing * direction)]
        for earlier in latest[:4]:
            row.append(row[-1] - earlier)
        if len(row) == 5:
            squares += row[4] ** 2
        latest = row
    variance = squares / (len(_POINTS) - 4) / 70  # 70 = 1² + 4² + 6² + 4² + 1²
    slope = (latest[0] - site.y) / (_POINTS[-1] * spacing)
    return _finite(np.sqrt(variance)), _finite(slope), _finite(latest[0])


def _fills_single(values: Vector) -> bool:
    """Say whether the values are float32 numbers, and not just short ones such as integers."""
    single = values.astype(np.float32)
    return bool((single == values).all() and (single.view(np.uint32) & 0xFF).any())


def _finite(vector: Vector) -> Vector:
    return np.where(np.isfinite(vector), vector, 0.0)
