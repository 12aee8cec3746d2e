"""`ranks_agree`: parameters and optimizer state are the same on all ranks after each synchronisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from specrunner.core.results import Verdict, failed, passed
from specrunner.core.tolerances import Bounds
from specrunner.runtime.comparison import Comparison, least_precise, written_bounds
from specrunner.runtime.tensors import is_inexact, not_finite
from specrunner.runtime.trial import Trial
from specrunner.training.evaluation import BaseEvaluator
from specrunner.training.modes import mode_named
from specrunner.training.rank import RankRecorder, on_rank, placed
from specrunner.training.records import Kind, Step

_SUBJECTS: dict[Kind, str] = {
    "parameters": "The parameter {}",
    "optimizer": "The optimizer's {}",
    "buffers": "The buffer {}",
}
_ROUNDINGS = 4
_STATE_FROM_A_SLICE = (
    "State that is computed from one rank's slice must be reduced over the ranks, or broadcast."
)


class Recorder(RankRecorder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.records = frozenset(_kinds(trial))


class Evaluator(BaseEvaluator):
    _verdict: Verdict | None = None

    def see(self, ranks: Sequence[Step]) -> None:
        if self._verdict is None and ranks[0].synchronised:
            self._verdict = self._divergence(ranks[0]) or self._disagreement(ranks)

    def verdict(self, findings: Sequence[Any]) -> Verdict:
        mode = mode_named(self.trial.setup.mode)
        notes = {
            "There is only one rank.": len(findings) == 1,
            "Each rank's optimizer has state of its own in this mode, which was left out.": mode.local_steps,
            "Each shard lives on one rank, so only what is not sharded could differ.": mode.sharded,
        }
        return self._verdict or passed(notes=tuple(note for note, applies in notes.items() if applies))

    def _divergence(self, step: Step) -> Verdict | None:
        for name, parameter in step.state["parameters"].items():
            if bool(parameter.isnan().any()):
                headline = f"The parameter `{name}` is not finite in {not_finite(name, parameter)}."
                verdict = failed(headline, "NaN agrees with nothing.", kind="NotFinite")
                return placed(verdict, on_rank(self.trial, 0, step.number))
        return None

    def _disagreement(self, ranks: Sequence[Step]) -> Verdict | None:
        for kind in _kinds(self.trial):
            first = ranks[0].state[kind]
            for rank, step in enumerate(ranks):
                found = Comparison(self._bounds, "rank 0's", nan_equals_nan=True)
                for name in first | step.state[kind]:
                    if (own := step.state[kind].get(name)) is not first.get(name):
                        found.add(name, own, first.get(name), _SUBJECTS[kind])
                if found.mismatches:
                    return placed(found.verdict(_STATE_FROM_A_SLICE), on_rank(self.trial, rank, step.number))
        return None

    def _bounds(self, *dtypes: torch.dtype) -> Bounds:
        """Ranks do the same sums, so they owe each other more than a single run does: a drift only grows."""
        written, dtype = (
            written_bounds(self.trial.check, self.trial.setup.dtype, *dtypes),
            least_precise(*dtypes),
        )
        if written != Bounds() or not is_inexact(dtype):
            return written
        return Bounds(_ROUNDINGS * torch.finfo(dtype).eps, 0.0)


def _kinds(trial: Trial) -> list[Kind]:
    wanted = {
        "parameters": True,
        "optimizer": not mode_named(trial.setup.mode).local_steps,
        "buffers": trial.settings.get("buffers", False),
    }
    return [kind for kind in _SUBJECTS if wanted[kind]]
