"""`gradcheck`: the backward agrees with finite differences, for inputs and module parameters."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from specrunner import gradients
from specrunner.core.findings import WrongGradient
from specrunner.core.results import Verdict, errored, passed, verdict_of
from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError, OpRaised, blame
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial
from specrunner.training.modes.data_parallel import through_replicas


def check(trial: Trial) -> Verdict:
    """Checks the first derivatives."""
    return examine(trial, gradients.check_gradients)


def examine(trial: Trial, method: Callable[..., gradients.GradientResult]) -> Verdict:
    """Builds the op, runs one of the two gradient checks on it, and turns the result into a verdict."""
    settings = _settings(trial)
    subject = trial.subject()
    subject.move_off_constants()
    operands = _operands(subject, trial.settings.get("wrt"))
    names = [operand.name for operand in operands]
    is_split = trial.setup.mode == "data_parallel"
    invoke, notes = through_replicas(subject, trial.devices) if is_split else (subject.invoke, ())
    outputs = gradients.OutputTensors()

    def call(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        given = dict(zip(names, tensors, strict=True))
        subject.output = invoke(subject.arguments.map(given.get))
        return outputs(subject.output)

    function = gradients.ModuleFunction(call, gradients.Slots(subject.modules().values(), operands))
    subject.seed_call()
    try:
        result = method(function, operands, settings)
    except (BuildError, OpRaised):
        raise
    except Exception as error:
        if (stage := _stage_of(error)) is None:
            raise
        raise blame(error, stage) from error
    fields: dict[str, Any] = {"data": {"gradient": result.to_json()}, "notes": (*notes, *result.notes)}
    if result.verdict == "failed":
        return verdict_of(WrongGradient(result.headline, result.details, result.strided), **fields)
    if result.verdict == "undecided":
        return errored(result.headline, *result.details, kind="Undecided", **fields)
    return passed(result.headline, *result.details, **fields)


def _settings(trial: Trial) -> gradients.Settings:
    tolerance = trial.check.tolerance(trial.setup.dtype)
    written: dict[str, Any] = {key: value for key, value in trial.settings.items() if key != "wrt"}
    seed = derived_seed(trial.setup.seed, "<probes>", trial.draw)
    now, seconds = time.monotonic(), trial.setup.timeout
    # The timeout is for all draws together.
    deadlines = gradients.Deadlines(now + 0.6 * seconds / trial.setup.repeat, now + 0.9 * seconds)
    return gradients.Settings(tolerance.rtol, tolerance.atol, seed=seed, deadlines=deadlines, **written)


def _operands(subject: Subject, wrt: Sequence[str] | None) -> list[gradients.Operand]:
    tensors = subject.tensors()
    chosen = (
        set(subject.variables()) if wrt is None else {full for name in wrt for full in _select(name, tensors)}
    )
    passed = subject.arguments.tensors()
    return [
        gradients.Operand(name, tensor, name in chosen, name in subject.values.symmetric, name not in passed)
        for name, tensor in (tensors | subject.buffers()).items()
    ]


def _select(name: str, tensors: Mapping[str, Tensor]) -> list[str]:
    """The tensors that a name under `wrt` stands for: one, or all inside a list, a dict or a layer."""
    inside = [full for full in tensors if full == name or full.startswith((f"{name}.", f"{name}["))]
    if not inside:
        hint = suggestion(name, tensors) or f" There are: {', '.join(list(tensors)[:12]) or 'none'}."
        raise BuildError(f"`wrt` names `{name}`, which is no tensor among the inputs and parameters.{hint}")
    if not (selected := [full for full in inside if tensors[full].requires_grad]):
        raise BuildError(
            f"`wrt` names `{name}`, which has no gradient. It must be floating, with `requires_grad`."
        )
    return selected


def _stage_of(error: Exception) -> str | None:
    """Which part of the op raised; `None` when the exception is our own."""
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    if Subject.invoke.__name__ in functions:
        return "forward"
    return (
        "backward"
        if {"grad", "differentiate", "accumulate_gradients", "backward"}.intersection(functions)
        else None
    )
