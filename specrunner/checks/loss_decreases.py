"""`loss_decreases`: training on one batch, repeated, lowers its loss."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.core.findings import Finding
from specrunner.core.results import Verdict, passed, verdict_of
from specrunner.core.wording import counted
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.rank import Rank, RankRecorder


class Recorder(RankRecorder):
    """Trains on one batch, in a training of its own."""

    shares_training = False

    def report(self, rank: Rank) -> list[float]:
        """The loss before the first step and after each."""
        training = rank.start()
        batch = training.batch(1)
        losses = []
        for number in range(1, rank.steps + 1):
            training.step(number, rank.begin_step(training, number, batch))
            losses.append(training.step_loss)
        rank.meet("after the last step")
        # The first step's random numbers again, so that a lucky dropout mask cannot pass for learning.
        rank.seed(training, 1)
        return [*losses, training.find_gradients(training.slices(batch))]


class Evaluator(BaseEvaluator):
    """Compares the last loss with the first."""

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        losses = [sum(ranks) / len(ranks) for ranks in zip(*reports, strict=True)]
        first, last = losses[0], losses[-1]
        figures = {"first loss": first, "last loss": last}
        data = {"figures": {label: value for label, value in figures.items() if math.isfinite(value)}}
        # A fall within rounding, or within a written tolerance, is none.
        bounds = self.trial.check.bounds(self.trial.setup, self.trial.setup.dtype)
        if math.isfinite(first - last) and first - last > bounds.atol + bounds.rtol * abs(first):
            return passed(f"The loss fell {_course(losses)}.", data=data)
        return verdict_of(NotLearning(losses), data=data)


@dataclass(frozen=True)
class NotLearning(Finding):
    """The last loss is not below the first."""

    kind = "NotLearning"
    losses: list[float]

    def headline(self) -> str:
        return f"The loss went {_course(self.losses)}."

    def details(self) -> Iterator[str]:
        shown = ", ".join(f"{loss:.4g}" for loss in self.losses[:12]) + ", ..." * (len(self.losses) > 12)
        yield f"Step by step: {shown}."
        if not self.losses[-1] <= self.losses[0] or math.isinf(self.losses[-1]):
            yield "Lower the learning rate. If no rate helps, look at the gradient with `gradcheck`."
        else:
            yield "The parameters hardly move: look at the learning rate, and at what the loss depends on."


def _course(losses: Sequence[float]) -> str:
    return f"from {losses[0]:.6g} to {losses[-1]:.6g} over {counted(len(losses) - 1, 'step')} on one batch"
