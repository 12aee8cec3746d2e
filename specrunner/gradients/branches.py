"""Hold a network on the smooth piece where it stands.

In a large ReLU network every step that is big enough to rise above rounding crosses some kinks, and their
sum drowns the error in any one entry. So one forward records which side of each kink it took, and later ones
are made to take the same sides. The result is a smooth function that equals the real one near the point,
and so has the same Jacobian there. Values that lie exactly on an elementwise kink are left free.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specrunner.gradients.site import Evaluate, Site
from specrunner.gradients.vectors import Vector, peak
from specrunner.runtime.torch_internals import Interceptor

Number = Tensor | float


class _Branches(Interceptor):
    """Records the choices that torch's piecewise ops make, or repeats them."""

    def __init__(self) -> None:
        super().__init__()
        self.choices: list[Any] = []
        self.replay: Iterator[Any] | None = None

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
        """Return a > b, as it was when recorded."""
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
        """Call an op that may return some entries of its input, and their indices."""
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
            parameters = op._schema.arguments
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


def freeze(site: Site) -> Evaluate | None:
    """Return the function held on its piece, or None if it has no kinks that can be held."""
    branches = _Branches()
    with branches:
        site.value(site.x)
    if not branches.choices:
        return None

    def evaluate(x: Vector) -> Vector:
        branches.replay = iter(branches.choices)
        with branches:
            y = site.value(x)
        # A forward that made other calls than the recorded one was given the wrong choices.
        return y if next(branches.replay, None) is None else np.full(site.m, np.nan)

    return evaluate if peak(evaluate(site.x) - site.y) <= 1e-12 * peak(site.y) else None


def _is_plain(value: object) -> bool:
    return type(value) is Tensor and value.is_floating_point() and value.layout == torch.strided
