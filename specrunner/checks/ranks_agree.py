"""`ranks_agree`: parameters and optimizer state are the same on all ranks after each synchronisation."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from specrunner.core.results import Verdict, passed, verdict_of
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.trial import Trial
from specrunner.training.comparison import Diverged, distance, largest
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.failures import on_rank, placed
from specrunner.training.history import History
from specrunner.training.modes import mode_named
from specrunner.training.rank import RankRecorder
from specrunner.training.records import Kind, Step

_PHRASES: dict[Kind, str] = {
    "parameters": "The parameter {}",
    "optimizer": "The optimizer's {}",
    "buffers": "The buffer {}",
}
_STATE_FROM_A_SLICE = (
    "State that is computed from one rank's slice must be reduced over the ranks, or broadcast."
)


class Recorder(RankRecorder):
    """Asks for the state that is compared."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.records = frozenset(_kinds(trial))


class Evaluator(BaseEvaluator):
    """Compares each rank's state with that of rank 0."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        assert trial.setup.parallel is not None
        self._history = History(trial.setup.parallel.world_size)
        self._verdict: Verdict | None = None
        self._first: tuple[str, int] | None = None
        """The quantity that differed first, and the step."""

    def see(self, ranks: Sequence[Step]) -> None:
        self._history.step = ranks[0].number
        if ranks[0].synchronised:
            self._measure(ranks)
            self._verdict = self._verdict or _divergence(ranks) or self._disagreement(ranks)

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        mode = mode_named(self.trial.setup.mode)
        notes = {
            "There is only one rank.": len(reports) == 1,
            "Each rank's optimizer has state of its own in this mode, which was left out.": mode.local_steps,
            "Each shard lives on one rank, so only what is not sharded could differ.": mode.sharded,
        }
        if self._verdict and self._first:
            return dataclasses.replace(
                self._verdict, data={"divergence": self._history.divergence(*self._first)}
            )
        return self._verdict or passed(notes=tuple(note for note, applies in notes.items() if applies))

    def _measure(self, ranks: Sequence[Step]) -> None:
        for kind in _kinds(self.trial):
            for name, first in ranks[0].state[kind].items():
                bounds = self.trial.bounds(first.dtype)
                bound = bounds.atol + bounds.rtol * largest(first)
                for rank, step in enumerate(ranks):
                    own = step.state[kind].get(name)
                    gap = 0.0 if own is first else math.inf if own is None else distance(own, first)
                    self._history.note(_quantity(kind, name), [rank], gap, bound)

    def _disagreement(self, ranks: Sequence[Step]) -> Verdict | None:
        for kind in _kinds(self.trial):
            first = ranks[0].state[kind]
            for rank, step in enumerate(ranks):
                found = Comparison(self.trial.bounds, "rank 0's", nan_equals_nan=True)
                for name in first | step.state[kind]:
                    if (own := step.state[kind].get(name)) is not first.get(name):
                        found.add(name, own, first.get(name), _PHRASES[kind])
                if found.mismatches:
                    self._first = _quantity(kind, found.mismatches[0].part.name), step.number
                    return placed(found.verdict(_STATE_FROM_A_SLICE), on_rank(self.trial, rank, step.number))
        return None


def _divergence(ranks: Sequence[Step]) -> Verdict | None:
    """NaN agrees with nothing. If only some ranks have it, that is a disagreement like any other."""
    for name in ranks[0].state["parameters"]:
        copies = [step.state["parameters"].get(name) for step in ranks]
        if all(each is not None and bool(each.isnan().any()) for each in copies):
            verdict = verdict_of(Diverged(f"The parameter `{name}`", "on all ranks"))
            return placed(verdict, f"In step {ranks[0].number}")
    return None


def _quantity(kind: Kind, name: str) -> str:
    return _PHRASES[kind].format(name).removeprefix("The ")


def _kinds(trial: Trial) -> list[Kind]:
    wanted = {
        "parameters": True,
        "optimizer": not mode_named(trial.setup.mode).local_steps,
        "buffers": trial.settings.get("buffers", False),
    }
    return [kind for kind in _PHRASES if wanted[kind]]
