"""`raises`: constructing or calling the op, or its backward, raises the stated exception."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specrunner.core.findings import Finding, Raised
from specrunner.core.results import Status, Verdict, passed, verdict_of
from specrunner.core.training import Failure
from specrunner.core.wording import suggestion
from specrunner.runtime.backward import random_backward
from specrunner.runtime.errors import (
    BuildError,
    OpRaised,
    describe,
    is_out_of_memory,
    message_of,
    stack,
    type_names,
)
from specrunner.runtime.trial import Trial
from specrunner.training.evaluation import BaseEvaluator


@dataclass(frozen=True)
class NothingRaised(Finding):
    """The op finished."""

    kind = "NothingRaised"
    settings: Mapping[str, Any]

    def headline(self) -> str:
        return f"Expected {expectation(self.settings)}, but nothing was raised."


@dataclass(frozen=True)
class WrongException(Finding):
    """The op raised another exception than the stated one."""

    kind = "WrongException"
    settings: Mapping[str, Any]
    raised: Raised

    def headline(self) -> str:
        return (
            f"Expected {expectation(self.settings)}, but the {self.raised.stage} raised {self.raised.error}"
        )

    def details(self) -> Iterable[str]:
        return self.raised.stack


def check(trial: Trial) -> Verdict:
    """Builds the op and runs its forward and backward, expecting the exception from one of them."""
    try:
        subject = trial.subject()
        random_backward(subject, subject.forward(subject.arguments))
    except OpRaised as raised:
        error = raised.error
        expected = is_expected(trial.settings, type_names(error), message_of(error))
        if is_out_of_memory(error) and not (expected and _is_about_memory(trial.settings)):
            raise
        if expected:
            found = Raised(raised.stage, describe(error))
            return passed(found.headline(), finding=found)
        _refuse_misspelt_type(trial.settings)
        return verdict_of(WrongException(trial.settings, Raised(raised.stage, describe(error), stack(error))))
    _refuse_misspelt_type(trial.settings)
    return verdict_of(NothingRaised(trial.settings))


class Evaluator(BaseEvaluator):
    """Expects the exception to stop the training."""

    def verdict(self, reports: Sequence[Any]) -> Verdict:
        return verdict_of(NothingRaised(self.trial.settings))

    def verdict_on(self, failure: Failure) -> Verdict:
        settings, verdict = self.trial.settings, failure.verdict
        if failure.type_names and is_expected(settings, failure.type_names, failure.message):
            return passed(verdict.headline, finding=verdict.finding)
        if not failure.type_names or verdict.status is not Status.FAILED:
            return verdict
        headline = f"Expected {expectation(settings)}. {verdict.headline}"
        return dataclasses.replace(verdict, headline=headline, kind=WrongException.kind, finding=None)


def _is_about_memory(settings: Mapping[str, Any]) -> bool:
    """A failed allocation is a `RuntimeError` too, but seldom the one that was meant."""
    return "message" in settings or "Memory" in settings["type"]


def _refuse_misspelt_type(settings: Mapping[str, Any]) -> None:
    """As a failure, it would pass for a `known_failure` for ever. Another unknown name may yet be loaded."""
    name, known = settings.get("type", "Exception").rpartition(".")[2], set(_names_under(BaseException))
    if name not in known and (hint := suggestion(name, known, closeness=0.9)):
        raise BuildError(f"No exception is called `{name}`.{hint}")


def _names_under(kind: type[BaseException]) -> Iterator[str]:
    yield from (kind.__name__, kind.__name__.lstrip("_"))
    for child in kind.__subclasses__():
        yield from _names_under(child)


def is_expected(settings: Mapping[str, Any], names: Collection[str], message: str) -> bool:
    """Whether an exception with these class names and this message is the stated one."""
    # `torch.linalg.LinAlgError` calls itself `_LinAlgError`.
    public = [name.lstrip("_") for name in names]
    right_type = "type" not in settings or settings["type"].rpartition(".")[2].lstrip("_") in public
    return right_type and settings.get("message", "") in message


def expectation(settings: Mapping[str, Any]) -> str:
    """The stated exception in words."""
    kind: str = settings.get("type", "an exception")
    return f'{kind} with "{settings["message"]}" in its message' if "message" in settings else kind
