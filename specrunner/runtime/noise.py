"""Measures how far rounding moves a result, by running in float64 with perturbed values.

Since it is measured and not derived, the noise grows by itself with large values, long sums and
ill-conditioned problems.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import GRADIENT, Part
from specrunner.core.tolerances import ROUNDING, epsilon
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.reruns import Perturbation, Rerun, Results
from specrunner.runtime.tensors import copy_of, is_dense
from specrunner.runtime.torch_internals import Interceptor

_FAR = 4
"""Each perturbation is also tried this many times as large, the other way, to tell a slope from a jump."""
_TIE_BREAK = 2.0**-30
_MOST_FROM_SAVED = 1e-3


@dataclass
class Noise:
    """How rounding moves the entries of one result."""

    jumps: Tensor
    """The largest change that does not grow in step with the perturbation, as when a ReLU switches."""
    changes: list[Tensor] = field(default_factory=list)
    """For each sample, the change that does."""
    least: Tensor | float = 0.0
    """Noise that is known by other means."""
    inner: list[Tensor] = field(default_factory=list)
    """Changes from rounding the op's own intermediate results. They say where its error belongs."""

    def add(self, exact: Tensor, near: Tensor, far: Tensor, size: float) -> None:
        """Adds the results for a perturbation of `size` roundings, and for the far one."""
        change, far_change = ((each - exact).nan_to_num(0, 0, 0) for each in (near, far))
        small, large = change.abs(), far_change.abs()
        # A jump is as large for either perturbation.
        is_smooth = small <= 0.75 * large
        self.changes.append(torch.where(small <= large / _FAR, change, -far_change / _FAR) * is_smooth / size)
        bend = (far_change + _FAR * change).abs()
        self.jumps = torch.maximum(self.jumps, torch.minimum(bend, torch.maximum(small, large)))

    def typical(self) -> Tensor:
        """The root mean square of each entry's change."""
        return root_mean_square(self.changes, self.jumps).clamp_min(self.least)


def root_mean_square(samples: list[Tensor], like: Tensor) -> Tensor:
    """Entry by entry. With no sample it is zero, in the shape of `like`."""
    squares = sum((each.abs().square() for each in samples), torch.zeros(like.shape, dtype=torch.float64))
    return (squares / max(len(samples), 1)).sqrt()


def size_of(tensor: Tensor) -> float:
    """The root mean square of a tensor's finite entries."""
    return math.sqrt(float(tensor.abs().nan_to_num(0, 0).square().mean())) if tensor.numel() else 0.0


class NoiseSampler:
    """Gathers the noise of one rounding of `dtype` in the inputs, the weights and the incoming gradients."""

    def __init__(self, rerun: Rerun, parts: Collection[Part], dtype: str) -> None:
        self._rerun = rerun
        self._exact = {part: rerun.results[part] for part in parts}
        self._gradients = [part for part in parts if part.phrase == GRADIENT]
        self._epsilon = epsilon(dtype)
        # A perturbation must be large enough for the dtype in which it is made to hold it.
        self._size = 64.0 if self._epsilon == epsilon("float64") else 1.0 if rerun.is_wide else 4.0
        self._taken = 0
        self.noise = self._none()
        # A gradient that cancels to zero, as that of a bias before a norm does, sums terms like the rest.
        sizes = {part: size_of(self._exact[part]) for part in self._gradients}
        for part, size in sizes.items():
            if size < 1e-9 * max(sizes.values()):
                self.noise[part].least = ROUNDING * self._epsilon * max(sizes.values())

    def take(self, count: int) -> dict[Part, Noise]:
        """The noise, once `count` samples have been taken in all."""
        for seed in range(self._taken, count):
            self._add(self.noise, *(self._rerun.attempt(each) for each in self._roundings(seed)))
        self._taken = count
        return self.noise

    def allow_for_saved_tensors(self) -> None:
        """Adds the noise of rounding what the forward saves, which matters where a softmax saturates."""
        if not self._gradients:
            return
        found = self._none()
        for seed in range(2):
            runs = (self._rerun.attempt(context=_perturbing_saved(each)) for each in self._roundings(seed))
            self._add(found, *runs)
        for part in self._gradients:
            typical = found[part].typical()
            if self._epsilon <= epsilon("float32"):
                # With so many digits, a backward that loses most of them to what it saved is itself at fault.
                typical = typical.clamp_max(_MOST_FROM_SAVED * size_of(self._exact[part]))
            self.noise[part].least = typical.clamp_min(self.noise[part].least)

    def allow_for_normwise_rounding(self) -> None:
        """Adds the noise of moving small entries as far as typical ones, as stable matrix algorithms may."""
        found = self._none()
        for seed in range(2):
            self._add(found, *(self._rerun.attempt(each) for each in self._roundings(seed, is_normwise=True)))
        self.allow_for(found)

    def allow_for(self, other: dict[Part, Noise]) -> None:
        """Adds the noise of the other side, which may start from other inputs."""
        for part, noise in self.noise.items():
            noise.least = other[part].typical().clamp_min(noise.least)

    def allow_for_intermediates(self, own: Rerun) -> None:
        """Fills in `Noise.inner` from a side's float64 run."""
        for seed in range(4):
            results = own.attempt(context=_RoundIntermediates(seed, self._epsilon))
            for part, noise in self.noise.items() if results else ():
                noise.inner.append(((results or {})[part] - own.results[part]).nan_to_num(0, 0, 0))

    def _none(self) -> dict[Part, Noise]:
        return {
            part: Noise(torch.zeros(each.shape, dtype=torch.float64)) for part, each in self._exact.items()
        }

    def _roundings(self, seed: int, *, is_normwise: bool = False) -> list[Perturbation]:
        size = self._size * ROUNDING * self._epsilon
        return [_rounding(seed, factor * size, is_normwise) for factor in (1, -_FAR)]

    def _add(self, noise: dict[Part, Noise], *runs: Results | None) -> None:
        near, far = runs
        if near and far:
            for part, exact in self._exact.items():
                noise[part].add(exact, near[part], far[part], self._size)


