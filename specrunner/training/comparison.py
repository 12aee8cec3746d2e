"""Compares two trainings that add the same numbers in another order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from specrunner.core.findings import Finding
from specrunner.core.mismatches import GRADIENT, Part, Scaled, ValuesDiffer
from specrunner.core.results import Verdict, verdict_of
from specrunner.core.tolerances import Bounds, for_reordered_sums
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.tensors import as_entries, is_inexact, name_of, widened
from specrunner.runtime.trial import Trial
from specrunner.training.records import LossAndGradients, Named

_PIECE = 2**15
_SINGLE = "the single run"
_PHRASES = {"gradient": GRADIENT, "parameter": "The parameter {}", "buffer": "The buffer {}"}
_FEWEST_FOR_A_FACTOR = 8


def comparison(
    trial: Trial,
    other: str,
    terms: float,
    overall: float = 1.0,
    slack: float = 0.0,
    *,
    nan_equals_nan: bool = False,
) -> Comparison:
    """A comparison whose bounds are adapted by `tolerances.for_reordered_sums`."""

    def bounds(*dtypes: torch.dtype) -> Bounds:
        dtype = trial.check.compared_dtype(trial.setup, *map(name_of, dtypes))
        return for_reordered_sums(trial.bounds(*dtypes), dtype, terms, overall, slack)

    return Comparison(bounds, other, nan_equals_nan)


def add_tensors(
    found: Comparison, name: str, actual: Tensor | None, expected: Tensor | None, phrase: str
) -> None:
    """Adds two tensors to a comparison, but spares its float64 copies if no entry is `atol` away."""
    if (
        actual is None
        or expected is None
        or not is_inexact(actual.dtype)
        or distance(actual, expected) > found.bounds(actual.dtype, expected.dtype).atol
    ):
        found.add(name, actual, expected, phrase)


def largest(tensor: Tensor) -> float:
    """The size of its largest finite entry."""
    return max((float(piece.abs().nan_to_num_(0, 0).max()) for piece in _pieces(tensor)), default=0.0)


def distance(actual: Tensor, expected: Tensor) -> float:
    """The largest difference between two entries; infinite for a NaN or another shape."""
    if actual.shape != expected.shape:
        return math.inf
    pairs = zip(_pieces(actual), _pieces(expected), strict=True)
    return max((float((a - b).abs().nan_to_num_(math.inf, math.inf).max()) for a, b in pairs), default=0.0)


def common_factor(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The one number that turns each pair's second into its first, if there is one, and it is not 1."""
    cross = actual_squares = expected_squares = slack = 0.0
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return None
        for ours, theirs in zip(_pieces(actual), _pieces(expected), strict=True):
            cross += torch.vdot(theirs, ours).item().real
            actual_squares += torch.vdot(ours, ours).item().real
            expected_squares += torch.vdot(theirs, theirs).item().real
        slack = max(slack, 1e-3, 4 * torch.finfo(expected.dtype).eps)
    if not (0 < actual_squares < math.inf and 0 < expected_squares < math.inf):
        return None
    factor = cross / expected_squares
    in_line = factor * cross / actual_squares > 1 - slack**2
    return factor if in_line and abs(factor - 1) > 4 * slack else None


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """Its entries in float64, a few at a time: a wide copy of a large layer costs more than training it."""
    entries = as_entries(tensor)
    assert entries is not None
    return (widened(piece) for piece in entries.reshape(-1).split(_PIECE) if piece.numel())


@dataclass(frozen=True, slots=True)
class Difference:
    """One way in which the ranks differ from the single run."""

    kind: str
    """`loss`, `gradient`, `parameter` or `buffer`."""
    rank: int | None
    """`None` for what all ranks share."""
    verdict: Verdict


@dataclass(frozen=True)
class LossDiffers(Finding):
    """The ranks' mean loss is not that of the single run."""

    kind = "Mismatch"
    loss: float
    expected: float
    by_rank: Mapping[int, float]
    mismatch: ValuesDiffer

    def headline(self) -> str:
        digits = 12 if math.isclose(self.loss, self.expected, rel_tol=1e-4) else 6
        return f"The loss is {self.loss:.{digits}g}, and {self.expected:.{digits}g} in {_SINGLE}."

    def details(self) -> Iterator[str]:
        if len(self.by_rank) > 1:
            parts = ", ".join(f"{loss:.6g} on rank {rank}" for rank, loss in self.by_rank.items())
            yield f"That loss is the mean of {parts}, each weighted by its slice."
        yield self.mismatch.advice()


