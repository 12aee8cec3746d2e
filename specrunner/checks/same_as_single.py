"""`same_as_single`: several processes give what one process gives.

In training, the ranks equal one process that has the whole batch, at every step. In a pool, each sample's
output is the same when one other process repeats it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from specrunner.core.mismatches import ItemsDiffer, Part
from specrunner.core.results import Status, Verdict, errored, passed
from specrunner.core.tolerances import epsilon
from specrunner.runtime.backward import has_written_nan
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, describe, is_out_of_memory, spec_code, stack
from specrunner.runtime.indices import compare_indices_exactly
from specrunner.runtime.nested import frozen, leaves, tensors_in
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries
from specrunner.runtime.trial import Trial
from specrunner.training import causes
from specrunner.training.comparison import (
    distance,
    largest,
)
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.lockstep import Evidence, Lockstep, with_cause
from specrunner.training.modes import mode_named
from specrunner.training.rank import RankRecorder, parts_of_batch
from specrunner.training.records import Kind, Step
from specrunner.training.single_run import NO_PROCESS_GROUP, SingleRun
from specrunner.training.sync_batchnorm import batch_norms_in_use


class Recorder(RankRecorder):
    """Asks for the gradients and state of each step."""

    records = frozenset({"gradients", "parameters", "buffers", "attributes"})


class Evaluator(BaseEvaluator):
    """Repeats each step in one process, and compares the ranks with it."""

    _single: SingleRun
    _lockstep: Lockstep

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._clues = causes.Clues()

    def see(self, ranks: Sequence[Step]) -> None:
        try:
            if not ranks[0].number:
                self._start(ranks)
            self._lockstep.see(ranks)
        except OpRaised as raised:
            if not ranks[0].number or not self._lockstep.has_differed:
                raise _in_the_single_run(raised) from raised.error

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        verdict = self._lockstep.verdict()
        accumulation = self._note_on_accumulation() if verdict.status is Status.PASSED else ()
        return dataclasses.replace(verdict, notes=(*self._single.notes, *verdict.notes, *accumulation))

    def _start(self, ranks: Sequence[Step]) -> None:
        self._single = SingleRun(self.trial)
        self._lockstep = Lockstep(self.trial, self._single, len(ranks), self._explained)
        first = ranks[0].state["attributes"]
        # A whole number that differs is most often the rank itself, and a `wrap` may mean to set anything.
        self._clues.unshared = [
            name
            for name in _differing(ranks, "attributes")
            if first[name].dim() or first[name].is_floating_point()
            if mode_named(self.trial.setup.mode).loads_unwrapped
        ]
        self._clues.unshared_buffers = _differing(ranks, "buffers")
        self._clues.untied = {a: b for a, b in self._single.ties.items() if a in ranks[0].state["parameters"]}

    def _explained(self, evidence: Evidence, verdict: Verdict) -> Verdict:
        setup, replica = self.trial.setup, self._single.trainings[0]
        if self._single.drew_random_numbers:
            return errored(causes.random_op(setup), verdict.headline, kind="RandomOp")
        self._clues.batch_norms = batch_norms_in_use(replica.subject)
        self._clues.single_numbers = [
            name for name, t in tensors_in(replica.output, "output").items() if not t.dim()
        ]
        cause, *advice = causes.cause(setup, evidence, self._clues)
        return with_cause(verdict, cause, *self._single.batch.hints(parts_of_batch(setup)), *advice)

    def _note_on_accumulation(self) -> Iterator[str]:
        """The single run accumulates as the ranks do, so it shares any mistake in that."""
        training, *others = self._single.trainings
        if others or training.settings.accumulate == 1:
            return
        found = []
        try:
            for micro_batches in (training.settings.accumulate, 1):
                training.find_gradients(self._single.batch.slices(training.context, micro_batches))
                found.append(training.gradients())
        except (OpRaised, BuildError):
            # The whole batch may be too much for the op, which is why it is accumulated.
            return
        accumulated, whole = found
        size = max(map(largest, whole.values()), default=0)
        gap = max(
            (distance(each, whole[name]) for name, each in accumulated.items() if name in whole), default=0
        )
        dtype = self.trial.check.compared_dtype(self.trial.setup, self.trial.setup.dtype)
        if size and max(epsilon(dtype) ** 0.5, 1e-6) < gap / size < math.inf:
            yield (
                "The whole batch gives other gradients than its micro-batches do, by up to "
                f"{float(f'{100 * gap / size:.2g}'):g}% "
                "of the largest. The single run accumulates too, so this check cannot see that. "
                "To test it, write `trains_like: {accumulate: 1}` in a test without `parallel`."
            )


def _differing(ranks: Sequence[Step], kind: Kind) -> list[str]:
    first, *others = (rank.state[kind] for rank in ranks)
    return [name for name, tensor in first.items() if any(other.get(name) is not tensor for other in others)]


def _in_the_single_run(raised: OpRaised) -> Exception:
    """The ranks got through, so this says nothing about them, and the case is an error."""
    if is_out_of_memory(raised.error):
        return raised
    headline = f"In the single run, the {raised.stage} raised {describe(raised.error)}"
    if NO_PROCESS_GROUP in str(raised.error):
        headline = (
            f"The {raised.stage} needs a process group, and the single run has none. "
            "Put the call under `if dist.is_initialized()`, or check `ranks_agree` instead."
        )
    return BuildError(headline, *stack(raised.error))


def record_sample(trial: Trial, folder: str) -> Verdict:
    """In a pool's worker: stores one sample's output in `folder`."""
    outputs = _outputs(trial.subject())
    with spec_code("Storing the sample's output"):
        torch.save(outputs, Path(folder, f"{trial.draw}.pt"))
    return passed()


def compare_sample(trial: Trial, folder: str) -> Verdict:
    """In one other process: repeats the sample, and compares its output with the stored one."""
    subject = trial.subject()
    computation = Computation(subject, lambda each: {Part("output"): each.forward()})
    pooled, single = torch.load(Path(folder, f"{trial.draw}.pt"), weights_only=True), _outputs(subject)
    comparison = Comparison(trial.bounds, "the single run", has_written_nan(subject))
    for name in single | pooled:
        if name in pooled and name in single:
            comparison.add(name, pooled[name], single[name])
        else:
            comparison.mismatches.append(ItemsDiffer(Part("output"), comparison.other, name, name in single))
    compare_indices_exactly(comparison, computation, trial.check)
    allow_for_rounding(comparison, computation, None)
    return comparison.verdict()


def _outputs(subject: Subject) -> dict[str, Any]:
    """The output's numbers and text, by name."""
    found: dict[str, Any] = {}
    for name, leaf in leaves(frozen(subject.forward()), "output"):
        if (tensor := as_entries(leaf)) is not None:
            found[name] = tensor.as_subclass(torch.Tensor)
        elif isinstance(leaf, str):
            found[name] = str(leaf)
    return found
