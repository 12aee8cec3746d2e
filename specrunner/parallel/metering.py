"""The time and memory of a training step, measured in step on all ranks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import torch

from specrunner.checks.costs import Reading, stopwatch
from specrunner.parallel.rank import Rank
from specrunner.parallel.training import Training

_WARM_UP_STEPS = 3
"""DDP lays its buckets out anew in its second step."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 50
_SECONDS_TO_MEASURE = 0.25


class MeteredSteps:
    """Trains on one batch, with all that is ours done before the meter starts."""

    def __init__(self, rank: Rank, training: Training, *, backward: bool) -> None:
        self._rank = rank
        self._training = training
        self._backward = backward
        self._batch = training.batch(1)
        self._numbers = itertools.count(1)
        self._warm_seconds = [self.seconds() for _ in range(_WARM_UP_STEPS)][-1]

    def rounds(self) -> int:
        """How often to time a step. All ranks must choose the same number."""
        seat = self._rank.seat
        self._rank.meet("after the warm-up")
        seconds = float(seat.total(torch.tensor(self._warm_seconds, device=seat.device))) / seat.world_size
        return max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, int(_SECONDS_TO_MEASURE / seconds)))

    def seconds(self) -> float:
        return self.metered(stopwatch)

    def metered(self, meter: Callable[[Iterable[torch.device]], AbstractContextManager[Reading]]) -> float:
        training, number = self._training, next(self._numbers)
        training.forget_gradients()
        training.output = None
        slices = self._rank.begin_step(training, number, self._batch)
        with meter(self._rank.seat.devices) as reading:
            if self._backward:
                training.step(number, slices)
            else:
                for part in slices:
                    training.predict(part)
        return reading.value