class StepComparison:
    """Compares each step of the ranks with the same step of the single run."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        written = trial.check.tolerance(trial.setup.dtype)
        self.is_default = written.atol is None and written.rtol is None
        self._overall = 0.0
        """The largest loss or gradient so far. Late in training, gradients are small sums of such terms."""

    def evaluation(
        self, ranks: Mapping[int, LossAndGradients], own: LossAndGradients, slack: Slack
    ) -> list[Difference]:
        """Compares the loss, and the gradients up to the first rank that differs."""
        # An entry that is zero in exact arithmetic is a sum of terms as large as those of its layer.
        layers: dict[str, float] = defaultdict(float)
        for name, gradient in own.gradients.items():
            layers[_layer(name)] = max(layers[_layer(name)], largest(gradient))
        self._overall = max(self._overall, abs(own.loss) if math.isfinite(own.loss) else 0, *layers.values())
        found = list(self._loss(ranks, own.loss, slack.loss))
        for rank, theirs in distinct({rank: each.gradients for rank, each in ranks.items()}).items():
            gradients = comparison(self._trial, _SINGLE, 0)
            for name, either in (own.gradients | theirs).items():
                # A parameter without a gradient is one that the loss does not depend on.
                actual, expected = (
                    each[name] if name in each else torch.zeros_like(either)
                    for each in (theirs, own.gradients)
                )
                allowed = slack.gradients.get(name, 0)
                gradients.mismatches += self._gradient(
                    name, actual, expected, layers[_layer(name)], allowed
                ).mismatches
            if gradients.mismatches:
                return [*found, Difference("gradient", rank, gradients.verdict())]
        return found

    def state(self, kind: str, ranks: Mapping[int, Named], own: Named) -> list[Difference]:
        """Compares parameters or buffers, up to the first rank that differs."""
        for rank, theirs in distinct(ranks).items():
            found = comparison(self._trial, _SINGLE, 0)
            for name, either in (own | theirs).items():
                one = comparison(self._trial, _SINGLE, largest(either), nan_equals_nan=kind == "buffer")
                add_tensors(one, name, theirs.get(name), own.get(name), _PHRASES[kind])
                found.mismatches += one.mismatches
            if found.mismatches:
                return [Difference(kind, rank, found.verdict())]
        return []

    def _loss(
        self, ranks: Mapping[int, LossAndGradients], expected: float, slack: float
    ) -> Iterator[Difference]:
        loss = mean_loss(ranks)
        terms = max((abs(each.loss) for each in ranks.values() if math.isfinite(each.loss)), default=0)
        found = comparison(self._trial, _SINGLE, terms, self._overall, slack)
        found.add("loss", loss, expected if math.isfinite(expected) else math.nan)
        for mismatch in found.mismatches:
            assert isinstance(mismatch, ValuesDiffer)
            finding = LossDiffers(loss, expected, {rank: each.loss for rank, each in ranks.items()}, mismatch)
            yield Difference("loss", min(ranks) if len(ranks) == 1 else None, verdict_of(finding))

    def _gradient(
        self, name: str, actual: Tensor, expected: Tensor, terms: float, slack: float
    ) -> Comparison:
        found = comparison(self._trial, _SINGLE, terms, self._overall, slack)
        add_tensors(found, name, actual, expected, _PHRASES["gradient"])
        if not found.mismatches and self.is_default and not self._trial.setup.settings.autocast:
            # Adam makes as much of a tiny gradient as of any, and rounding never scales all entries alike.
            factor = common_factor([(actual, expected)])
            if factor and len(expected.to_dense().abs().unique()) >= _FEWEST_FOR_A_FACTOR:
                found.mismatches.append(Scaled(Part(name, GRADIENT), _SINGLE, factor))
        return found


def mean_loss(ranks: Mapping[int, LossAndGradients]) -> float:
    """The loss of the whole batch."""
    return sum(each.loss for each in ranks.values()) / len(ranks)


def identity(tensors: Named) -> tuple[object, ...]:
    """A key that is equal for ranks that agree to the last bit, whose tensors arrive as one object."""
    return (*tensors, *map(id, tensors.values()))


def distinct(ranks: Mapping[int, Named]) -> dict[int, Named]:
    """The ranks less those that agree to the last bit with an earlier one."""
    firsts = {identity(tensors): rank for rank, tensors in reversed(list(ranks.items()))}
    return {rank: ranks[rank] for rank in sorted(firsts.values())}


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


@dataclass(frozen=True, slots=True)
class Slack:
    """How far rounding alone can move a step's loss and each of its gradients."""

    loss: float = 0.0
    gradients: dict[str, float] = field(default_factory=dict)
