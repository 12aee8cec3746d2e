"""`expect`: a value is as stated."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.build.errors import BuildError, op_code, suggestion
from specrunner.build.nested import map_tensors, tensors_in
from specrunner.build.subject import Subject
from specrunner.checks.backward import differentiable_outputs, send_back
from specrunner.checks.expectations import judge_expectations
from specrunner.checks.trial import Trial
from specrunner.model.results import Verdict
from specrunner.model.values import Computed
from specrunner.parallel.rank import Rank
from specrunner.parallel.roles import BaseWitness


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
    if _mentions("grad", trial.settings):
        results["grad"] = Gradients(subject.arguments.named, _gradients_of_sum(subject, output))
    named = subject.arguments.named
    verdict = judge_expectations(trial.check, subject.values, named | results, before | results)
    hidden = (
        f"In `expect`, `{name}` is not your value of that name, but what the case produced. Rename the value."
        for name in results
        if name in named and verdict.status.is_bad and _mentions(name, trial.settings)
    )
    return dataclasses.replace(verdict, details=(*verdict.details, *hidden))


class Witness(BaseWitness):
    """Sees the module after training, and the inputs, output, loss and gradients of the last step."""

    def report(self, rank: Rank) -> Verdict:
        training, settings = rank.shared, self.trial.settings
        subject, last, parallel = training.subject, training.last, self.trial.setup.parallel
        assert last is not None
        known = {"rank": rank.seat.rank, "world_size": parallel.world_size if parallel else 1}
        results = {"output": training.output, "model": subject.model, "loss": training.loss}
        if self.trial.setup.mode == "data_parallel":
            results["replica"] = training.mode.replicas()[-1]
        with training.mode.unwrapped():
            if not training.has_output and ("of" not in settings or _mentions("output", settings)):
                with op_code("forward"):
                    results["output"] = subject.invoke(last.copies())
            tensors = last.drawn.tensors() | subject.parameters()
            gradients = {name: each.grad for name, each in tensors.items() if each.requires_grad}
            results["grad"] = Gradients(last.drawn.named, gradients)
            after, before = (known | each.named | results for each in (training.arguments, last.drawn))
            return judge_expectations(self.trial.check, subject.values, after, before)


def _mentions(word: str, settings: Mapping[str, Any]) -> bool:
    """An attribute counts too: `x.grad` needs a backward, as `grad.x` does."""
    equals = settings.get("equals")
    formulas = (settings.get("of"), equals.formula if isinstance(equals, Computed) else None)
    return any(formula and re.search(rf"\b{word}\b", formula.code) for formula in formulas)


def _gradients_of_sum(subject: Subject, output: Any) -> dict[str, Tensor | None]:
    outputs = differentiable_outputs(output)
    if not outputs:
        return dict.fromkeys(subject.variables())
    return send_back(subject, outputs, {name: torch.ones_like(tensor) for name, tensor in outputs.items()})
