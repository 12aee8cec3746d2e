"""Measures a tensor's error against its exact value, in units of the noise that rounding causes.

No single number tells a right kernel from a wrong one, so there are three tests: the size of the error over
the whole tensor, its size in each row, column, block and entry, and drift: a factor on all the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from specrunner.core.tolerances import BASELINE_MARGIN, ROUNDING, RoundingLimits
from specrunner.runtime.noise import Noise, root_mean_square, size_of
from specrunner.runtime.tensors import position

_BLOCK = 8
_FEWEST_FOR_A_FACTOR = 16
_STANDARD_ERRORS = 4
_NEXT_TO_ZERO = 1e-3
"""As a share of the noise."""


@dataclass(frozen=True, slots=True)
class Accuracy:
    """What the three tests found."""

    roundings: float
    """The root mean square of the error, where one rounding of the inputs, weights and result gives 1."""
    limit: float
    could_miss: float
    """The error that would just pass, as a share of the values."""
    place: str = ""
    """Where `roundings` was measured, if that is not the whole tensor, such as `[:, 127]`."""
    factor: float | None = None
    """Set if the values there are off by a factor that rounding does not explain."""

    @property
    def passes(self) -> bool:
        """Whether rounding explains the error."""
        return self.roundings <= self.limit and self.factor is None


def measure(
    actual: Tensor,
    exact: Tensor,
    baseline: Tensor | None,
    noise: Noise,
    limits: RoundingLimits,
    floor: float,
    *,
    allow_jumps: bool = False,
) -> Accuracy:
    """Judges `actual`. `baseline` is the error of another implementation, and errors below `floor` pass.

    All tensors are float64 or complex128. Entries that are not finite in `exact` are left out.
    """
    finite = exact.isfinite()
    error, exact = torch.where(finite, actual - exact, 0), torch.where(finite, exact, 0)
    baseline = torch.zeros_like(error) if baseline is None else baseline.nan_to_num(0, 0, 0)
    unit = torch.hypot(noise.typical(), ROUNDING * limits.epsilon * exact.abs())
    unit = unit.clamp_min(max(_least_unit(unit, limits), floor / limits.size, 1e-150))
    jumps = noise.jumps if allow_jumps else torch.zeros_like(unit)
    squares, others = (((each.abs() - jumps).clamp_min(0) / unit).square() for each in (error, baseline))

    limit = max(limits.size, BASELINE_MARGIN * _root(others.mean()))
    whole, whole_limit = _root(squares.mean()), limit * _allowance(1, error.numel())
    could_miss = size_of(whole_limit * unit + jumps) / size if (size := size_of(exact)) else 0.0
    drift = _Drift(error, exact, baseline, torch.maximum(unit, jumps))
    if found := drift.worst(tuple(range(error.dim())), limits.drift, noise.changes):
        return Accuracy(whole, whole_limit, could_miss, factor=found[1])
    if whole > whole_limit:
        return Accuracy(whole, whole_limit, could_miss)

    # An op's own steps excuse where its error lies, but never how large it is in all.
    squares = squares * (unit / torch.maximum(unit, root_mean_square(noise.inner, unit))).square()
    for (means, names), (other_means, _) in zip(_groups(squares), _groups(others), strict=True):
        allowance = 0.3 + _allowance(means.numel(), squares.numel() // means.numel())
        allowed = (BASELINE_MARGIN * other_means.sqrt()).clamp_min(limit) * allowance
        worst = int((means.sqrt() / allowed).argmax())
        roundings, most = _root(means.reshape(-1)[worst]), float(allowed.reshape(-1)[worst])
        if roundings > most:
            return Accuracy(roundings, most, could_miss, names.of(worst))
    for axes in _slices(error.shape):
        if found := drift.worst(axes, 1.5 * limits.drift, noise.changes, noise.inner):
            return Accuracy(whole, whole_limit, could_miss, _Names(error.shape, axes).of(found[0]), found[1])
    return Accuracy(whole, whole_limit, could_miss)


def _root(value: Tensor) -> float:
    return math.sqrt(float(value))


def _least_unit(unit: Tensor, limits: RoundingLimits) -> float:
    """An entry that is small by cancellation is as noisy as its neighbours, whatever a few samples say."""
    if limits.is_lenient:
        return _root(unit.square().mean())
    moved = unit[unit > 0]
    return float(moved.median()) if moved.numel() else 0.0


def _allowance(groups: int, size: int) -> float:
    """The worst of many small groups is further out than their mean, by chance alone."""
    return 1 + 1.2 * math.sqrt((1 + math.log(groups)) / size)


@dataclass(frozen=True, slots=True)
class _Drift:
    """Fits factors to an error."""

    error: Tensor
    exact: Tensor
    baseline: Tensor
    spread: Tensor

    def worst(self, axes: tuple[int, ...], limit: float, *noise: list[Tensor]) -> tuple[int, float] | None:
        """Fits a factor along `axes`. Returns the worst slice's index and factor, if it is too far off."""
        exact = self.exact
        if not axes or math.prod(exact.shape[axis] for axis in axes) < _FEWEST_FOR_A_FACTOR:
            return None
        weight = exact.abs().square().sum(axes, keepdim=True)

        def fitted(change: Tensor) -> Tensor:
            return torch.real(change * exact.conj()).sum(axes, keepdim=True) / weight

        factors = fitted(self.error)
        scatter = torch.maximum(self.spread, (self.error - factors * exact).abs())
        chance = (scatter * exact.abs()).square().sum(axes, keepdim=True).sqrt() / weight
        for samples in noise:
            # One rounded number, such as a row's sum, can move a whole slice together.
            chance = torch.maximum(chance, root_mean_square(list(map(fitted, samples)), chance))
        allowed = limit + _STANDARD_ERRORS * chance + BASELINE_MARGIN * fitted(self.baseline).abs()
        # What is left of a cancellation in float64 is no value that a factor could apply to.
        has_values = weight > _NEXT_TO_ZERO**2 * self.spread.square().sum(axes, keepdim=True)
        excess = (factors.abs() / allowed).nan_to_num(0, 0).where(has_values, 0).reshape(-1)
        worst = int(excess.argmax())
        return (worst, 1 + float(factors.reshape(-1)[worst])) if excess[worst] > 1 else None


