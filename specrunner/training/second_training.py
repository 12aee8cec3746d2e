"""The training that `trains_like` runs in step with the first."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch

from specrunner.runtime.references import as_reference, share_weights
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.trial import Trial
from specrunner.training.batches import Batch
from specrunner.training.comparison import changes_precision, distance
from specrunner.training.following import Compare, Follower
from specrunner.training.loop import Training
from specrunner.training.records import Kind, LossAndGradients, Named
from specrunner.training.step_comparison import Slack


class SecondTraining(Follower):
    """Starts each step from the first training's weights, batch and random state."""

    name = "the second training"
    seed_salt = "rank 0"

    def __init__(self, trial: Trial, first: Training, second: Training) -> None:
        self._trial = trial
        self._first = first
        self.trainings = [second]
        self._start: Named = {}
        self._followed: set[str] = set()

    @torch.no_grad()
    def prepare(self, number: int) -> Batch:
        """Gives both the same start, in numbers that either dtype holds. Returns the first's batch."""
        second = self.trainings[0]
        share_weights(self._first.subject, second.subject)
        self._start = {name: each.detach().clone() for name, each in second.subject.parameters().items()}
        self._followed = set()
        batch = self._first.batch(number)
        with as_reference():
            self.batch = second.batch(number)
        ours, theirs = batch.arguments.tensors(), self.batch.arguments.tensors()
        for name in ours.keys() & theirs.keys():
            if ours[name].dtype is not theirs[name].dtype:
                ours[name].copy_(theirs[name].copy_(ours[name]))
        return batch

    def step(self, number: int, compare: Compare) -> None:
        def noting(replica: int, turn: int, own: LossAndGradients) -> Named:
            theirs = compare(replica, turn, own)
            self._followed = theirs.keys() & own.gradients.keys()
            return theirs

        super().step(number, noting)

    def rounding_slack(self, least_precise: torch.dtype | None = None) -> Slack | None:
        setup = self._trial.setup
        dtype = self._trial.check.compared_dtype(setup, setup.dtype)
        if dtype in ("float64", "complex128"):
            return None
        return super().rounding_slack(dtype_named(dtype) if changes_precision(self._trial) else None)

    def paired(self, kind: Kind, theirs: Named, own: Named) -> tuple[Named, Named]:
        """Another op may keep other buffers. One that matters shows in the loss."""
        if kind != "buffers" or "op" not in self._trial.settings:
            return theirs, own
        ours, others = (each.subject.buffers(saved_only=True) for each in (self._first, self.trainings[0]))
        names = [name for name in ours if name in others and ours[name].shape == others[name].shape]
        return {name: theirs[name] for name in names}, {name: own[name] for name in names}

    def updates(self) -> Mapping[str, float]:
        if any(each.updater and each.updater.needs_closure for each in (self._first, *self.trainings)):
            # A line search reads each side's own loss.
            return {}
        parameters = self.trainings[0].subject.parameters()
        sizes = {name: distance(parameters[name], self._start[name]) for name in self._followed}
        return {name: size for name, size in sizes.items() if size < math.inf}
