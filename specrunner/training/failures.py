"""Turns what stopped a training into a verdict that names the rank and the step."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from specrunner.core.modes import RANK_PROCESS_MODES
from specrunner.core.results import INTERNAL_ERROR, SPEC_ERROR, Status, Verdict
from specrunner.core.training import Failure, ranks_named
from specrunner.runtime.errors import (
    Explained,
    OpRaised,
    Stopped,
    from_exception,
    is_out_of_memory,
    message_of,
    type_names,
)
from specrunner.runtime.trial import Trial


def on_rank(trial: Trial, rank: int, step: int = 0) -> str:
    """Such as `On rank 1, in step 2`. A mode without ranks leaves out the rank, and step 0 the step."""
    if trial.setup.mode not in RANK_PROCESS_MODES:
        return f"In step {step}" if step else ""
    return f"On rank {rank}, in step {step}" if step else f"On rank {rank}"


def on_ranks(trial: Trial, ranks: Sequence[int], step: int = 0) -> str:
    """The same for several ranks. What all ranks share says nothing about which of them is at fault."""
    parallel = trial.setup.parallel
    if len(ranks) == 1 or not parallel or parallel.mode not in RANK_PROCESS_MODES:
        return on_rank(trial, ranks[0], step)
    where = "Over all ranks" if len(ranks) == parallel.world_size else f"On {ranks_named(ranks)}"
    return f"{where}, in step {step}" if step else where


def failure_of(error: BaseException, where: str, hints: Iterable[str] = ()) -> Failure:
    """Why an exception stopped a training. `where` is such as `On rank 1, in step 2`."""
    if isinstance(error, OpRaised) and isinstance(error.error, Stopped):
        # It was raised in a closure, inside the optimizer's step.
        error = error.error
    verdict = error.verdict if isinstance(error, Stopped) else from_exception(error)
    if isinstance(error, Explained):
        verdict = dataclasses.replace(
            verdict, headline=error.headline, details=(verdict.headline, *verdict.details)
        )
    if verdict.kind not in (INTERNAL_ERROR, SPEC_ERROR):
        verdict = placed(verdict, where, *hints)
    if isinstance(error, OpRaised) and (verdict.status is Status.FAILED or is_out_of_memory(error.error)):
        return Failure(verdict, tuple(type_names(error.error)), message_of(error.error))
    return Failure(verdict)


def _uncapitalised(sentence: str) -> str:
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def placed(verdict: Verdict, where: str, *hints: str) -> Verdict:
    """The verdict with `where` before its headline, and `hints` before its details."""
    headline = f"{where}: {_uncapitalised(verdict.headline)}" if where else verdict.headline
    return dataclasses.replace(verdict, headline=headline, details=(*hints, *verdict.details))