@dataclass(frozen=True, slots=True)
class _Names:
    """Names the groups that are left after taking means along `axes`, or over blocks of the last axes."""

    shape: torch.Size
    axes: tuple[int, ...] = ()
    blocks: int = 0

    def of(self, flat_index: int) -> str:
        """Such as `[:, 127]` or `[2, 8:16, 0:8]`."""
        blocked = range(len(self.shape) - self.blocks, len(self.shape))
        sizes = [
            1 if axis in self.axes else math.ceil(size / _BLOCK) if axis in blocked else size
            for axis, size in enumerate(self.shape)
        ]
        words = position(flat_index, torch.Size(sizes)).strip("[]").split(", ")
        for axis in self.axes:
            words[axis] = ":"
        for axis in blocked:
            start = int(words[axis]) * _BLOCK
            words[axis] = f"{start}:{min(start + _BLOCK, self.shape[axis])}"
        return f"[{', '.join(words)}]"


def _slices(shape: torch.Size) -> list[tuple[int, ...]]:
    """The axes to reduce, for a slice at each index of each axis, and for each row."""
    if len(shape) < 2:
        return []
    every = range(len(shape))
    found = [tuple(other for other in every if other != axis) for axis in every if shape[axis] > 1]
    return list(dict.fromkeys([*found, (len(shape) - 1,)]))


def _groups(squares: Tensor) -> Iterator[tuple[Tensor, _Names]]:
    shape = squares.shape
    if squares.numel() == 1:
        return
    for axes in _slices(shape):
        yield squares.mean(axes), _Names(shape, axes)
    planes = squares.reshape(-1, *(shape[-2:] if len(shape) > 1 else (1, *shape)))
    block = [min(_BLOCK, size) for size in planes.shape[1:]]
    # Dividing a short block at the edge by the full size keeps chance from making it stand out.
    means = avg_pool2d(planes, block, ceil_mode=True, divisor_override=math.prod(block))
    yield means, _Names(shape, blocks=min(len(shape), 2))
    yield squares, _Names(shape)
