"""The run in one process that ranks are held against, step by step.

Once a step's gradients are found to agree, it updates its parameters with the ranks' and not its own. Adam
turns a gradient that is only rounding into a step of full size, and any model magnifies small differences
over time, so two right runs would drift apart. This way each step is judged from the same start, and the
tolerance need not grow with the number of steps.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import HashStore  # type: ignore[attr-defined]

from specrunner.core.setups import Train
from specrunner.runtime.errors import OpRaised
from specrunner.runtime.torch_internals import buffer_slots
from specrunner.runtime.trial import Trial
from specrunner.training.batches import Slice
from specrunner.training.comparison import Slack, distance, largest
from specrunner.training.context import RankContext, SimulatedGroup, use_loopback
from specrunner.training.loop import Training
from specrunner.training.modes import mode_named
from specrunner.training.modes.base import Mode, build_replica
from specrunner.training.rank import gradients_of
from specrunner.training.records import LossAndGradients, Named

NO_PROCESS_GROUP = "process group has not been initialized"

Compare = Callable[[int, int, LossAndGradients], Named]
"""Takes a replica's number, the evaluation's, and what was found. Returns the gradients to go on with."""


class SingleRun:
    """One replica for the whole batch or, in a mode whose ranks step on their own, one for each rank."""

    _seed: Callable[[], None]

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.notes: list[str] = []
        self.drew_random_numbers = False
        self._group: SimulatedGroup | None = None
        try:
            self._build()
        except OpRaised as raised:
            self._start_again_in_a_group(raised)

    def ranks_of(self, replica: int, world_size: int) -> Sequence[int]:
        """The ranks that one of its replicas stands for."""
        return [replica] if self._group else range(world_size)

    def step(self, number: int, compare: Compare) -> None:
        """Trains one step, and calls `compare` when its gradients are known."""
        try:
            self._step(number, compare)
        except OpRaised as raised:
            if number > 1:
                raise
            self._start_again_in_a_group(raised)
            self._step(number, compare)

    def rounding_slack(self) -> Slack | None:
        """For the step that is being compared. In float64 there is no need, nor for simulated ranks."""
        replica = self.trainings[0]
        if self._group or self._trial.setup.dtype in ("float64", "complex128"):
            return None
        return rounding_slack(replica, replica.slices(self.batch), self._seed)

    def _start_again_in_a_group(self, raised: OpRaised) -> None:
        """Only for an op that insists: in a group, this run shares the mistakes of its distributed path."""
        if NO_PROCESS_GROUP not in str(raised.error) or self._group:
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
        self._group = SimulatedGroup(trial.device, setup.parallel.world_size) if mode.local_steps else None
        draw = trial.draw * (setup.train or Train()).steps
        self.trainings = [
            Training(build_replica(setup, context, draw, None), context, mode if self._group else _WholeBatch)
            for context in (self._group.contexts if self._group else [RankContext((trial.device,))])
        ]
        self.batch = self.trainings[0].batch(1)

    def _step(self, number: int, compare: Compare) -> None:
        first = self.trainings[0]
        self.batch = first.batch(number)
        steps = [
            functools.partial(
                replica.step, number, replica.slices(self.batch), _Follower(index, replica, compare)
            )
            for index, replica in enumerate(self.trainings)
        ]
        # No rank has this seed, so a random op shows on one rank too.
        self._seed = functools.partial(first.seed, number, "single")
        self._seed()
        before = _generators(first.context.device)
        if self._group:
            self._group.run(steps)
        else:
            steps[0]()
        self.drew_random_numbers = _generators(first.context.device) != before


class _WholeBatch(Mode):
    # The ranks have already refused an op that their mode cannot train.
    needs_parameters = False


class _Follower:
    def __init__(self, index: int, replica: Training, compare: Compare) -> None:
        self._index = index
        self._training = replica
        self._compare = compare
        self._turn = 0

    def __call__(self, loss: float) -> None:
        own = gradients_of(self._training)
        theirs = self._compare(self._index, self._turn, LossAndGradients(loss, own))
        self._turn += 1
        for name, parameter in self._training.subject.parameters().items():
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


_ROUNDINGS = (4, 16, 64, 64)
"""How far each pair moves a float32, in units of its `eps`. A long sum, as in batch norm, is off by many."""
_MARGIN = 2
# An op that jumps, such as one with exact ties, moves by far more than rounding ever does.
_MOST_OF_LOSS, _MOST_OF_GRADIENT = 0.01, 0.05


def rounding_slack(training: Training, slices: Sequence[Slice], seed: Callable[[], None]) -> Slack:
    """How far rounding alone can move a step's loss and gradients, found by trying.

    In float32, a network with a million ReLUs soon has one whose input rounds to the other side of zero on a
    rank, and an ill-conditioned one loses digits. No fixed tolerance fits both these and real mistakes. So
    the step is repeated with its weights and inputs moved by a few roundings, in opposite pairs so that one
    of each pair crosses any kink that is that near. The training is left as it was found.
    """

    def evaluate(pair: int, sign: int) -> LossAndGradients:
        generator = torch.Generator().manual_seed(pair)
        roundings = sign * _ROUNDINGS[pair]
        with _restored(training):
            with torch.no_grad():
                for parameter in training.subject.parameters().values():
                    parameter.copy_(_moved(parameter, roundings, generator))
            moved = [
                dataclasses.replace(
                    part, drawn=part.drawn.map(lambda _, each: _moved(each, roundings, generator))
                )
                for part in slices
            ]
            seed()
            return LossAndGradients(training.find_gradients(moved), gradients_of(training))

    base = evaluate(0, 0)
    loss, gradients = 0.0, dict.fromkeys(base.gradients, 0.0)
    for pair in range(len(_ROUNDINGS)):
        for sign in (1, -1):
            other = evaluate(pair, sign)
            loss = max(loss, abs(other.loss - base.loss))
            for name in gradients.keys() & other.gradients.keys():
                gradients[name] = max(gradients[name], distance(other.gradients[name], base.gradients[name]))
    if not math.isclose(evaluate(0, 0).loss, base.loss, rel_tol=1e-6):
        # The op has state that we cannot restore, so what moved was not rounding.
        return Slack()
    most = _MOST_OF_GRADIENT * max(map(largest, base.gradients.values()), default=0)
    return Slack(
        min(_MARGIN * loss, _MOST_OF_LOSS * abs(base.loss)),
        {name: min(_MARGIN * spread, most) for name, spread in gradients.items()},
    )


def _moved(tensor: Tensor, roundings: int, generator: torch.Generator) -> Tensor:
    if not tensor.is_floating_point() or tensor.layout is not torch.strided:
        return tensor
    # Half precision adds up in float32, so it rounds only once.
    size = (max(-1, min(roundings, 1)) if tensor.element_size() < 4 else roundings) * torch.finfo(
        tensor.dtype
    ).eps
    directions = 2 * torch.randint(2, tensor.shape, generator=generator).to(tensor) - 1
    own = tensor.detach()
    # Masks and labels hold whole numbers, which an op may test for equality.
    moved = own if torch.equal(own, own.round()) else own.clone().add_(own * size * directions)
    return moved.requires_grad_(tensor.requires_grad)


@contextmanager
def _restored(training: Training) -> Iterator[None]:
    subject = training.subject
    tensors = [(each, each.detach().clone()) for each in (subject.parameters() | subject.buffers()).values()]
    gradients = [(each, each.grad) for each in subject.parameters().values()]
    layers = [
        (layer, dict(vars(layer)), dict(buffer_slots(layer))) for layer in training.mode.replica.modules()
    ]
    try:
        yield
    finally:
        for layer, attributes, buffers in layers:
            vars(layer).update(attributes)
            buffer_slots(layer).update(buffers)
        with torch.no_grad():
            for tensor, value in tensors:
                tensor.copy_(value)
        for parameter, gradient in gradients:
            parameter.grad = gradient
