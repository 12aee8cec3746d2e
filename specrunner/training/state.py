"""Reads a training's parameters, buffers, optimizer state and plain attributes, as whole tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from specrunner.runtime.tensors import as_entries
from specrunner.training.loop import Training
from specrunner.training.modes.base import plain_attributes
from specrunner.training.records import Kind, Named


@torch.no_grad()
def state_of(training: Training, kinds: frozenset[Kind]) -> dict[Kind, Named]:
    """The training's state of these kinds. Its tensors are whole, and may be the live ones."""
    subject = training.subject
    found: dict[Kind, dict[str, Any]] = {}
    if "parameters" in kinds:
        found["parameters"] = subject.parameters()
    if "buffers" in kinds:
        found["buffers"] = subject.buffers()
    if "optimizer" in kinds:
        found["optimizer"] = dict(training.updater.state()) if training.updater else {}
    state = {kind: detached(training.mode.gathered(_tensors(values))) for kind, values in found.items()}
    if "attributes" in kinds:
        modules = subject.modules().items()
        plain = _tensors({at + name: v for at, module in modules for name, v in plain_attributes(module)})
        state["attributes"] = detached({name: training.mode.whole(each) for name, each in plain.items()})
    return state


def _tensors(values: dict[str, Any]) -> Named:
    """Numbers and arrays become tensors, and anything else is left out."""
    found = {
        name: value if isinstance(value, Tensor) else as_entries(value) for name, value in values.items()
    }
    return {name: tensor for name, tensor in found.items() if tensor is not None and not tensor.is_meta}


def detached(tensors: Named) -> Named:
    """The same tensors, outside the graph."""
    return {name: each.detach() for name, each in tensors.items()}
