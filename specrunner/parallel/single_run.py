"""The run in one process that ranks are held against, step by step.

Once a step's gradients are found to agree, it updates its parameters with the ranks' and not its own. Adam
turns a gradient that is only rounding into a step of full size, and any model magnifies small differences
over time, so two right runs would drift apart. This way each step is judged from the same start, and the
tolerance need not grow with the number of steps.
"""

from __future__ import annotations

import functools
import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed import HashStore  # type: ignore[attr-defined]

from specrunner.build.errors import OpRaised
from specrunner.checks.trial import Trial
from specrunner.model.setups import Train
from specrunner.parallel.modes import mode_named
from specrunner.parallel.modes.alone import Mode
from specrunner.parallel.played_ranks import Table
from specrunner.parallel.rank import gradients_of
from specrunner.parallel.records import Evaluation, Named
from specrunner.parallel.replicas import build_replica
from specrunner.parallel.seats import Seat, use_loopback
from specrunner.parallel.sensitivity import Slack, rounding_slack
from specrunner.parallel.training import Training

NO_PROCESS_GROUP = "process group has not been initialized"

Compare = Callable[[int, int, Evaluation], Named]
"""Takes a player's number, the evaluation's, and what was found. Returns the gradients to go on with."""


class SingleRun:
    """It has one player for the whole batch or, where ranks step on their own, one for each rank."""

    _seed: Callable[[], None]

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.notes: list[str] = []
        self.drew_random_numbers = False
        self._table: Table | None = None
        try:
            self._build()
        except OpRaised as raised:
            self._start_again_in_a_group(raised)

    def ranks_of(self, player: int, world_size: int) -> Sequence[int]:
        return [player] if self._table else range(world_size)

    def step(self, number: int, compare: Compare) -> None:
        try:
            self._step(number, compare)
        except OpRaised as raised:
            if number > 1:
                raise
            self._start_again_in_a_group(raised)
            self._step(number, compare)

    def rounding_slack(self) -> Slack | None:
        """For the step that is being compared. In float64 there is no need, nor for ranks that are played."""
        player = self.players[0]
        if self._table or self._trial.setup.dtype in ("float64", "complex128"):
            return None
        return rounding_slack(player, player.slices(self.batch), self._seed)

    def _start_again_in_a_group(self, raised: OpRaised) -> None:
        """Only for an op that insists: in a group, this run shares the mistakes of its distributed path."""
        if NO_PROCESS_GROUP not in str(raised.error) or self._table:
            raise raised
        use_loopback()
        dist.init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
        self.notes.append(
            "The op needs a process group, so the single run had one of its own, with one rank."
        )
        self._build()

    def _build(self) -> None:
        trial, setup = self._trial, self._trial.setup
        assert setup.parallel is not None
        mode = mode_named(setup.mode)
        self._table = Table(trial.device, setup.parallel.world_size) if mode.local_steps else None
        draw = trial.draw * (setup.train or Train()).steps
        self.players = [
            Training(build_replica(setup, seat, draw, None), seat, mode if self._table else _WholeBatch)
            for seat in (self._table.seats if self._table else [Seat((trial.device,))])
        ]
        self.batch = self.players[0].batch(1)

    def _step(self, number: int, compare: Compare) -> None:
        first = self.players[0]
        self.batch = first.batch(number)
        steps = [
            functools.partial(
                player.step, number, player.slices(self.batch), _Follower(index, player, compare)
            )
            for index, player in enumerate(self.players)
        ]
        # No rank has this seed, so a random op shows on one rank too.
        self._seed = functools.partial(first.seed, number, "single")
        self._seed()
        before = _generators(first.seat.device)
        if self._table:
            self._table.play(steps)
        else:
            steps[0]()
        self.drew_random_numbers = _generators(first.seat.device) != before


class _WholeBatch(Mode):
    # The ranks have already refused an op that their mode cannot train.
    needs_parameters = False


class _Follower:
    def __init__(self, index: int, player: Training, compare: Compare) -> None:
        self._index = index
        self._player = player
        self._compare = compare
        self._turn = 0

    def __call__(self, loss: float) -> None:
        own = gradients_of(self._player)
        theirs = self._compare(self._index, self._turn, Evaluation(loss, own))
        self._turn += 1
        for name, parameter in self._player.subject.parameters().items():
            if name in own and name in theirs:
                gradient = theirs[name].to(parameter.device, copy=True)
                dense = gradient.layout is own[name].layout is torch.strided
                parameter.grad = own[name].copy_(gradient) if dense else gradient


def _generators(device: torch.device) -> list[Any]:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [
        random.getstate(),
        pickle.dumps(np.random.get_state()),
        *(each.numpy().tobytes() for each in states),
    ]
