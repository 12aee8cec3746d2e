"""Compares one step of the ranks with the same step of a reference training."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.mismatches import GRADIENT, Mismatch, Mismatches, Part, Scaled, ValuesDiffer
from specrunner.core.tolerances import Bounds, epsilon
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.tensors import as_entries, is_inexact, name_of, widened
from specrunner.runtime.trial import Trial
from specrunner.training.comparison import common_factor, comparison, distance, has_diverged, largest
from specrunner.training.history import History
from specrunner.training.records import Named

_PHRASES = {"gradient": GRADIENT, "parameter": "The parameter {}", "buffer": "The buffer {}"}
_FEWEST_FOR_A_FACTOR = 8
_ROUNDINGS_OF_A_PARAMETER = 4
_LEAST_SHARE_OF_AN_UPDATE = 1e-6
"""Optimizers keep some scalars in float32, whatever the parameters' dtype."""

Pairs = Mapping[int, tuple[Named, Named]]
"""For each rank, its tensors and the reference's."""


@dataclass(frozen=True, slots=True)
class Slack:
    """How far rounding alone can move a step's loss and each of its gradients."""

    loss: float = 0.0
    gradients: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Difference:
    """One way in which the ranks differ from the reference."""

    kind: str
    """`loss`, `gradient`, `parameter` or `buffer`."""
    name: str
    """Of the first tensor that differs."""
    ranks: tuple[int, ...]
    """Those on which it does."""
    finding: Finding
    diverged: tuple[bool, bool]
    """Whether the ranks, and whether the reference, have left the range of numbers."""

    @property
    def quantity(self) -> str:
        """Such as `gradient for fc.weight`."""
        return _quantity(self.kind, self.name)


@dataclass(frozen=True)
class LossDiffers(Finding):
    """The ranks' mean loss is not that of the reference."""

    kind = "Mismatch"
    loss: float
    expected: float
    by_rank: Mapping[int, float]
    mismatch: ValuesDiffer

    def headline(self) -> str:
        digits = 12 if math.isclose(self.loss, self.expected, rel_tol=1e-4) else 6
        return f"The loss is {self.loss:.{digits}g}, and {self.expected:.{digits}g} in {self.mismatch.other}."

    def details(self) -> Iterator[str]:
        if len(self.by_rank) > 1:
            parts = ", ".join(f"{loss:.6g} on rank {rank}" for rank, loss in self.by_rank.items())
            yield f"That loss is the mean of {parts}, each weighted by its slice."
        yield self.mismatch.advice()


