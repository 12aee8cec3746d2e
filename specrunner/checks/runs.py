"""`runs`: forward and backward finish, and all results are finite."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specrunner.core.findings import Detached, Finding, NotFinite
from specrunner.core.results import Verdict, passed, verdict_of
from specrunner.runtime.backward import differentiable_outputs, random_backward
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nan_origin import origin_of
from specrunner.runtime.nested import contents, tensors_in
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import is_inexact, not_finite
from specrunner.runtime.trial import Trial
from specrunner.training.failures import placed
from specrunner.training.loop import Training
from specrunner.training.rank import Rank, RankRecorder
from specrunner.training.state import state_of

_GRADIENT = "The gradient for `{}`"
_PLAIN = (Tensor, Number, np.ndarray, np.generic, str, bytes, Enum, torch.dtype, torch.device)


@dataclass(frozen=True)
class UnusedParameters(Finding):
    """No gradient reaches some trainable parameters."""

    kind = "NoGradient"
    unused: list[str]
    total: int

    def headline(self) -> str:
        first = ", ".join(self.unused[:6])
        return f"No gradient reaches {len(self.unused)} of {self.total} parameters: {first}."

    def details(self) -> Iterator[str]:
        if len(self.unused) > 6:
            yield f"All of them: {', '.join(self.unused)}."
        yield "The forward does not use them, or detaches them."


def check(trial: Trial) -> Verdict:
    """Runs a forward and a backward, and looks for NaN and infinity in the results."""
    subject = trial.subject()
    output = subject.forward()
    results = contents(output, "output")
    if problem := _first_not_finite("`{}`", results):
        return _with_origin(problem, subject, Subject.forward)
    unseen = [f"`{name}` is a {type(each).__name__}" for name, each in results.items() if _is_opaque(each)]
    notes = tuple(f"{each}, which was not looked into." for each in unseen[:3])
    if not trial.settings.get("backward", True):
        return passed(notes=notes)
    wants_gradients = trial.settings.get("backward") or trial.settings.get("every_parameter")
    if subject.saved and not wants_gradients and not differentiable_outputs(output):
        return passed(notes=(*notes, "The saved model computes no gradients, so no backward ran."))
    if subject.variables() and all(each is None or _is_opaque(each) for each in results.values()):
        cause = unseen[0] if unseen else "the op returns nothing"
        raise BuildError(
            f"Nothing was checked: {cause}, so no backward can run.",
            "Pick a tensor with `call:`, or write `runs: {backward: false}` to see only that it finishes.",
        )
    gradients = random_backward(subject, output)
    if not gradients and subject.variables() and _has_floating_tensor(output):
        return verdict_of(
            Detached("output"), "If the op is not meant to have a gradient, write `runs: {backward: false}`."
        )
    if problem := _first_not_finite(_GRADIENT, gradients, "grad."):
        return _with_origin(problem, subject, lambda each: random_backward(each, each.forward()))
    if trial.settings.get("every_parameter"):
        trainable = [name for name, parameter in subject.parameters().items() if parameter.requires_grad]
        return dataclasses.replace(_every_parameter(trainable, gradients), notes=notes)
    return passed(notes=notes)


def _with_origin(problem: Verdict, subject: Subject, run: Callable[[Subject], Any]) -> Verdict:
    return dataclasses.replace(problem, details=(*problem.details, *origin_of(subject, run)))


def _is_opaque(value: Any) -> bool:
    """Whether it may hold numbers that we cannot reach."""
    return not (value is None or isinstance(value, _PLAIN))


class Recorder(RankRecorder):
    """Looks for NaN and infinity in each step's output, loss, gradients and parameters."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.shares_training = trial.settings.get("backward", True)
        self._problem: Verdict | None = None
        self._reached: dict[str, bool] = {}

    def watch(self, training: Training, number: int) -> None:
        gradients = {name: training.mode.whole(each) for name, each in training.gradients().items()}
        parameters = state_of(training, frozenset({"parameters"}))["parameters"]
        self._reached |= dict.fromkeys(gradients, True)
        results = contents(training.output, "output")
        if training.last and training.last.size:
            results["loss"] = training.loss
        self._problem = self._problem or _in_step(
            number,
            _first_not_finite("`{}`", results)
            or _first_not_finite(_GRADIENT, gradients, "grad.")
            or _first_not_finite("The parameter `{}`", parameters),
        )

    def report(self, rank: Rank) -> Verdict:
        if not self.shares_training:
            return _forwards_only(rank)
        if self._problem:
            return self._problem
        updater = rank.shared.updater
        if self.trial.settings.get("every_parameter") or (updater and not self._reached):
            return _every_parameter(updater.parameters if updater else (), self._reached)
        return passed()


def _forwards_only(rank: Rank) -> Verdict:
    training, problem = rank.start(), None
    for number in range(1, rank.steps + 1):
        for part in rank.begin_step(training, number):
            outputs = contents(training.predict(part), "output")
            problem = problem or _in_step(number, _first_not_finite("`{}`", outputs))
    return problem or passed(notes=training.mode.notes)


def _in_step(number: int, problem: Verdict | None) -> Verdict | None:
    return problem and placed(problem, f"In step {number}")


def _first_not_finite(phrase: str, values: Mapping[str, Any], prefix: str = "") -> Verdict | None:
    for name, value in values.items():
        if where := not_finite(prefix + name, value):
            return verdict_of(NotFinite(phrase.format(name), where))
    return None


def _every_parameter(trainable: Iterable[str], gradients: Mapping[str, object]) -> Verdict:
    names = list(trainable)
    if not names:
        raise BuildError("`every_parameter` has nothing to check: the op has no trainable parameter.")
    unused = [f"`{name}`" for name in names if gradients.get(name) is None]
    return verdict_of(UnusedParameters(unused, len(names))) if unused else passed()


def _has_floating_tensor(output: Any) -> bool:
    return any(is_inexact(tensor.dtype) for tensor in tensors_in(output, "output").values())
