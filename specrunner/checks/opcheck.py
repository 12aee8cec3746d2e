"""`opcheck`: `torch.library.opcheck` accepts the registered operator."""

from __future__ import annotations

from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket

from specrunner.core.results import Verdict, failed, passed
from specrunner.core.tolerances import Tolerance
from specrunner.runtime.comparison import bounds_for
from specrunner.runtime.errors import BuildError, describe, is_out_of_memory, op_code
from specrunner.runtime.nested import map_tensors
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import dtype_named
from specrunner.runtime.trial import Trial

_FAULTS = {
    "test_schema": "schema does not say truly which inputs it changes or returns",
    "test_autograd_registration": "backward is not registered as autograd needs it",
    "test_faketensor": "fake (meta) kernel is missing, or disagrees with the real one",
    "test_aot_dispatch_dynamic": "results cannot be traced for `torch.compile`, or change with it",
}
_LONGEST_MESSAGE = 1500


def check(trial: Trial) -> Verdict:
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
    test, error = next(iter(errors.items()))
    details = [f"{name}: {str(each).strip()[:_LONGEST_MESSAGE]}" for name, each in errors.items()]
    if any("autograd" in str(each) for each in errors.values()):
        details.append(
            "If the operator is not meant to have a gradient, give its inputs `requires_grad: false`."
        )
    fault = _FAULTS.get(test, f"{test} fails")
    return failed(f"The operator's {fault}: {describe(error)}", *details, kind="BadRegistration")


def _operator(subject: Subject) -> OpOverload[..., Any]:
    op = subject.model
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, OpOverloadPacket):
        if len(overloads := op.overloads()) > 1:
            choices = ", ".join(f"`torch.ops.{op}.{name}`" for name in overloads[:8])
            raise BuildError(f"`opcheck` needs one overload of `{op}`. Write one of {choices}.")
        op = getattr(op, overloads[0])
    if not isinstance(op, OpOverload) or subject.setup.call:
        raise BuildError(
            "`opcheck` needs a registered operator, with no formula or `call` around it.",
            "Name a function under `@torch.library.custom_op`, or one such as `torch.ops.aten.sin.default`.",
        )
    return op


def _arguments(subject: Subject, operator: OpOverload[..., Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """opcheck makes leaves of the arguments, and autograd lets no op write to a leaf that has a gradient."""
    parameters = operator._schema.arguments
    written = {each.name for each in parameters if each.alias_info and each.alias_info.is_write}

    def passed_as(name: str | None, value: Any) -> Any:
        return map_tensors(lambda _, tensor: tensor.detach(), value, "") if name in written else value

    names = iter(each.name for each in parameters)
    args = tuple(passed_as(next(names, None), value) for value in subject.arguments.inputs.values())
    return args, {name: passed_as(name, value) for name, value in subject.arguments.options.items()}


def _tolerance(trial: Trial) -> dict[str, Any]:
    dtype = trial.setup.dtype
    if trial.check.tolerance(dtype) == Tolerance():
        return {}
    bounds = bounds_for(trial.check, dtype, dtype_named(dtype))
    # opcheck falls back on its defaults when either bound is zero.
    return {"rtol": bounds.rtol or 1e-300, "atol": bounds.atol or 1e-300}
