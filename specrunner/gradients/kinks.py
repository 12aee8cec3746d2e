"""Large functions with kinks, such as ReLU networks: near the point, and exactly on it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.gradients.coordinates import Vector, largest, peak
from specrunner.gradients.entries import search_column
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.linearization import Evaluate, Linearization
from specrunner.gradients.outcomes import Agreement, WrongEntry
from specrunner.runtime.torch_internals import Interceptor, schema_of

Number = Tensor | float


class _Recorder(Interceptor):
    """Records the choices that some ops make, or repeats them."""

    def __init__(self) -> None:
        super().__init__()
        self.choices: list[Any] = []
        self.replay: Iterator[Any] | None = None


class _Stairs(_Recorder):
    """The results of the ops that round."""

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if name.removesuffix("_") not in ("round", "floor", "ceil", "trunc") or not _is_plain(result):
            return result
        if self.replay is not None:
            return result.copy_(next(self.replay))
        self.choices.append(result.clone())
        return result


class _Branches(_Recorder):
    """The sides of their kinks that torch's piecewise ops take."""

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        rule = _RULES.get(name.removesuffix("_"))
        if not (rule or name in _POOLS or name in _SELECTIONS) or not _is_plain(args[0]):
            return op(*args, **kwargs)
        if rule is None or kwargs:
            return self._select(name, op, args, kwargs)
        held = rule(self, *args)
        if self.replay is None:
            return op(*args)
        return args[0].copy_(held) if name.endswith("_") else held

    def above(self, a: Tensor, b: Number) -> Tensor:
        """Returns a > b, as it was when recorded."""
        if self.replay is None:
            ties = a == b
            self.choices.append((a > b, ties if ties.any() else None))
            return a > b
        above, ties = next(self.replay)
        return above if ties is None else torch.where(ties, a > b, above)

    def clamp(self, x: Tensor, low: Number | None = None, high: Number | None = None) -> Tensor:
        if low is not None:
            x = torch.where(self.above(x, low), x, low)
        return x if high is None else torch.where(self.above(x, high), high, x)

    def _select(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        """Calls an op that may return some entries of its input, and their indices."""
        result = op(*args, **kwargs)
        if isinstance(result, Tensor) or not args[0].dim():
            return result
        if self.replay is None:
            self.choices.append(result[1].clone())
            return result
        x, values, indices = args[0], result[0], next(self.replay)
        if axes := _POOLS.get(name):
            chosen = x.flatten(-axes).gather(-1, indices.flatten(-axes))
        else:
            parameters = schema_of(op).arguments
            given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
            dim = given.get("dim", -1)
            chosen = x.gather(dim, indices if indices.dim() == x.dim() else indices.unsqueeze(dim))
        return values.copy_(chosen.reshape(values.shape)), indices.clone()


_RULES: dict[str, Callable[..., Tensor]] = {
    "relu": lambda on, x: on.clamp(x, 0.0),
    "leaky_relu": lambda on, x, slope=0.01: torch.where(on.above(x, 0.0), x, x * slope),
    "_prelu_kernel": lambda on, x, slope: torch.where(on.above(x, 0.0), x, x * slope),
    "abs": lambda on, x: torch.where(on.above(x, 0.0), x, -x),
    "hardtanh": lambda on, x, low=-1.0, high=1.0: on.clamp(x, low, high),
    "hardsigmoid": lambda on, x: on.clamp(x + 3, 0.0, 6.0) / 6,
    "hardswish": lambda on, x: x * on.clamp(x + 3, 0.0, 6.0) / 6,
    "clamp": _Branches.clamp,
    "clamp_min": _Branches.clamp,
    "clamp_max": lambda on, x, high: on.clamp(x, None, high),
    "maximum": _Branches.clamp,
    "minimum": lambda on, x, high: on.clamp(x, None, high),
    # These two are part of the function when second derivatives are checked.
    "threshold_backward": lambda on, g, x, at: g * on.above(x, at),
    "leaky_relu_backward": lambda on, g, x, slope, _: torch.where(on.above(x, 0.0), g, g * slope),
}
_SELECTIONS = {"max", "min", "sort", "topk", "median", "kthvalue", "cummax", "cummin"}
_POOLS = {
    "max_pool2d_with_indices": 2,
    "max_pool3d_with_indices": 3,
    "adaptive_max_pool2d": 2,
    "adaptive_max_pool3d": 3,
}


def smooth_piece(point: Linearization) -> Evaluate | None:
    """Returns the smooth piece of the function on which the point lies, or None if it has no known kinks.

    In a large ReLU network every step that rises above rounding crosses some kinks, and their sum hides the
    error in any one entry. So one forward records which side of each kink it took, and later ones are made to
    take the same sides. The result equals the real function near the point, and so has the same Jacobian
    there. Values that lie exactly on an elementwise kink are left free.
    """
    return _replayed(point, _Branches())


def on_same_stair(point: Linearization) -> Linearization | None:
    """Returns the point with every `round`, `floor` and so on held at its result, or None if there is none.

    Fine stairs pass for rounding noise, and from afar they have a slope that their backward rightly lacks.
    """
    evaluate = _replayed(point, _Stairs())
    return point.with_values_from(evaluate) if evaluate else None


def _replayed(point: Linearization, recorder: _Recorder) -> Evaluate | None:
    with recorder:
        point.value(point.x)
    if not recorder.choices:
        return None

    def evaluate(x: Vector) -> Vector:
        recorder.replay = iter(recorder.choices)
        with recorder:
            y = point.value(x)
        # A forward that made other calls than the recorded one was given the wrong choices.
        return y if next(recorder.replay, None) is None else np.full(point.m, np.nan)

    return evaluate if peak(evaluate(point.x) - point.y) <= 1e-12 * peak(point.y) else None


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (Tensor, nn.Parameter) and value.is_floating_point() and value.layout == torch.strided
    )


