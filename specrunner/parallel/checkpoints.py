"""Saving a training as its user would, with `torch.save`, and resuming from that."""

from __future__ import annotations

import io
from typing import Any

import torch
from torch import Tensor

from specrunner.build.errors import op_code
from specrunner.build.nested import map_tensors
from specrunner.build.subject import Subject
from specrunner.parallel.rank import Rank
from specrunner.parallel.training import Training


def save(training: Training) -> bytes:
    """Sharded tensors are saved whole."""
    updater = training.updater
    with op_code("saving of the checkpoint"):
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


def load(saved: bytes) -> dict[str, Any]:
    with op_code("loading of the checkpoint"):
        # This very process wrote it, and a module's extra state may be any object.
        state: dict[str, Any] = torch.load(io.BytesIO(saved), weights_only=False)
    return state


def restore_op(rank: Rank, state: dict[str, Any]) -> Subject:
    """A fresh op, unwrapped, in which whatever is random and was not saved has other values."""
    subject = rank.build(salt="resumed")
    with op_code("loading of the checkpoint"):
        for prefix, module in subject.modules().items():
            module.load_state_dict(state["modules"][prefix])
    return subject


def resume(rank: Rank, subject: Subject, state: dict[str, Any]) -> Training:
    training = rank.start(subject, state["mode"])
    if not (updater := training.updater):
        return training
    parameters = [each for group in updater.optimizer.param_groups for each in group["params"]]
    with op_code("loading of the checkpoint"):
        for index, entries in state["optimizer"]["state"].items():
            for key, value in entries.items():
                if isinstance(value, Tensor):
                    entries[key] = training.mode.own_part(value, parameters[index])
        updater.optimizer.load_state_dict(state["optimizer"])
        if updater.scheduler:
            updater.scheduler.load_state_dict(state["scheduler"])
    return training
