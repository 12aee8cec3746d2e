"""`expect`: a value is as stated."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.build.errors import BuildError, suggestion
from specrunner.build.nested import map_tensors, tensors_in
from specrunner.build.subject import Subject
from specrunner.checks.backward import differentiable_outputs, send_back
from specrunner.checks.expectations import judge_expectations
from specrunner.checks.trial import Trial
from specrunner.model.results import Verdict
from specrunner.model.values import Computed


class Gradients:
    """What formulas know as `grad`: `grad.x`, or `grad["fc.weight"]` for a name with dots."""

    def __init__(self, arguments: Mapping[str, Any], gradients: Mapping[str, Tensor | None]) -> None:
        # An argument that holds several tensors has gradients of the same structure.
        self.__gradients = dict(gradients) | {
            name: map_tensors(lambda full, _: gradients.get(full), value, name)
            for name, value in arguments.items()
            if any(full in gradients for full in tensors_in(value, name))
        }

    def __getitem__(self, name: str) -> Any:
        if name in self.__gradients:
            return self.__gradients[name]
        inside = {
            full.removeprefix(f"{name}."): gradient
            for full, gradient in self.__gradients.items()
            if full.startswith(f"{name}.")
        }
        if inside:
            return Gradients({}, inside)
        known = ", ".join(list(self.__gradients)[:12]) or "nothing"
        raise BuildError(
            f"`grad` has no `{name}`.{suggestion(str(name), self.__gradients)}",
            f"It holds the gradients of what has `requires_grad`: {known}.",
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def check(trial: Trial) -> Verdict:
    subject = trial.subject()
    # `equals` sees the arguments as they were drawn, or an in-place op would be compared with itself.
    before = subject.arguments.copies().named if "equals" in trial.settings else {}
    output = subject.forward(subject.arguments)
    results = {"output": output, "model": subject.model}
    if mentions_gradients(trial.settings):
        results["grad"] = Gradients(subject.arguments.named, _gradients_of_sum(subject, output))
    return judge_expectations(
        trial.check, subject.values, subject.arguments.named | results, before | results
    )


def mentions_gradients(settings: Mapping[str, Any]) -> bool:
    """Whether a formula has `grad`, or an attribute such as `x.grad`, which also needs a backward."""
    equals = settings.get("equals")
    formulas = (settings.get("of"), equals.formula if isinstance(equals, Computed) else None)
    return any(formula and re.search(r"\bgrad\b", formula.code) for formula in formulas)


def _gradients_of_sum(subject: Subject, output: Any) -> dict[str, Tensor | None]:
    outputs = differentiable_outputs(output)
    if not outputs:
        return dict.fromkeys(subject.variables())
    return send_back(subject, outputs, {name: torch.ones_like(tensor) for name, tensor in outputs.items()})
