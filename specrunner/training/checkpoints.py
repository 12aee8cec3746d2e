"""Saving a training and resuming from that: with `torch.save` as its user would, or with the user's code."""

from __future__ import annotations

import inspect
import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from specrunner.core.values import Formula, Name
from specrunner.core.wording import listed
from specrunner.runtime.errors import BuildError, op_code, spec_code
from specrunner.runtime.names import resolve, used_by
from specrunner.runtime.nested import map_tensors
from specrunner.runtime.subject import Subject
from specrunner.training.loop import Training

SAVING, LOADING = "saving of the checkpoint", "loading of the checkpoint"


def save(training: Training) -> bytes:
    """The state of the modules, optimizer, scheduler and mode, with sharded tensors whole."""
    updater = training.updater
    with op_code(SAVING):
        state: dict[str, Any] = {
            "modules": {prefix: module.state_dict() for prefix, module in training.subject.modules().items()},
            "optimizer": updater and updater.optimizer.state_dict(),
            "scheduler": updater and updater.scheduler and updater.scheduler.state_dict(),
            "mode": training.mode.state(),
        }
        if training.mode.sharded:
            state["optimizer"] = map_tensors(
                lambda _, each: training.mode.whole(each), state["optimizer"], ""
            )
            # In place, since a state dict also carries its layers' versions.
            for entries in state["modules"].values():
                entries.update(
                    {k: training.mode.whole(v) for k, v in entries.items() if isinstance(v, Tensor)}
                )
        file = io.BytesIO()
        torch.save(state, file)
    return file.getvalue()


def load(saved: bytes, device: str | None = None) -> dict[str, Any]:
    """The state that `save` wrote."""
    with op_code(LOADING):
        # This very run wrote it, and a module's extra state may be any object.
        state: dict[str, Any] = torch.load(io.BytesIO(saved), device, weights_only=False)
    return state


def restore_op(subject: Subject, state: dict[str, Any]) -> None:
    """Loads the state of an op that is not wrapped."""
    with op_code(LOADING):
        for prefix, module in subject.modules().items():
            module.load_state_dict(state["modules"][prefix])


def restore_wrapped_op(training: Training, state: dict[str, Any]) -> None:
    """Loads the state of an op that is wrapped, and gives each rank its shards."""
    with op_code(LOADING):
        for prefix, module in training.subject.modules().items():
            entries = state["modules"][prefix]
            for name, own in module.state_dict().items():
                if isinstance(entries.get(name), Tensor):
                    entries[name] = training.mode.own_part(entries[name], own)
    restore_op(training.subject, state)


def restore_updater(training: Training, state: dict[str, Any]) -> None:
    """Loads the state of the optimizer and the scheduler."""
    if not (updater := training.updater):
        return
    parameters = [each for group in updater.optimizer.param_groups for each in group["params"]]
    with op_code(LOADING):
        for index, entries in state["optimizer"].get("state", {}).items():
            for key, value in entries.items():
                if isinstance(value, Tensor):
                    entries[key] = training.mode.own_part(value, parameters[index])
        updater.optimizer.load_state_dict(state["optimizer"])
        if updater.scheduler:
            updater.scheduler.load_state_dict(state["scheduler"])


def run_own(code: Name | Formula, stage: str, training: Training, path: Path) -> None:
    """Runs the user's `save` or `load`."""
    updater, context = training.updater, training.context
    scope = {
        "model": training.model(),
        "optimizer": updater and updater.optimizer,
        "scheduler": updater and updater.scheduler,
        "path": path,
        "rank": context.rank,
        "world_size": context.world_size,
    }
    if isinstance(code, Formula):
        scope = training.subject.arguments.named | scope
        function, arguments = training.subject.values.function(code, scope), used_by(code, scope)
    else:
        function = resolve(code.dotted)
        arguments = _wanted_by(function, code.dotted, scope)
    with op_code(stage):
        function(**arguments)


def _wanted_by(function: Any, dotted: str, scope: dict[str, Any]) -> dict[str, Any]:
    with spec_code(f"Reading the parameters of `{dotted}`"):
        parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if unknown := [each.name for each in named if each.default is each.empty and each.name not in scope]:
        raise BuildError(
            f"`{dotted}` has the parameter {listed(unknown)}, which a checkpoint has no value for.",
            f"It offers {listed(scope)}. For other names, write a formula such as `{dotted}(model, path)`.",
        )
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return scope
    return {each.name: scope[each.name] for each in named if each.name in scope}
