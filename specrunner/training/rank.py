"""One rank's whole part in a job. It knows nothing of how ranks are started or how they reach each other."""

from __future__ import annotations

import dataclasses
import os
import threading
import time
from collections.abc import Sequence
from typing import Any, Protocol

from specrunner.core.modes import DATA_AXIS
from specrunner.core.setups import Setup, Train
from specrunner.core.training import Failure
from specrunner.runtime.errors import (
    BuildError,
    OpRaised,
    describe,
    op_code,
    own_frames,
)
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial, code_of
from specrunner.training.batches import Batch, Slice
from specrunner.training.context import RankContext
from specrunner.training.failures import failure_of, on_rank
from specrunner.training.loop import Training
from specrunner.training.modes import mode_named
from specrunner.training.modes.base import build_replica
from specrunner.training.records import Kind, LossAndGradients, Record, Report, Step, Trained
from specrunner.training.state import detached, state_of
from specrunner.training.updater import Clipping

_CRASH_STATUS = 70


class Barrier(Protocol):
    """How a rank waits for the others, and sends its records."""

    def __call__(self, place: str, record: Record | None = None) -> None:
        """Returns when every rank is at `place`, such as `before step 2`. The evaluators get the records."""


class Rank:
    """Runs the training that a job's checks share, and then each check's own part."""

    shared: Training
    """The training that the checks share, once it has begun."""

    def __init__(self, trials: Sequence[Trial], context: RankContext, meet: Barrier) -> None:
        self.context = context
        self.meet = meet
        self.setup = trials[0].setup
        self.steps = (self.setup.train or Train()).steps
        self.mode = mode_named(self.setup.mode)
        self._trials = trials
        self._step = 0
        self._hints: list[str] = []
        self._has_empty_slice = False
        self._clippings: list[Clipping | None] = []
        """That of each training that has been started."""

    def run(self) -> None:
        """Trains, and then has each check report. If this raises, `failure` says why."""
        recorders = [recorder_for(trial) for trial in self._trials]
        notes: tuple[str, ...] = ()
        watching = [recorder for recorder in recorders if recorder.shares_training]
        if watching and not self.context.resumes:
            self.shared = self.train(watching)
            self.shared.put_back_gradients()
            notes = self.shared.mode.notes
        self.meet("after training", Trained(notes))
        shared = self._clippings
        for index, (trial, recorder) in enumerate(zip(self._trials, recorders, strict=True)):
            self._step, self._clippings = 0, list(shared) if recorder.shares_training else []
            content = recorder.report(self)
            clipping = next((dataclasses.astuple(each) for each in self._clippings[:1] if each), None)
            self.meet(f"after `{trial.case.info.check}`", Report(index, content, clipping))

    def failure(self, error: BaseException) -> Failure:
        """Why the training stopped, for an exception that `run` raised."""
        if self._has_empty_slice and isinstance(error, OpRaised) and _is_from_dtensor(error.error):
            headline = f"DTensor cannot work on an empty slice: {describe(error.error)}"
            error = BuildError(headline, *self._hints, "Make the batch larger.")
        return failure_of(error, on_rank(self._trials[0], self.context.rank, self._step), self._hints)

    def build(self, setup: Setup | None = None, salt: str = "") -> Subject:
        """The op, unwrapped. With a `salt`, it starts from other random numbers than any earlier one."""
        if self.mode.own_seeds and self.context.rank:
            salt += f" rank {self.context.rank}"
        seed = derived_seed(self.setup.seed, f"<op {salt}>", 0) if salt else None
        subject = build_replica(setup or self.setup, self.context, self._trials[0].draw * self.steps, seed)
        for trial in self._trials:
            trial.subjects.append(subject)
        return subject

    def start(self, subject: Subject | None = None, saved: dict[str, Any] | None = None) -> Training:
        """Begins a training, of a fresh op unless one is given. `saved` is a mode's state to resume."""
        self._step = 0
        subject = subject or self.build()
        self.meet("before training")
        training = Training(subject, self.context, self.mode, saved)
        self._clippings.append(training.updater.clipping if training.updater else None)
        return training

    def begin_step(self, training: Training, number: int, batch: Batch | None = None) -> list[Slice]:
        """All that comes before a step's own work: its data, any fault, the barrier and the seed."""
        self._step = number
        batch = batch or training.batch(number)
        self._hints = list(batch.hints(parts_of_batch(self.setup)))
        slices = training.slices(batch)
        self._has_empty_slice = not all(part.size for part in slices)
        self._misbehave(number)
        self.meet(f"before step {number}")
        self.seed(training, number)
        return slices

    def seed(self, training: Training, number: int) -> None:
        """Seeds a step, differently for each slice. Ranks that repeat a layer must draw the same mask."""
        training.seed(number, f"rank {self.context.along_data.rank}")

    def train(self, recorders: Sequence[RankRecorder]) -> Training:
        """Trains a fresh op for all steps, and sends the records that the recorders ask for."""
        kinds = frozenset(kind for recorder in recorders for kind in recorder.records)
        training = self.start()
        if kinds:
            self.meet("after wrapping the op", Step(0, state=state_of(training, kinds)))
        for number in range(1, self.steps + 1):
            step = self.recorded_step(training, number, kinds, recorders)
            for recorder in recorders:
                recorder.watch(training, number)
            if kinds:
                self.meet(f"after step {number}", step)
        return training

    def recorded_step(
        self,
        training: Training,
        number: int,
        kinds: frozenset[Kind],
        recorders: Sequence[RankRecorder] = (),
        batch: Batch | None = None,
    ) -> Step:
        """Trains one step, and returns its record."""
        step = Step(number)

        def keep(loss: float | None) -> None:
            found = training.gradients() if "gradients" in kinds else {}
            step.evaluations.append(
                LossAndGradients(loss, {name: training.mode.copy(each) for name, each in found.items()})
            )
            for recorder in recorders:
                recorder.watch_gradients(training, number)

        step.synchronised = training.step(number, self.begin_step(training, number, batch), keep)
        step.loss = training.step_loss
        if self.mode.sharded:
            # Or our gathering could be paired with a collective of the op's that another rank skipped.
            self.meet(f"after step {number}")
        for evaluation in step.evaluations if "gradients" in kinds else ():
            evaluation.gradients = detached(training.mode.gathered_gradients(evaluation.gradients))
        step.state = state_of(training, kinds - {"attributes"})
        return step

    def _misbehave(self, number: int) -> None:
        fault = self.setup.parallel and self.setup.parallel.fault
        if not fault or (fault.rank, fault.step) != (self.context.rank, number):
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
    """Into how many slices a step's batch is cut, over all ranks and micro-batches."""
    ranks = setup.parallel.axes.get(DATA_AXIS, 1) if setup.parallel else 1
    return ranks * (setup.train or Train()).accumulate


class RankRecorder:
    """The base of a check's `Recorder`, which runs on each rank. It also serves a check that has none."""

    shares_training = True
    """False for one that only looks at runs of its own."""
    records: frozenset[Kind] = frozenset()
    """What its evaluator must see of each step."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def watch_gradients(self, training: Training, number: int) -> None:
        """Called within a step of the shared training, once gradients are exchanged."""

    def watch(self, training: Training, number: int) -> None:
        """Called after each step of the shared training."""

    def report(self, rank: Rank) -> Any:
        """Called after the shared training. It may ask the rank for further runs."""
        return None


def recorder_for(trial: Trial) -> RankRecorder:
    """The recorder of the trial's check."""
    return getattr(code_of(trial.check), "Recorder", RankRecorder)(trial)


def _is_from_dtensor(error: BaseException) -> bool:
    return any("/torch/distributed/tensor/" in frame.filename for frame in own_frames(error)[-1:])