def breaking_ties(size: float) -> Perturbation:
    """Moves random tensors by next to nothing, in one fixed direction times `size`."""
    generator = torch.Generator().manual_seed(0)

    def perturb(tensor: Tensor, is_random: bool) -> Tensor:
        if not is_random:
            return tensor
        return tensor + _uniform(generator, tensor) * (size * _TIE_BREAK * (size_of(tensor) or 1.0))

    return perturb


def keeping_ties(size: float) -> Perturbation:
    """Scales random tensors by next to nothing, so that equal entries stay equal."""
    return lambda tensor, is_random: tensor * (1 + size * _TIE_BREAK) if is_random else tensor


def _rounding(seed: int, size: float, is_normwise: bool) -> Perturbation:
    generator = torch.Generator().manual_seed(seed)

    def perturb(tensor: Tensor, is_random: bool) -> Tensor:
        shares = _uniform(generator, tensor) * size
        if is_random and is_normwise:
            return (tensor + shares * size_of(tensor)).to(tensor.dtype)
        if not is_random and not tensor.is_complex():
            # The ones of a mask, labels, and halves are exact in any dtype.
            shares = shares.masked_fill((2 * tensor == (2 * tensor).round()) & (tensor.abs() <= 16), 0)
        return (tensor * (1 + shares)).to(tensor.dtype)

    return perturb


def _uniform(generator: torch.Generator, like: Tensor) -> Tensor:
    """Random numbers with a mean of 0 and a variance of 1."""
    drawn = torch.empty(like.shape, dtype=torch.float64).uniform_(-(3**0.5), 3**0.5, generator=generator)
    return drawn.to(like.device)


@contextmanager
def _perturbing_saved(perturb: Perturbation) -> Iterator[None]:
    def pack(tensor: Tensor) -> Tensor:
        if tensor.is_leaf or not is_dense(tensor):
            return tensor
        return copy_of(tensor.detach()).copy_(perturb(tensor.detach(), True))

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        yield


class _RoundIntermediates(Interceptor):
    """Rounds each operator's result up or down, at random, to the digits of a narrower dtype."""

    def __init__(self, seed: int, eps: float) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._steps = 2 / eps

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs the operator, and rounds its result in place."""
        result = op(*args, **kwargs)
        for tensor in () if op.is_view or "empty" in name else tensors_in(result, "").values():
            if tensor.dtype is torch.float64 and is_dense(tensor) and 0 not in tensor.stride():
                mantissa, exponent = tensor.frexp()
                # What the dtype holds stays as it is, since a backward may look for it among the inputs.
                dither = torch.rand(tensor.shape, dtype=torch.float64, generator=self._generator)
                rounded = (mantissa * self._steps + dither.to(tensor.device)).floor() / self._steps
                tensor.copy_(rounded * exponent.double().exp2())
        return result
