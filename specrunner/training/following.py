"""A reference training that follows another, step by step.

Once a step's gradients are found to agree, it updates its parameters with the other's and not its own. Adam
turns a gradient that is only rounding into a step of full size, and any model magnifies small differences
over time, so two right runs would drift apart. This way each step is judged from the same start, and the
tolerance need not grow with the number of steps.
"""

from __future__ import annotations

import functools
import itertools
import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from specrunner.training.batches import Batch
from specrunner.training.loop import OnGradients, Training
from specrunner.training.records import Kind, LossAndGradients, Named
from specrunner.training.slack import rounding_slack
from specrunner.training.step_comparison import Slack

Compare = Callable[[int, int, LossAndGradients], Named]
"""Takes a replica's number, the evaluation's, and what was found. Returns the gradients to go on with."""


class Follower:
    """The base of the single run, and of the second training of `trains_like`."""

    name: str
    """What messages call it."""
    trainings: list[Training]
    """Its replicas."""
    batch: Batch
    """That of the step at hand."""
    seed_salt: str
    is_trusted = False
    """If only this training diverges, the case is an error, and no failure of the one that it follows."""
    drew_random_numbers = False
    _number = 1

    def ranks_of(self, replica: int, world_size: int) -> Sequence[int]:
        """The ranks that one of its replicas stands for."""
        return range(world_size)

    def step(self, number: int, compare: Compare) -> None:
        """Trains one step on `batch`, and calls `compare` when its gradients are known."""
        self._number = number
        steps = [
            functools.partial(each.step, number, each.slices(self.batch), _following(index, each, compare))
            for index, each in enumerate(self.trainings)
        ]
        self._seed()
        before = generators(self.trainings[0].context.device)
        self.run(steps)
        self.drew_random_numbers = generators(self.trainings[0].context.device) != before

    def run(self, steps: Sequence[Callable[[], object]]) -> None:
        """Runs the step of each replica."""
        steps[0]()

    def rounding_slack(self, least_precise: torch.dtype | None = None) -> Slack | None:
        """For the step that is being compared, or `None` where there is no need."""
        replica = self.trainings[0]
        return rounding_slack(replica, replica.slices(self.batch), self._seed, least_precise)

    def paired(self, kind: Kind, theirs: Named, own: Named) -> tuple[Named, Named]:
        """Picks the tensors to compare, from the followed training's and from its own."""
        return theirs, own

    def updates(self) -> Mapping[str, float]:
        """The size of each update that it has just made from the other's own weights and gradients."""
        return {}

    def _seed(self) -> None:
        self.trainings[0].seed(self._number, self.seed_salt)


def _following(index: int, training: Training, compare: Compare) -> OnGradients:
    turns = itertools.count()

    def follow(loss: float | None) -> None:
        own = training.gradients()
        theirs = compare(index, next(turns), LossAndGradients(loss, own))
        for name, parameter in training.subject.parameters().items():
            if name in own and name in theirs:
                gradient = theirs[name].to(parameter.device, own[name].dtype, copy=True)
                dense = gradient.layout is own[name].layout is torch.strided
                with torch.no_grad():
                    parameter.grad = own[name].copy_(gradient) if dense else gradient

    return follow


def generators(device: torch.device) -> list[Any]:
    """The state of every global random generator."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [
        random.getstate(),
        pickle.dumps(np.random.get_state()),
        *(each.numpy().tobytes() for each in states),
    ]
