"""Turns what the ranks record into a verdict for each check.

Evaluators run outside the ranks' process group, and call no collective.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from specrunner.core.results import Status, Verdict, errored
from specrunner.core.training import Draws, Failure, checkpoint_folder
from specrunner.runtime.trial import Trial, code_of
from specrunner.training.context import RankContext
from specrunner.training.failures import failure_of, on_rank, on_ranks, placed
from specrunner.training.rank import Rank
from specrunner.training.records import Record, Report, Step, Trained


class Evaluators:
    """Hands the ranks' records to the evaluator of each check that shares a training."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials = trials
        self._evaluators = [evaluator_for(trial) for trial in trials]
        self._broken: dict[int, Verdict] = {}
        """For each evaluator that has raised."""
        self._verdicts: list[Verdict] = []
        self._trained: Trained | None = None

    def take(self, records: Sequence[Record]) -> None:
        """One record from each rank, all from the same barrier."""
        first = records[0]
        if isinstance(first, Trained):
            self._trained = first
        elif isinstance(first, Report):
            reports = [record for record in records if isinstance(record, Report)]
            contents = [report.content for report in reports]
            verdict = self._ask(first.case, functools.partial(self._evaluators[first.case].verdict, contents))
            verdict = _with_idle_clipping(verdict, [each.clipping for each in reports if each.clipping])
            notes = self._trained.notes if self._trained else ()
            self._verdicts.append(dataclasses.replace(verdict, notes=(*notes, *verdict.notes)))
        else:
            for index, evaluator in enumerate(self._evaluators):
                self._ask(index, functools.partial(evaluator.see, records))  # type: ignore[arg-type]

    def verdicts(self, failure: Failure | None) -> list[Verdict | None]:
        """A failure after the shared training is one check's own. The checks after it get `None`."""
        if failure is None:
            return list(self._verdicts)
        waiting = self._evaluators[len(self._verdicts) :]
        charged = waiting[:1] if self._trained else waiting
        never_asked = [None] * (len(waiting) - len(charged))
        return [*self._verdicts, *(evaluator.verdict_on(failure) for evaluator in charged), *never_asked]

    def _ask(self, index: int, question: Callable[[], Any]) -> Any:
        if index not in self._broken:
            try:
                return question()
            except (Exception, SystemExit) as error:
                self._trials[index].error = error
                self._broken[index] = failure_of(error, "").verdict
        return self._broken[index]


def _with_idle_clipping(verdict: Verdict, clippings: Sequence[tuple[float, float]]) -> Verdict:
    """Each of `clippings` is a rank's limit and the largest norm that it met."""
    if not clippings:
        return verdict
    limit, norm = max(clippings)
    if not 0 < norm <= limit:
        return verdict
    note = f"Clipping never fired: the largest norm was {norm:.3g}, and `clip_grad_norm` is {limit:g}."
    data = {**verdict.data, "clipping_fired": False}
    return dataclasses.replace(verdict.with_notes(note), data=data)


class BaseEvaluator:
    """The base of a check's `Evaluator`. It also serves a check that has none."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def see(self, ranks: Sequence[Step]) -> None:
        """Called with each step that is recorded. It must keep no tensors."""

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        """The verdict from each rank's report. By default, reports are verdicts and the worst counts."""
        if not all(isinstance(report, Verdict) for report in reports):
            return errored(
                f"The check `{self.trial.check.name}` has no `Recorder` or `Evaluator` with a verdict."
            )
        worst: Verdict = max(reports, key=lambda report: report.status.severity)
        if worst.status is not Status.FAILED:
            return worst
        failed = [each for each, report in enumerate(reports) if report.status is Status.FAILED]
        alike = [each for each in failed if reports[each].headline == worst.headline]
        others = [
            placed(reports[each], on_rank(self.trial, each)).headline for each in failed if each not in alike
        ]
        return placed(worst.with_details(*others[:3]), on_ranks(self.trial, alike))

    def verdict_on(self, failure: Failure) -> Verdict:
        """The verdict for a training that stopped."""
        return failure.verdict


def evaluator_for(trial: Trial) -> BaseEvaluator:
    """The evaluator of the trial's check."""
    return getattr(code_of(trial.check), "Evaluator", BaseEvaluator)(trial)


def train_and_evaluate(trials: Sequence[Trial]) -> list[Verdict]:
    """Trains and evaluates in this one process, for modes without a process group."""
    draws = Draws(len(trials), trials[0].setup.repeat)
    for draw, cases in draws:
        chosen = [trials[case] for case in cases]
        for trial in chosen:
            trial.draw = draw
            trial.subjects.clear()
        draws.settle(cases, _train_once(chosen))
    return draws.verdicts


def _train_once(trials: Sequence[Trial]) -> list[Verdict | None]:
    evaluators = Evaluators(trials)

    def meet(place: str, record: Record | None = None) -> None:
        if record is not None:
            evaluators.take([record])

    with checkpoint_folder(trial.case for trial in trials) as folder:
        rank = Rank(trials, RankContext(trials[0].devices, folder=folder), meet)
        try:
            rank.run()
        except (Exception, SystemExit) as error:
            for trial in trials:
                trial.error = error
            return evaluators.verdicts(rank.failure(error))
    return evaluators.verdicts(None)
