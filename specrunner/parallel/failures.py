"""From an exception in training to the failure that checks judge."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from specrunner.build.errors import OpRaised
from specrunner.checks.verdicts import from_exception, is_out_of_memory
from specrunner.model.results import INTERNAL_ERROR, Status, Verdict
from specrunner.model.trainings import Failure


class Stopped(Exception):
    """Training cannot go on, though the code under test raised nothing."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.headline)
        self.verdict = verdict


class Explained(OpRaised):
    """An exception of torch's whose cause we can name better than it does."""

    def __init__(self, raised: OpRaised, headline: str) -> None:
        super().__init__(raised.stage, raised.error)
        self.headline = headline


def type_names(error: BaseException) -> list[str]:
    """The exception's class and its bases. Names are enough, and spare the author an import path."""
    return [kind.__name__ for kind in type(error).__mro__ if issubclass(kind, BaseException)]


def failure_of(error: BaseException, where: str, hints: Iterable[str] = ()) -> Failure:
    """`where` opens the headline, as in `On rank 1, in step 2`."""
    verdict = error.verdict if isinstance(error, Stopped) else from_exception(error)
    if isinstance(error, Explained):
        verdict = dataclasses.replace(
            verdict, headline=error.headline, details=(verdict.headline, *verdict.details)
        )
    if verdict.kind not in (INTERNAL_ERROR, "SpecError"):
        verdict = placed(verdict, where, *hints)
    if isinstance(error, OpRaised) and (verdict.status is Status.FAILED or is_out_of_memory(error.error)):
        return Failure(verdict, tuple(type_names(error.error)), str(error.error))
    return Failure(verdict)


def _uncapitalised(sentence: str) -> str:
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def placed(verdict: Verdict, where: str, *hints: str) -> Verdict:
    headline = f"{where}: {_uncapitalised(verdict.headline)}" if where else verdict.headline
    return dataclasses.replace(verdict, headline=headline, details=(*hints, *verdict.details))
