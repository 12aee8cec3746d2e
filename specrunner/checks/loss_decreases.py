"""`loss_decreases`: training on one batch, repeated, lowers its loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from specrunner.core.results import Verdict, failed, passed
from specrunner.runtime.comparison import written_bounds
from specrunner.runtime.tensors import dtype_named, is_inexact
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.rank import Rank, RankRecorder

_ROUNDINGS = 2


class Recorder(RankRecorder):
    shares_training = False

    def report(self, rank: Rank) -> list[float]:
        """The loss before the first step and after each."""
        training = rank.start()
        batch = training.batch(1)
        losses = []
        for number in range(1, rank.steps + 1):
            found: list[float] = []
            training.step(number, rank.begin_step(training, number, batch), found.append)
            losses.append(found[0])
        rank.meet("after the last step")
        # The first step's random numbers again, so that a lucky dropout mask cannot pass for learning.
        rank.seed(training, 1)
        return [*losses, training.find_gradients(training.slices(batch))]


class Evaluator(BaseEvaluator):
    def verdict(self, findings: Sequence[Any]) -> Verdict:
        losses = [sum(ranks) / len(ranks) for ranks in zip(*findings, strict=True)]
        first, last, steps = losses[0], losses[-1], len(losses) - 1
        over = f"over {steps} step{'s' * (steps > 1)} on one batch"
        figures = {"first loss": first, "last loss": last}
        data = {"figures": {label: value for label, value in figures.items() if math.isfinite(value)}}
        if math.isfinite(first - last) and first - last > self._margin(first):
            return passed(f"The loss fell from {first:.6g} to {last:.6g} {over}.", data=data)
        if not last <= first or math.isinf(last):
            advice = "Lower the learning rate. If no rate helps, look at the gradient with `gradcheck`."
        else:
            advice = "The parameters hardly move: look at the learning rate, and at what the loss depends on."
        course = ", ".join(f"{loss:.4g}" for loss in losses[:12]) + ", ..." * (len(losses) > 12)
        return failed(
            f"The loss went from {first:.6g} to {last:.6g} {over}.",
            f"Step by step: {course}.",
            advice,
            kind="NotLearning",
            data=data,
        )

    def _margin(self, loss: float) -> float:
        """A fall within rounding, or within a written tolerance, is none."""
        name = self.trial.setup.dtype
        dtype = dtype_named(name) if is_inexact(dtype_named(name)) else torch.float32
        written = written_bounds(self.trial.check, name, dtype)
        return written.atol + max(written.rtol, _ROUNDINGS * torch.finfo(dtype).eps) * abs(loss)
