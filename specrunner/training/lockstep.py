"""Holds the recorded steps of a training against a reference that follows it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.core.results import Verdict, errored, passed, verdict_of
from specrunner.runtime.trial import Trial
from specrunner.training.comparison import Diverged, distance, largest
from specrunner.training.failures import on_ranks, placed
from specrunner.training.following import Follower
from specrunner.training.records import Kind, LossAndGradients, Named, Step
from specrunner.training.state import state_of
from specrunner.training.step_comparison import Difference, Slack, StepComparison

_STATE: dict[Kind, str] = {"parameters": "parameter", "buffers": "buffer"}


@dataclass(frozen=True, slots=True)
class Evidence:
    """The first step that differs, for naming a cause."""

    step: int
    first: Difference
    ranks: dict[int, Named]
    """Their gradients, if those differ."""
    expected: Named
    loss_factor: float | None


Explain = Callable[[Evidence, Verdict], Verdict]
"""Adds the likely cause to the verdict."""


class Lockstep:
    """Finds the first step that differs, and goes on measuring to the last."""

    def __init__(self, trial: Trial, reference: Follower, world_size: int, explain: Explain) -> None:
        self._trial = trial
        self._reference = reference
        self._explain = explain
        self._comparison = StepComparison(trial, reference.name, world_size)
        self._differences: list[Difference] = []
        """Those of the first step that has any."""
        self._gradients: tuple[dict[int, Named], Named] = ({}, {})
        self._loss_factor: float | None = None
        self._failure: tuple[int, Verdict] | None = None
        self._has_own_step = any(
            each and each.step for each in (trial.setup.train, reference.trainings[0].settings)
        )
        self._needed_slack = False
        self._has_trained = False
        self._start: Named = {}
        """The first parameters, until a gradient or a change in them shows that something is trained."""

    @property
    def has_differed(self) -> bool:
        """Whether the verdict can no longer be a pass."""
        return bool(self._differences)

    def see(self, ranks: Sequence[Step]) -> None:
        """Takes the reference through the step that the ranks have recorded. Step 0 is the start."""
        number = self._comparison.history.step = ranks[0].number
        try:
            if number:
                self._reference.step(number, functools.partial(self._compare_evaluation, ranks))
                self._compare_late_losses(ranks)
            self._compare_state(ranks)
        finally:
            if self._differences and not self._failure:
                self._failure = number, self._explained(number)
                self._gradients = {}, {}

    def verdict(self) -> Verdict:
        """After the last step."""
        history = self._comparison.history
        data: dict[str, Any] = {"distances": history.largest(("gradient", "parameter"))}
        if self._failure:
            step, verdict = self._failure
            data["divergence"] = history.divergence(self._differences[0].quantity, step)
        elif self._has_trained or not self._reference.trainings[0].updater:
            verdict = passed()
        else:
            return errored(
                "Every gradient is zero at every step, so nothing was trained or compared.",
                "Write a `loss` that depends on the parameters, or let your `step` call `optimizer.step()`.",
                kind="NothingCompared",
            )
        note = (
            f"Some differences were no larger than rounding alone causes in {self._reference.name}, "
            "as when a ReLU's input is almost zero. `dtype: float64` gives a stricter test."
        )
        return dataclasses.replace(verdict, data={**verdict.data, **data}, notes=(note,) * self._needed_slack)

    def _compare_evaluation(
        self, ranks: Sequence[Step], replica: int, turn: int, own: LossAndGradients
    ) -> Named:
        numbers = self._reference.ranks_of(replica, len(ranks))
        if any(turn >= len(ranks[rank].evaluations) for rank in numbers):
            return {}
        theirs = {rank: ranks[rank].evaluations[turn] for rank in numbers}
        losses = {rank: each.loss for rank, each in theirs.items() if each.loss is not None}
        pairs = {
            rank: self._reference.paired("gradients", each.gradients, own.gradients)
            for rank, each in theirs.items()
        }
        self._comparison.take_scale(ranks[numbers[0]].loss if own.loss is None else own.loss, own.gradients)
        self._has_trained = self._has_trained or any(map(largest, own.gradients.values()))

        def compare(slack: Slack) -> list[Difference]:
            loss = self._comparison.loss(losses, own.loss, slack) if losses and own.loss is not None else []
            return loss + self._comparison.gradients(pairs, slack)

        if found := self._with_slack(compare, is_settled=bool(self._differences)):
            expected = {name: each.clone() for name, each in pairs[numbers[0]][1].items()}
            self._gradients = {rank: each.gradients for rank, each in theirs.items()}, expected
            self._loss_factor = sum(losses.values()) / len(losses) / own.loss if losses and own.loss else None
            self._differences = found
        return {} if self._differences else theirs[numbers[0]].gradients

    def _compare_late_losses(self, ranks: Sequence[Step]) -> None:
        """The user's own step tells its loss only when it has ended."""
        for index, replica in enumerate(self._reference.trainings if self._has_own_step else ()):
            losses = {rank: ranks[rank].loss for rank in self._reference.ranks_of(index, len(ranks))}
            self._comparison.take_scale(replica.step_loss, {})
            compare = functools.partial(self._comparison.loss, losses, replica.step_loss)
            # The loss comes before the step's gradients, though it is known only after them.
            if found := self._with_slack(compare, is_settled=bool(self._failure)):
                self._differences = found + self._differences
                self._loss_factor = sum(losses.values()) / len(losses) / (replica.step_loss or 1)

    def _with_slack(
        self, compare: Callable[[Slack], list[Difference]], *, is_settled: bool
    ) -> list[Difference]:
        self._comparison.only_measures = is_settled
        found = compare(Slack())
        if found and self._comparison.is_default and (slack := self._reference.rounding_slack()):
            found = compare(slack)
            self._needed_slack = self._needed_slack or not found
        return found

    def _compare_state(self, ranks: Sequence[Step]) -> None:
        for kind, word in _STATE.items():
            pairs = {}
            for index, replica in enumerate(self._reference.trainings):
                own = state_of(replica, frozenset({kind}))[kind]
                for rank in self._reference.ranks_of(index, len(ranks)):
                    pairs[rank] = self._reference.paired(kind, ranks[rank].state[kind], own)
            self._comparison.only_measures = bool(self._differences)
            updates = self._reference.updates() if kind == "parameters" else {}
            self._differences += self._comparison.state(word, pairs, updates)
        self._look_for_training(ranks[0])

    def _look_for_training(self, step: Step) -> None:
        """A step of the user's may update the parameters by hand, so that no gradient is ever seen."""
        parameters = step.state["parameters"]
        if not step.number and self._has_own_step:
            self._start = {name: each.clone() for name, each in parameters.items()}
        elif self._has_trained or any(distance(parameters[name], each) for name, each in self._start.items()):
            self._has_trained, self._start = True, {}

    def _explained(self, number: int) -> Verdict:
        def worded(difference: Difference, verdict: Verdict) -> Verdict:
            where = on_ranks(self._trial, difference.ranks, number)
            return placed(verdict, where if number else f"{where}, before training".lstrip(", ").capitalize())

        first, *others = self._differences
        if first.diverged[1] and (first.diverged[0] or self._reference.is_trusted):
            what = "The loss" if first.kind == "loss" else f"A {first.kind}"
            finding = Diverged(what, f"in {self._reference.name}{' too' * first.diverged[0]}")
            return placed(verdict_of(finding), f"In step {number}" if number else "Before training")
        also = (worded(each, verdict_of(each.finding)).headline for each in others)
        evidence = Evidence(number, first, *self._gradients, self._loss_factor)
        return self._explain(evidence, worded(first, verdict_of(first.finding, *also)))


def with_cause(verdict: Verdict, cause: str, *advice: str) -> Verdict:
    """The verdict with a sentence after its headline, and paragraphs before its details."""
    return dataclasses.replace(
        verdict,
        headline=f"{verdict.headline} {cause}".strip(),
        details=(*filter(None, advice), *verdict.details),
    )