_ROUNDS = 24
_MOST_CONFIRMED = 8


def points_beside(differences: FiniteDifferences) -> list[Linearization]:
    """Returns two opposite points nearby or, on the edge of the domain, one that lies inside it."""
    point = differences.point
    shift = _unit(differences) * point.draw_v()
    opposite = [linearized_at(point, point.x + shift), linearized_at(point, point.x - shift)]
    if opposite[0] and opposite[1]:
        return [opposite[0], opposite[1]]
    inward = np.zeros(point.n)
    for block in point.function.variables:
        x = point.x[block.span]
        inward[block.span] = np.where(x <= x.mean(), 1.0, -1.0)
    inside = linearized_at(point, point.x + np.abs(shift) * inward)
    return [inside] if inside else []


def check_on_kinks(
    differences: FiniteDifferences, tolerance: EntryTolerance, beside: Sequence[Linearization]
) -> Agreement | WrongEntry:
    """Checks a point that lies exactly on kinks, once the backward is known to be right beside it.

    Along a random direction the kinks of one output blur together, so the backward is compared with itself:
    each entry of the gradient must lie among the values that it takes nearby. The few that do not are
    compared with finite differences.
    """
    point = differences.point
    u = point.draw_u()
    gradient = point.vjp(u)
    allowed = tolerance.allowed(gradient, peak(gradient))
    nearby = [other.vjp(u) for other in beside]
    low, high = np.min(nearby, axis=0), np.max(nearby, axis=0)

    def outside() -> Vector:
        distance = np.maximum(low - gradient, gradient - high)
        return np.where(distance > allowed, distance, 0.0)

    for round_number in range(_ROUNDS):
        suspects = outside() > 0
        if np.count_nonzero(suspects) <= _MOST_CONFIRMED:
            break
        # The suspects move farthest, up and down in turn, so that each gets to win its ties.
        lead = (-1) ** round_number * suspects * point.function.generator.uniform(3, 9, point.n)
        if other := linearized_at(point, point.x + _unit(differences) * (point.draw_v() + lead)):
            product = other.vjp(u)
            low, high = np.fmin(low, product), np.fmax(high, product)
    distance = outside()
    for column in largest(distance, _MOST_CONFIRMED):
        if wrong_entry := search_column(differences, tolerance, column):
            return wrong_entry
        distance[column] = 0.0
    return Agreement(peak(distance), "more ties among the inputs than can be examined one by one")


def _unit(differences: FiniteDifferences) -> Vector:
    size = np.abs(differences.point.x)
    return (1e-2 if differences.is_noisy else 1e-5) * np.where(size > 0, size, 1.0)


def linearized_at(point: Linearization, x: Vector) -> Linearization | None:
    """Returns the function at another point, or None if that is outside its domain."""
    try:
        other = Linearization.at(point.function, x)
        usable = other.m == point.m and np.isfinite(other.vjp(other.draw_u())).all()
    except Exception:
        return None
    return other if usable and not np.isnan(other.y).any() else None