class StepComparison:
    """Each method returns at most one difference, and notes all distances in `history`."""

    def __init__(self, trial: Trial, other: str, world_size: int) -> None:
        """`other` is what messages call the reference."""
        self._trial = trial
        self._other = other
        written = trial.check.tolerance(trial.setup.dtype)
        self.is_default = written.atol is None and written.rtol is None
        self.history = History(world_size)
        self.only_measures = False
        """Set once the verdict is known."""
        self._overall = 0.0
        """The largest loss or gradient so far. Late in training, gradients are small sums of such terms."""
        self._layers: dict[str, float] = {}
        self._updates: dict[str, float] = {}

    def take_scale(self, loss: float | None, gradients: Named) -> None:
        """Looks at the sizes of the reference's own values, before they are compared."""
        # An entry that is zero in exact arithmetic is a sum of terms as large as those of its layer.
        self._layers = defaultdict(float)
        for name, gradient in gradients.items():
            self._layers[_layer(name)] = max(self._layers[_layer(name)], largest(gradient))
        size = abs(loss) if loss is not None and math.isfinite(loss) else 0
        self._overall = max(self._overall, size, *self._layers.values())

    def loss(self, ranks: Mapping[int, float], expected: float, slack: Slack) -> list[Difference]:
        """Compares the mean of the ranks' losses."""
        loss = sum(ranks.values()) / len(ranks)
        terms = max((abs(each) for each in ranks.values() if math.isfinite(each)), default=0)
        found = comparison(self._trial, self._other, terms, self._overall, slack.loss)
        bounds = found.bounds(torch.float64, torch.float64)
        gap = abs(loss - expected) if math.isfinite(loss - expected) else math.inf
        self.history.note("loss", ranks, gap, bounds.atol + bounds.rtol * abs(expected))
        if gap > bounds.atol and not self.only_measures:
            found.add("loss", loss, expected if math.isfinite(expected) else math.nan)
        diverged = has_diverged(loss), has_diverged(expected)
        return [
            Difference("loss", "", tuple(ranks), LossDiffers(loss, expected, ranks, mismatch), diverged)
            for mismatch in found.mismatches
            if isinstance(mismatch, ValuesDiffer)
        ]

    def gradients(self, pairs: Pairs, slack: Slack) -> list[Difference]:
        """Compares gradients. One that is missing is of a parameter that the loss does not depend on."""

        def bounds(name: str, _: Tensor) -> Comparison:
            terms, allowed = self._layers[_layer(name)], slack.gradients.get(name, 0)
            return comparison(self._trial, self._other, terms, self._overall, allowed)

        filled = {rank: (_or_zeros(a, b), _or_zeros(b, a)) for rank, (a, b) in pairs.items()}
        return self._tensors("gradient", filled, bounds)

    def state(self, kind: str, pairs: Pairs, updates: Mapping[str, float]) -> list[Difference]:
        """Compares parameters or buffers.

        `updates` has the size of each update that both sides made from the same weights and gradients. These
        are judged by their own size, since a small learning rate would hide them beside the weights.
        """

        def bounds(name: str, either: Tensor) -> Comparison:
            if name not in updates or not self.is_default:
                return comparison(self._trial, self._other, largest(either), nan_equals_nan=kind == "buffer")
            self._updates[name] = max(updates[name], self._updates.get(name, 0))
            return Comparison(lambda *dtypes: _bounds_of_update(dtypes, self._updates[name]), self._other)

        return self._tensors(kind, pairs, bounds)

    def _tensors(
        self, kind: str, pairs: Pairs, bounds: Callable[[str, Tensor], Comparison]
    ) -> list[Difference]:
        mismatches: dict[str, list[tuple[Mismatch, list[int]]]] = defaultdict(list)
        diverged = False, False
        for name, actual, expected, ranks in _distinct(pairs):
            either = actual if expected is None else expected
            assert either is not None
            if found := self._compare(kind, name, actual, expected, ranks, bounds(name, either)):
                mismatches[name].append((found, ranks))
                diverged = diverged[0] or has_diverged(actual), diverged[1] or has_diverged(expected)
        if not mismatches:
            return []
        first, *_ = mismatches
        wrong = tuple(sorted(rank for _, ranks in mismatches[first] for rank in ranks))
        finding = Mismatches(tuple(each[0][0] for each in mismatches.values()))
        return [Difference(kind, first, wrong, finding, diverged)]

    def _compare(
        self,
        kind: str,
        name: str,
        actual: Tensor | None,
        expected: Tensor | None,
        ranks: list[int],
        found: Comparison,
    ) -> Mismatch | None:
        if actual is None or expected is None:
            self.history.note(_quantity(kind, name), ranks, math.inf, 0)
            found.add(name, actual, expected, _PHRASES[kind])
            return None if self.only_measures else found.mismatches[0]
        gap, bounds = distance(actual, expected), found.bounds(actual.dtype, expected.dtype)
        # The comparison makes float64 copies, which are spared if no entry is `atol` away.
        if not self.only_measures and (gap > bounds.atol or not is_inexact(actual.dtype)):
            found.add(name, actual, expected, _PHRASES[kind])
        if found.mismatches and gap < math.inf:
            size = _at_worst_entry(actual, expected, bounds)
        else:
            size = largest(expected)
        self.history.note(_quantity(kind, name), ranks, gap, bounds.atol + bounds.rtol * size)
        if found.mismatches or self.only_measures or kind != "gradient" or not gap:
            return next(iter(found.mismatches), None)
        return self._scaled(name, actual, expected)

    def _scaled(self, name: str, actual: Tensor, expected: Tensor) -> Scaled | None:
        """Adam makes as much of a tiny gradient as of any, and rounding never scales all entries alike."""
        if not self.is_default or self._trial.setup.settings.autocast or self._trial.settings.get("autocast"):
            return None
        factor = common_factor([(actual, expected)])
        if factor and len(expected.to_dense().abs().unique()) >= _FEWEST_FOR_A_FACTOR:
            return Scaled(Part(name, GRADIENT), self._other, factor)
        return None


def _distinct(pairs: Pairs) -> Iterator[tuple[str, Tensor | None, Tensor | None, list[int]]]:
    """Each pair of tensors once, with its ranks. Those that agree to the last bit arrive as one object."""
    for name in dict.fromkeys(name for actual, expected in pairs.values() for name in (*expected, *actual)):
        ranks: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for rank, sides in pairs.items():
            if any(name in side for side in sides):
                ranks[tuple(id(side.get(name)) for side in sides)].append(rank)
        for alike in ranks.values():
            actual, expected = pairs[alike[0]]
            yield name, actual.get(name), expected.get(name), alike


def _or_zeros(own: Named, other: Named) -> Named:
    return own | {name: torch.zeros_like(each) for name, each in other.items() if name not in own}


def _bounds_of_update(dtypes: Iterable[torch.dtype], size: float) -> Bounds:
    """Half the digits of the update: `1 - beta2` alone costs a fused optimizer three of them."""
    rounding = max(epsilon(name_of(dtype)) for dtype in dtypes)
    return Bounds(_ROUNDINGS_OF_A_PARAMETER * rounding, max(rounding**0.5, _LEAST_SHARE_OF_AN_UPDATE) * size)


def _at_worst_entry(actual: Tensor, expected: Tensor, bounds: Bounds) -> float:
    """The size of the expected entry whose partner is furthest outside the bounds."""
    ours, theirs = (
        widened(entries).flatten() for entries in map(as_entries, (actual, expected)) if entries is not None
    )
    return float(theirs[((ours - theirs).abs() - bounds.rtol * theirs.abs()).argmax()].abs())


def _quantity(kind: str, name: str) -> str:
    return f"gradient for {name}" if kind == "gradient" else f"{kind} {name}".strip()


def _layer(name: str) -> str:
    return name.rpartition(".")[0]
