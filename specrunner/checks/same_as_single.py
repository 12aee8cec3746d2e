"""`same_as_single`: several processes give what one process gives.

In training, the ranks equal one process that has the whole batch, at every step. In a pool, each sample's
output is the same when one other process repeats it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from specrunner.core.mismatches import ItemsDiffer, Part
from specrunner.core.results import Verdict, errored, passed
from specrunner.runtime.backward import has_written_nan
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, describe, is_out_of_memory, spec_code, stack
from specrunner.runtime.indices import compare_indices_exactly
from specrunner.runtime.nested import frozen, leaves, tensors_in
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, not_finite
from specrunner.runtime.trial import Trial
from specrunner.training import causes
from specrunner.training.comparison import (
    Difference,
    Slack,
    StepComparison,
    common_factor,
    distance,
    distinct,
    identity,
    largest,
    mean_loss,
)
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.rank import RankRecorder, on_rank, parts_of_batch, placed, state_of
from specrunner.training.records import Kind, LossAndGradients, Named, Step
from specrunner.training.single_run import NO_PROCESS_GROUP, SingleRun
from specrunner.training.sync_batchnorm import batch_norms_in_use

_STATE: dict[Kind, str] = {"parameters": "parameter", "buffers": "buffer"}
_ROUNDING = (
    "Some differences were no larger than rounding makes them in the single run itself, as at a ReLU's kink. "
    "float64 is a stricter test."
)


class Recorder(RankRecorder):
    """Asks for the gradients and state of each step."""

    records = frozenset({"gradients", "parameters", "buffers", "attributes"})


class Evaluator(BaseEvaluator):
    """Repeats each step in one process, and compares the ranks with it."""

    _single: SingleRun

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self._comparison = StepComparison(trial)
        self._clues = causes.Clues()
        self._differences: list[Difference] = []
        """Those of the first comparison that found any."""
        self._verdict: Verdict | None = None
        self._distances: list[list[float]] = []
        self._notes: set[str] = set()
        self._saw_gradient = False

    def see(self, ranks: Sequence[Step]) -> None:
        try:
            if ranks[0].number:
                for distances in self._distances:
                    distances.append(0.0)
                self._single.step(ranks[0].number, functools.partial(self._compare_evaluation, ranks))
            else:
                self._start(ranks)
            self._compare_state(ranks)
        except OpRaised as raised:
            if not self._differences:
                raise _in_the_single_run(raised) from raised.error
        if self._differences and not self._verdict:
            self._verdict = self._explained(ranks[0].number)

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        if not self._verdict and not self._saw_gradient and self._single.trainings[0].updater:
            return errored(
                "Every gradient is zero at every step, so nothing was trained or compared.",
                "Write a `loss` that depends on the parameters.",
                kind="NothingCompared",
            )
        data = {"distances": [[d if math.isfinite(d) else None for d in each] for each in self._distances]}
        notes = (*self._single.notes, *self._notes)
        return dataclasses.replace(self._verdict or passed(), data=data, notes=notes)

    def _start(self, ranks: Sequence[Step]) -> None:
        self._single = SingleRun(self.trial)
        self._distances = [[] for _ in ranks]
        first = ranks[0].state["attributes"]
        # A whole number that differs is most often the rank itself.
        self._clues.unshared = [
            name
            for name in _differing(ranks, "attributes")
            if first[name].dim() or first[name].is_floating_point()
        ]
        self._clues.unshared_buffers = _differing(ranks, "buffers")

    def _compare_evaluation(
        self, ranks: Sequence[Step], replica: int, turn: int, own: LossAndGradients
    ) -> Named:
        numbers = self._single.ranks_of(replica, len(ranks))
        if any(turn >= len(ranks[rank].evaluations) for rank in numbers):
            return {}
        theirs = {rank: ranks[rank].evaluations[turn] for rank in numbers}
        self._note_distances({rank: each.gradients for rank, each in theirs.items()}, own.gradients)
        if self._differences:
            return {}
        self._saw_gradient = self._saw_gradient or any(map(largest, own.gradients.values()))
        self._differences = self._comparison.evaluation(theirs, own, Slack())
        if self._differences and self._comparison.is_default and (slack := self._single.rounding_slack()):
            self._differences = self._comparison.evaluation(theirs, own, slack)
            self._notes.update([] if self._differences else [_ROUNDING])
        gradients = theirs[numbers[0]].gradients
        if not self._differences:
            return gradients
        pairs = [(each, own.gradients[name]) for name, each in gradients.items() if name in own.gradients]
        self._clues.gradient_factor = common_factor(pairs)
        self._clues.loss_factor = mean_loss(theirs) / own.loss if own.loss else None
        self._clues.diverged = any(not_finite("", each) for each in (own.loss, *own.gradients.values()))
        return {}

    def _compare_state(self, ranks: Sequence[Step]) -> None:
        for kind, word in _STATE.items():
            for index, replica in enumerate(self._single.trainings):
                own = state_of(replica, frozenset({kind}))[kind]
                theirs = {rank: ranks[rank].state[kind] for rank in self._single.ranks_of(index, len(ranks))}
                if kind == "parameters" and ranks[0].number:
                    self._note_distances(theirs, own)
                self._differences = self._differences or self._comparison.state(word, theirs, own)

    def _note_distances(self, ranks: Mapping[int, Named], own: Named) -> None:
        found = {
            identity(theirs): max(
                (distance(theirs[name], own[name]) for name in theirs.keys() & own), default=0
            )
            for theirs in distinct(ranks).values()
        }
        for rank, theirs in ranks.items():
            self._distances[rank][-1] = max(self._distances[rank][-1], found[identity(theirs)])

    def _explained(self, number: int) -> Verdict:
        def where(rank: int | None) -> str:
            if rank is None:
                return f"Over all ranks, in step {number}"
            return on_rank(self.trial, rank, number) + ("" if number else ", before training")

        setup = self.trial.setup
        first, *others = (placed(each.verdict, where(each.rank).lstrip(", ")) for each in self._differences)
        if self._single.drew_random_numbers:
            return errored(causes.random_op(setup), first.headline, kind="RandomOp")
        replica = self._single.trainings[0]
        self._clues.batch_norms = batch_norms_in_use(replica.subject)
        self._clues.single_numbers = [
            name for name, t in tensors_in(replica.output, "output").items() if not t.dim()
        ]
        cause, *advice = causes.cause(setup, self._differences[0].kind, number, self._clues)
        hints = self._single.batch.hints(parts_of_batch(setup))
        details = (*hints, *advice, *first.details, *(other.headline for other in others))
        return dataclasses.replace(first, headline=f"{first.headline} {cause}".strip(), details=details)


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
