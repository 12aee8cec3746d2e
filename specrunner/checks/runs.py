"""`runs`: forward and backward finish, and all results are finite."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from specrunner.build.dtypes import is_inexact
from specrunner.build.errors import BuildError
from specrunner.build.nested import leaves, tensors_in
from specrunner.checks.backward import random_backward
from specrunner.checks.entries import not_finite
from specrunner.checks.trial import Trial
from specrunner.checks.verdicts import failed, passed
from specrunner.model.results import Verdict


def check(trial: Trial) -> Verdict:
    subject = trial.subject()
    output = subject.forward()
    for name, leaf in leaves(output, "output"):
        if where := not_finite(name, leaf):
            return failed(f"`{name}` is not finite in {where}.", kind="NotFinite")
    if not trial.settings.get("backward", True):
        return passed()
    gradients = random_backward(subject, output)
    if not gradients and subject.variables() and _has_floating_tensor(output):
        return failed(
            "The output is cut off from the graph, so no backward can run.",
            "If the op is not meant to have a gradient, write `runs: {backward: false}`.",
            kind="NoGradient",
        )
    for name, gradient in gradients.items():
        if where := not_finite(f"grad.{name}", gradient):
            return failed(f"The gradient for `{name}` is not finite in {where}.", kind="NotFinite")
    if trial.settings.get("every_parameter"):
        trainable = [name for name, parameter in subject.parameters().items() if parameter.requires_grad]
        return judge_every_parameter(trainable, gradients)
    return passed()


def judge_every_parameter(trainable: Iterable[str], gradients: Mapping[str, Tensor | None]) -> Verdict:
    names = list(trainable)
    if not names:
        raise BuildError("`every_parameter` has nothing to check: the op has no trainable parameter.")
    if unused := [f"`{name}`" for name in names if gradients.get(name) is None]:
        return failed(
            f"No gradient reaches {len(unused)} of {len(names)} parameters: {', '.join(unused[:6])}.",
            *([f"All of them: {', '.join(unused)}."] if len(unused) > 6 else []),
            "The forward does not use them, or detaches them.",
            kind="NoGradient",
        )
    return passed()


def _has_floating_tensor(output: Any) -> bool:
    return any(is_inexact(tensor.dtype) for tensor in tensors_in(output, "output").values())
