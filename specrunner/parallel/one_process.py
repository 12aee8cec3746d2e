"""`train` without ranks, and `data_parallel`: the one rank and its referee share a process."""

from __future__ import annotations

from collections.abc import Sequence

from specrunner.checks.trial import Trial
from specrunner.model.results import Verdict
from specrunner.model.trainings import Draws
from specrunner.parallel.rank import Rank
from specrunner.parallel.records import Record
from specrunner.parallel.referee import Referee
from specrunner.parallel.seats import Seat


def train_and_judge(trials: Sequence[Trial]) -> list[Verdict]:
    draws = Draws(len(trials), trials[0].setup.repeat)
    for draw, cases in draws:
        chosen = [trials[case] for case in cases]
        for trial in chosen:
            trial.draw = draw
            trial.subjects.clear()
        draws.settle(cases, _train_once(chosen))
    return draws.verdicts


def _train_once(trials: Sequence[Trial]) -> list[Verdict | None]:
    referee = Referee(trials)

    def meet(place: str, record: Record | None = None) -> None:
        if record is not None:
            referee.take([record])

    rank = Rank(trials, Seat(trials[0].devices), meet)
    try:
        rank.run()
    except (Exception, SystemExit) as error:
        for trial in trials:
            trial.error = error
        return referee.verdicts(rank.failure(error))
    return referee.verdicts(None)
