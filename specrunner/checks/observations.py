"""What one run of an op gave, kept safe from later runs, and how two such records are compared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from specrunner.build.errors import listed
from specrunner.build.nested import leaves, map_tensors
from specrunner.build.subject import Subject
from specrunner.checks.backward import differentiable_outputs, random_gradients, send_back
from specrunner.checks.comparison import Comparison
from specrunner.checks.entries import as_entries
from specrunner.checks.expectations import spells_nan

_GRADIENT = "The gradient for {}"


@dataclass(frozen=True, slots=True)
class Observation:
    output: Any
    gradients: Mapping[str, Tensor | None]
    """For each variable; empty when no backward was asked for."""


def frozen(value: Any, name: str) -> Any:
    """A copy of each tensor, since a kernel may hand out the same memory on its next call."""
    return map_tensors(lambda _, tensor: tensor.detach().clone(), value, name)


def observe(
    subject: Subject, output: Any, *, backward: bool, adapt: Callable[[Tensor], Tensor] = lambda same: same
) -> Observation:
    """Records an output of the subject. `adapt` changes each random gradient before it is sent back."""
    kept = frozen(output, "output")
    if not backward:
        return Observation(kept, {})
    if not (outputs := differentiable_outputs(output)):
        return Observation(kept, dict.fromkeys(subject.variables()))
    incoming = {name: adapt(gradient) for name, gradient in random_gradients(subject, outputs).items()}
    return Observation(kept, frozen(send_back(subject, outputs, incoming), ""))


def compare_gradients(
    comparison: Comparison, actual: Mapping[str, Tensor | None], expected: Mapping[str, Tensor | None]
) -> list[str]:
    """No gradient counts as zero. Returns a note on the gradients that put nothing to the test."""
    zero = []
    for name in {**actual, **expected}:
        own, other = actual.get(name), expected.get(name)
        if _is_zero(own) and _is_zero(other):
            zero.append(name)
        elif own is None:
            comparison.differ(name, _GRADIENT, f"is missing, but that of {comparison.other} is not zero")
        elif other is None:
            advice = "To compare outputs only, write `gradients: false`."
            comparison.differ(name, _GRADIENT, f"is not zero, but {comparison.other} has none", advice)
        else:
            comparison.add(name, own, other, _GRADIENT, "grad.")
    return [f"The gradient is all zero on both sides for {listed(zero)}."] if zero else []


def has_written_nan(subject: Subject) -> bool:
    """Whether the author fed the op a NaN, so that one in its results is no accident."""
    setup = subject.setup
    described = {**setup.inputs, **setup.options, **setup.given}
    return any(
        (entries := as_entries(leaf)) is not None and bool((entries != entries).any())
        for name, value in subject.arguments.named.items()
        if spells_nan(described[name])
        for _, leaf in leaves(value, name)
    )


def _is_zero(gradient: Tensor | None) -> bool:
    entries = as_entries(gradient)
    return entries is None or not bool(torch.any(entries != 0))
