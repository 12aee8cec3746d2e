"""Compares two trainings that add the same numbers in another order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from specrunner.core.results import Verdict, failed
from specrunner.core.tolerances import Bounds
from specrunner.runtime.comparison import Comparison, bounds_for, least_precise
from specrunner.runtime.tensors import as_entries, dtype_named, is_inexact, name_of, widened
from specrunner.runtime.trial import Trial
from specrunner.training.records import LossAndGradients, Named

_PIECE = 2**15
_ROUNDINGS = {torch.float16: 8, torch.bfloat16: 4}
_WIDE_ROUNDINGS = 64
"""How many times its dtype's `eps`, in proportion to the terms' size, a sum may be off."""
_LEAST_SHARE_OF_ATOL = {torch.float64: 1e-5, torch.float32: 0.1}


def comparison(
    trial: Trial,
    other: str,
    terms: float,
    overall: float = 1.0,
    slack: float = 0.0,
    *,
    nan_equals_nan: bool = False,
) -> Comparison:
    """For sums of numbers as large as `terms`, in a training whose loss and gradients reach `overall`.

    A written `atol` stands. The default one grows by what such sums lose to rounding and by `slack`,
    and shrinks for a training so small that it would hide everything.
    """
    setup = trial.setup
    autocast = [dtype_named(setup.settings.autocast)] if setup.settings.autocast else []

    def bounds(*dtypes: torch.dtype) -> Bounds:
        if not any(map(is_inexact, dtypes)):
            return bounds_for(trial.check, setup.dtype, *dtypes)
        dtype = least_precise(*dtypes, *autocast, dtype_named(setup.dtype))
        plain = bounds_for(trial.check, setup.dtype, dtype)
        if trial.check.tolerance(name_of(dtype), setup.dtype).atol is not None:
            return plain
        share = min(1.0, max(overall, _LEAST_SHARE_OF_ATOL.get(dtype, 1.0)))
        return Bounds(plain.rtol, share * plain.atol + rounding_of_sums(dtype, terms) + slack)

    return Comparison(bounds, other, nan_equals_nan)


def rounding_of_sums(dtype: torch.dtype, terms: float) -> float:
    return _ROUNDINGS.get(dtype, _WIDE_ROUNDINGS) * torch.finfo(dtype).eps * terms


def add_tensors(
    found: Comparison, name: str, actual: Tensor | None, expected: Tensor | None, subject: str
) -> None:
    """`found.add`, less the cost of its wide copies where no entry is even `atol` away."""
    if (
        actual is None
        or expected is None
        or not is_inexact(actual.dtype)
        or distance(actual, expected) > found.bounds(actual.dtype, expected.dtype).atol
    ):
        found.add(name, actual, expected, subject)


def largest(tensor: Tensor) -> float:
    """The size of its largest finite entry."""
    return max((float(piece.abs().nan_to_num_(0, 0).max()) for piece in _pieces(tensor)), default=0.0)


def distance(actual: Tensor, expected: Tensor) -> float:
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


_SINGLE = "the single run"
_SUBJECTS = {"gradient": "The gradient for {}", "parameter": "The parameter {}", "buffer": "The buffer {}"}
_FEWEST_FOR_A_FACTOR = 8


@dataclass(frozen=True, slots=True)
class Difference:
    kind: str
    """`loss`, `gradient`, `parameter` or `buffer`."""
    rank: int | None
    """`None` for what all ranks share."""
    verdict: Verdict


class StepComparison:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        written = trial.check.tolerance(trial.setup.dtype)
        self.is_default = written.atol is None and written.rtol is None
        self._overall = 0.0
        """The largest loss or gradient so far. Late in training, gradients are small sums of such terms."""

    def evaluation(
        self, ranks: Mapping[int, LossAndGradients], own: LossAndGradients, slack: Slack
    ) -> list[Difference]:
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
        for rank, theirs in distinct(ranks).items():
            found = comparison(self._trial, _SINGLE, 0)
            for name, either in (own | theirs).items():
                one = comparison(self._trial, _SINGLE, largest(either), nan_equals_nan=kind == "buffer")
                add_tensors(one, name, theirs.get(name), own.get(name), _SUBJECTS[kind])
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
        if not found.mismatches:
            return
        parts = ", ".join(f"{each.loss:.6g} on rank {rank}" for rank, each in ranks.items())
        digits = 12 if math.isclose(loss, expected, rel_tol=1e-4) else 6
        verdict = failed(
            f"The loss is {loss:.{digits}g}, and {expected:.{digits}g} in {_SINGLE}.",
            *([f"That loss is the mean of {parts}, each weighted by its slice."] * (len(ranks) > 1)),
            *found.mismatches[0].details[1:],
            kind="Mismatch",
        )
        yield Difference("loss", min(ranks) if len(ranks) == 1 else None, verdict)

    def _gradient(
        self, name: str, actual: Tensor, expected: Tensor, terms: float, slack: float
    ) -> Comparison:
        found = comparison(self._trial, _SINGLE, terms, self._overall, slack)
        add_tensors(found, name, actual, expected, _SUBJECTS["gradient"])
        if not found.mismatches and self.is_default and not self._trial.setup.settings.autocast:
            # Adam makes as much of a tiny gradient as of any, and rounding never scales all entries alike.
            factor = common_factor([(actual, expected)])
            if factor and len(expected.to_dense().abs().unique()) >= _FEWEST_FOR_A_FACTOR:
                found.differ(name, _SUBJECTS["gradient"], f"is {factor:.4g} times that of {_SINGLE}")
        return found


def mean_loss(ranks: Mapping[int, LossAndGradients]) -> float:
    return sum(each.loss for each in ranks.values()) / len(ranks)


def identity(tensors: Named) -> tuple[object, ...]:
    """Equal for ranks that agree to the last bit, whose tensors arrive as the same objects."""
    return (*tensors, *map(id, tensors.values()))


def distinct(ranks: Mapping[int, Named]) -> dict[int, Named]:
    firsts = {identity(tensors): rank for rank, tensors in reversed(list(ranks.items()))}
    return {rank: ranks[rank] for rank in sorted(firsts.values())}


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


@dataclass(frozen=True, slots=True)
class Slack:
    loss: float = 0.0
    gradients: dict[str, float] = field(default_factory=dict)
