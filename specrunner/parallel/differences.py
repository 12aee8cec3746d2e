"""Comparing what ranks found in one step with what the single run found."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from specrunner.checks.comparison import Comparison
from specrunner.checks.trial import Trial
from specrunner.checks.verdicts import failed
from specrunner.model.results import Verdict
from specrunner.parallel.closeness import add_tensors, common_factor, comparison, largest
from specrunner.parallel.records import Evaluation, Named
from specrunner.parallel.sensitivity import Slack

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


class Yardstick:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        written = trial.check.tolerance(trial.setup.dtype)
        self.is_default = written.atol is None and written.rtol is None
        self._overall = 0.0
        """The largest loss or gradient so far. Late in training, gradients are small sums of such terms."""

    def evaluation(self, ranks: Mapping[int, Evaluation], own: Evaluation, slack: Slack) -> list[Difference]:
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

    def _loss(self, ranks: Mapping[int, Evaluation], expected: float, slack: float) -> Iterator[Difference]:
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


def mean_loss(ranks: Mapping[int, Evaluation]) -> float:
    return sum(each.loss for each in ranks.values()) / len(ranks)


def identity(tensors: Named) -> tuple[object, ...]:
    """Equal for ranks that agree to the last bit, whose tensors arrive as the same objects."""
    return (*tensors, *map(id, tensors.values()))


def distinct(ranks: Mapping[int, Named]) -> dict[int, Named]:
    firsts = {identity(tensors): rank for rank, tensors in reversed(list(ranks.items()))}
    return {rank: ranks[rank] for rank in sorted(firsts.values())}


def _layer(name: str) -> str:
    return name.rpartition(".")[0]
