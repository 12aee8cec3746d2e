"""The two halves of a check that judges training.

Its module may offer a `Witness`, which runs on every rank, and a `Judge`, which runs in the referee, outside
the ranks' process group. Neither calls a collective. For a half that it leaves out, the class here serves.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from specrunner.checks.trial import Trial, code_of
from specrunner.checks.verdicts import errored
from specrunner.model.results import Status, Verdict
from specrunner.model.setups import RANK_PROCESS_MODES
from specrunner.model.trainings import Failure
from specrunner.parallel.failures import placed
from specrunner.parallel.records import Kind, Step

if TYPE_CHECKING:
    from specrunner.parallel.rank import Rank
    from specrunner.parallel.training import Training


class BaseWitness:
    shares_training = True
    """False for one that only looks at runs of its own."""
    records: frozenset[Kind] = frozenset()
    """What its judge must see of each step."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def watch_gradients(self, training: Training, number: int) -> None:
        """Called within a step of the shared training, once gradients are exchanged."""

    def watch(self, training: Training, number: int) -> None:
        """Called after each step of the shared training."""

    def report(self, rank: Rank) -> Any:
        """Called after the shared training. It may ask the rank for further runs."""
        return None


class BaseJudge:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def see(self, ranks: Sequence[Step]) -> None:
        """Called with each step that is recorded. It must keep no tensors."""

    def verdict(self, findings: Sequence[Any]) -> Verdict:
        """From what each rank's witness reported, which here is a verdict of its own."""
        if not all(isinstance(finding, Verdict) for finding in findings):
            return errored(f"The check `{self.trial.check.name}` has no `Witness` or `Judge` with a verdict.")
        order = (Status.ERROR, Status.FAILED, Status.SKIPPED, Status.PASSED)
        rank = min(range(len(findings)), key=lambda each: order.index(findings[each].status))
        worst: Verdict = findings[rank]
        return placed(worst, on_rank(self.trial, rank)) if worst.status is Status.FAILED else worst

    def verdict_on(self, failure: Failure) -> Verdict:
        """For a training that stopped."""
        return failure.verdict


def witness_for(trial: Trial) -> BaseWitness:
    return getattr(code_of(trial.check), "Witness", BaseWitness)(trial)


def judge_for(trial: Trial) -> BaseJudge:
    return getattr(code_of(trial.check), "Judge", BaseJudge)(trial)


def on_rank(trial: Trial, rank: int, step: int = 0) -> str:
    """Such as `On rank 1, in step 2`, as far as it says anything."""
    if trial.setup.mode not in RANK_PROCESS_MODES:
        return f"In step {step}" if step else ""
    return f"On rank {rank}, in step {step}" if step else f"On rank {rank}"
