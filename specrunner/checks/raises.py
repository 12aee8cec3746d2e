"""`raises`: constructing or calling the op, or its backward, raises the stated exception."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from specrunner.build.errors import OpRaised, describe, stack
from specrunner.checks.backward import random_backward
from specrunner.checks.trial import Trial
from specrunner.checks.verdicts import failed, is_out_of_memory, passed
from specrunner.model.results import Status, Verdict
from specrunner.model.trainings import Failure
from specrunner.parallel.failures import type_names
from specrunner.parallel.roles import BaseJudge


def check(trial: Trial) -> Verdict:
    try:
        subject = trial.subject()
        random_backward(subject, subject.forward(subject.arguments))
    except OpRaised as raised:
        error = raised.error
        if is_expected(trial.settings, type_names(error), str(error)):
            return passed(f"The {raised.stage} raised {describe(error)}")
        if is_out_of_memory(error):
            raise
        headline = f"Expected {expectation(trial.settings)}, but the {raised.stage} raised {describe(error)}"
        return failed(headline, *stack(error), kind="WrongException")
    return _nothing_raised(trial.settings)


class Judge(BaseJudge):
    def verdict(self, findings: Sequence[Any]) -> Verdict:
        return _nothing_raised(self.trial.settings)

    def verdict_on(self, failure: Failure) -> Verdict:
        settings, verdict = self.trial.settings, failure.verdict
        if failure.type_names and is_expected(settings, failure.type_names, failure.message):
            return passed(verdict.headline)
        if not failure.type_names or verdict.status is not Status.FAILED:
            return verdict
        headline = f"Expected {expectation(settings)}. {verdict.headline}"
        return failed(headline, *verdict.details, kind="WrongException")


def _nothing_raised(settings: Mapping[str, Any]) -> Verdict:
    return failed(f"Expected {expectation(settings)}, but nothing was raised.", kind="NothingRaised")


def is_expected(settings: Mapping[str, Any], names: Collection[str], message: str) -> bool:
    right_type = "type" not in settings or settings["type"].rpartition(".")[2] in names
    return right_type and settings.get("message", "") in message


def expectation(settings: Mapping[str, Any]) -> str:
    kind: str = settings.get("type", "an exception")
    return f'{kind} with "{settings["message"]}" in its message' if "message" in settings else kind
