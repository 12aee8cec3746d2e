"""`opcheck`: `torch.library.opcheck` accepts the registered operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from specrunner.core.findings import Finding
from specrunner.core.results import Verdict, passed, verdict_of
from specrunner.core.tolerances import UNWRITTEN
from specrunner.runtime.errors import BuildError, describe, is_out_of_memory, op_code
from specrunner.runtime.nested import map_tensors
from specrunner.runtime.subject import Subject
from specrunner.runtime.torch_internals import Overload, overloads_of, schema_of
from specrunner.runtime.trial import Trial

_FAULTS = {
    "test_schema": "schema does not say truly which inputs it changes or returns",
    "test_autograd_registration": "backward is not registered as autograd needs it",
    "test_faketensor": "fake (meta) kernel is missing, or disagrees with the real one",
    "test_aot_dispatch_dynamic": "results cannot be traced for `torch.compile`, or change with it",
}
_LONGEST_MESSAGE = 1500


@dataclass(frozen=True)
class BadRegistration(Finding):
    """What each of opcheck's tests raised."""

    kind = "BadRegistration"
    errors: Mapping[str, Exception]

    def headline(self) -> str:
        test, error = next(iter(self.errors.items()))
        return f"The operator's {_FAULTS.get(test, f'{test} fails')}: {describe(error)}"

    def details(self) -> Iterator[str]:
        yield from (f"{name}: {str(each).strip()[:_LONGEST_MESSAGE]}" for name, each in self.errors.items())
        if any("autograd" in str(each) for each in self.errors.values()):
            yield "If the operator is not meant to have a gradient, give its inputs `requires_grad: false`."


def check(trial: Trial) -> Verdict:
    """Runs all of opcheck's tests on the operator with the test's arguments."""
    subject = trial.subject()
    operator = _operator(subject)
    args, kwargs = _arguments(subject, operator)
    # A plain call comes first, so that a wrong argument is blamed on the spec and not on a registration.
    subject.forward()
    with op_code("check by `torch.library.opcheck`"):
        results: dict[str, Any] = torch.library.opcheck(
            operator, args, kwargs, raise_exception=False, **_tolerance(trial)
        )
    errors = {test: error for test, error in results.items() if isinstance(error, Exception)}
    if not errors:
        return passed()
    for error in filter(is_out_of_memory, errors.values()):
        raise error
    return verdict_of(BadRegistration(errors))


def _operator(subject: Subject) -> Overload:
    overloads = overloads_of(subject.model)
    if len(overloads) > 1:
        choices = ", ".join(f"`torch.ops.{overload}`" for overload in overloads[:8])
        raise BuildError(f"`opcheck` needs one overload of `{subject.model}`. Write one of {choices}.")
    if not overloads or subject.setup.call:
        raise BuildError(
            "`opcheck` needs a registered operator, with no formula or `call` around it.",
            "Name a function under `@torch.library.custom_op`, or one such as `torch.ops.aten.sin.default`.",
        )
    return overloads[0]


def _arguments(subject: Subject, operator: Overload) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """opcheck makes leaves of the arguments, and autograd lets no op write to a leaf that has a gradient."""
    parameters = schema_of(operator).arguments
    written = {each.name for each in parameters if each.alias_info and each.alias_info.is_write}

    def passed_as(name: str | None, value: Any) -> Any:
        return map_tensors(lambda _, tensor: tensor.detach(), value, "") if name in written else value

    names = iter(each.name for each in parameters)
    args = tuple(passed_as(next(names, None), value) for value in subject.arguments.inputs.values())
    return args, {name: passed_as(name, value) for name, value in subject.arguments.options.items()}


def _tolerance(trial: Trial) -> dict[str, Any]:
    bounds = trial.check.bounds(trial.setup, trial.setup.dtype)
    if bounds.written == UNWRITTEN:
        return {}
    # opcheck falls back on its defaults when either bound is zero.
    return {"rtol": bounds.rtol or 1e-300, "atol": bounds.atol or 1e-300}
