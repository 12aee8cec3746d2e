"""One rank's whole part in a job. It knows nothing of how ranks are started or how they reach each other."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from specrunner.build.errors import op_code
from specrunner.build.seeds import derived_seed
from specrunner.build.subject import Subject
from specrunner.checks.entries import as_entries
from specrunner.checks.trial import Trial
from specrunner.model.setups import Setup, Train
from specrunner.model.trainings import Failure
from specrunner.parallel.batches import Batch, Slice
from specrunner.parallel.failures import failure_of
from specrunner.parallel.modes import mode_named
from specrunner.parallel.records import Evaluation, Kind, Named, Record, Report, Step, Trained
from specrunner.parallel.replicas import build_replica, plain_attributes
from specrunner.parallel.roles import BaseWitness, on_rank, witness_for
from specrunner.parallel.seats import Seat
from specrunner.parallel.training import Training

_CRASH_STATUS = 70


class Barrier(Protocol):
    def __call__(self, place: str, record: Record | None = None) -> None:
        """Returns when every rank is at `place`, such as `before step 2`. The referee gets the records."""


class Rank:
    shared: Training
    """The training that the checks share, once it has begun."""

    def __init__(self, trials: Sequence[Trial], seat: Seat, meet: Barrier) -> None:
        self.seat = seat
        self.meet = meet
        self.setup = trials[0].setup
        self.steps = (self.setup.train or Train()).steps
        self.mode = mode_named(self.setup.mode)
        self._trials = trials
        self._step = 0
        self._doubts: list[str] = []

    def run(self) -> None:
        witnesses = [witness_for(trial) for trial in self._trials]
        notes: tuple[str, ...] = ()
        if watching := [witness for witness in witnesses if witness.shares_training]:
            self._train(watching)
            notes = self.shared.mode.notes
        self.meet("after training", Trained(notes))
        for index, (trial, witness) in enumerate(zip(self._trials, witnesses, strict=True)):
            self._step = 0
            self.meet(f"after `{trial.case.info.check}`", Report(index, witness.report(self)))

    def failure(self, error: BaseException) -> Failure:
        """For an exception out of `run`."""
        return failure_of(error, on_rank(self._trials[0], self.seat.rank, self._step), self._doubts)

    def build(self, setup: Setup | None = None, salt: str = "") -> Subject:
        """The op, unwrapped. With a `salt`, it starts from other random numbers than any earlier one."""
        if self.mode.own_seeds and self.seat.rank:
            salt += f" rank {self.seat.rank}"
        seed = derived_seed(self.setup.seed, f"<op {salt}>", 0) if salt else None
        subject = build_replica(setup or self.setup, self.seat, self._trials[0].draw * self.steps, seed)
        for trial in self._trials:
            trial.subjects.append(subject)
        return subject

    def start(self, subject: Subject | None = None, saved: dict[str, Any] | None = None) -> Training:
        subject = subject or self.build()
        self.meet("before training")
        return Training(subject, self.seat, self.mode, saved)

    def begin_step(self, training: Training, number: int, batch: Batch | None = None) -> list[Slice]:
        """All that comes before a step's own work: its data, any fault, the barrier and the seed."""
        self._step = number
        batch = batch or training.batch(number)
        self._doubts = list(batch.doubts(parts_of_batch(self.setup)))
        slices = training.slices(batch)
        self._misbehave(number)
        self.meet(f"before step {number}")
        self.seed(training, number)
        return slices

    def seed(self, training: Training, number: int) -> None:
        training.seed(number, f"rank {self.seat.rank}")

    def _train(self, witnesses: Sequence[BaseWitness]) -> None:
        kinds = frozenset(kind for witness in witnesses for kind in witness.records)
        training = self.shared = self.start()
        if kinds:
            self.meet("after wrapping the op", Step(0, state=state_of(training, kinds)))
        for number in range(1, self.steps + 1):
            step = self._recorded_step(training, number, kinds, witnesses)
            for witness in witnesses:
                witness.watch(training, number)
            if kinds:
                self.meet(f"after step {number}", step)

    def _recorded_step(
        self, training: Training, number: int, kinds: frozenset[Kind], witnesses: Sequence[BaseWitness]
    ) -> Step:
        step = Step(number)

        def keep(loss: float) -> None:
            found = gradients_of(training) if "gradients" in kinds else {}
            step.evaluations.append(Evaluation(loss, {name: each.clone() for name, each in found.items()}))
            for witness in witnesses:
                witness.watch_gradients(training, number)

        step.synchronised = training.step(number, self.begin_step(training, number), keep)
        if self.mode.sharded:
            # Or our gathering could be paired with a collective of the op's that another rank skipped.
            self.meet(f"after step {number}")
        for evaluation in step.evaluations:
            evaluation.gradients = _whole(training, evaluation.gradients)
        step.state = state_of(training, kinds - {"attributes"})
        return step

    def _misbehave(self, number: int) -> None:
        fault = self.setup.parallel and self.setup.parallel.fault
        if not fault or (fault.rank, fault.step) != (self.seat.rank, number):
            return
        if fault.action == "crash":
            os._exit(_CRASH_STATUS)
        if fault.action == "hang":
            threading.Event().wait()
        if fault.action == "raise":
            with op_code("`fault`"):
                raise RuntimeError(f"Injected fault on rank {fault.rank} at step {number}.")
        time.sleep(fault.seconds or 0)


def parts_of_batch(setup: Setup) -> int:
    return (setup.parallel.world_size if setup.parallel else 1) * (setup.train or Train()).accumulate


def gradients_of(training: Training) -> Named:
    return {name: each.grad for name, each in training.subject.parameters().items() if each.grad is not None}


@torch.no_grad()
def state_of(training: Training, kinds: frozenset[Kind]) -> dict[Kind, Named]:
    """Whole tensors, which may be the live ones."""
    subject = training.subject
    found: dict[Kind, dict[str, Any]] = {}
    if "parameters" in kinds:
        found["parameters"] = subject.parameters()
    if "buffers" in kinds:
        found["buffers"] = subject.buffers()
    if "optimizer" in kinds:
        found["optimizer"] = dict(training.updater.state()) if training.updater else {}
    if "attributes" in kinds:
        modules = subject.modules().items()
        found["attributes"] = {at + name: v for at, module in modules for name, v in plain_attributes(module)}
    return {kind: _whole(training, values) for kind, values in found.items()}


def _whole(training: Training, values: dict[str, Any]) -> Named:
    """Numbers and arrays become tensors, and anything else is left out."""
    found = {
        name: training.mode.whole(value).detach() if isinstance(value, Tensor) else as_entries(value)
        for name, value in values.items()
    }
    return {name: tensor for name, tensor in found.items() if tensor is not None and not tensor.is_meta}
