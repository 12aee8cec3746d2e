"""Runs an op's backward with random gradients, and records its output and gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import GRADIENT, OneSidedGradient, Part
from specrunner.core.wording import listed
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import op_code
from specrunner.runtime.inputs import spells_nan
from specrunner.runtime.nested import contents, frozen, leaves, tensors_in, walks_objects
from specrunner.runtime.seeds import derived_seed, stream
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries


def differentiable_outputs(output: Any) -> dict[str, Tensor]:
    """The tensors of an output that are in the autograd graph, by name."""
    found = contents(output, "output").items()
    return {name: part for name, part in found if isinstance(part, Tensor) and part.requires_grad}


def random_gradient(tensor: Tensor, seed: int) -> Tensor:
    """A gradient to send back, which is the same for every device and dtype up to the cast.

    It is random because the gradient of a plain sum is zero for softmax and the norms.
    """
    if tensor.is_nested:
        if not walks_objects():
            return torch.ones_like(tensor)
        gradient = torch.empty_like(tensor.detach())
        for index, row in enumerate(gradient.unbind()):
            row.copy_(random_gradient(row, derived_seed(seed, "row", index)))
        return gradient
    shape = (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
    drawn = torch.as_tensor(stream(seed).standard_normal(shape), dtype=torch.float64)
    gradient = (
        (torch.view_as_complex(drawn) if tensor.is_complex() else drawn).to(tensor.dtype).to(tensor.device)
    )
    return gradient if tensor.layout is torch.strided else gradient.sparse_mask(_pattern(tensor))


def random_gradients(subject: Subject, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A seeded random gradient for each output."""
    seed, draw = subject.setup.seed, subject.draw
    return {name: random_gradient(tensor, derived_seed(seed, name, draw)) for name, tensor in outputs.items()}


def send_back(
    subject: Subject, outputs: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
) -> dict[str, Tensor | None]:
    """Runs the backward, and returns the gradient of each of the subject's variables."""
    variables = {name: tensor for name, tensor in subject.variables().items() if tensor.is_leaf}
    for variable in variables.values():
        variable.grad = None
    handed = [gradients[name] for name in outputs]
    if subject.perturb:
        handed = list(map(subject.perturb, handed))
    # Not `autograd.grad`, which reentrant checkpointing refuses and which skips accumulation hooks.
    with op_code("backward"):
        _HandOver.apply(handed, *outputs.values()).backward()  # type: ignore[no-untyped-call]
    return {name: variable.grad for name, variable in variables.items()}


def random_backward(subject: Subject, output: Any) -> dict[str, Tensor | None]:
    """Sends random gradients back. Returns each variable's, or none when no output is in the graph."""
    outputs = differentiable_outputs(output)
    return send_back(subject, outputs, random_gradients(subject, outputs)) if outputs else {}


class _HandOver(torch.autograd.Function):
    """A scalar whose backward gives each output its gradient.

    Passing gradients to `backward` does the same, but imports sympy: half a second in every worker.
    """

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.zeros((), dtype=torch.float32, device=outputs[0].device)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


def _pattern(sparse: Tensor) -> Tensor:
    return sparse.detach().coalesce() if sparse.is_sparse else sparse.detach()


@dataclass(frozen=True, slots=True)
class Observation:
    """Copies of one call's output and gradients."""

    output: Any
    gradients: Mapping[str, Any]
    """For each variable; empty when no backward was asked for."""
    held: frozenset[str] = frozenset()
    """The tensors inside plain objects that were given a gradient."""

    def parts(self) -> dict[Part, Any]:
        """The output and the gradients, as a `Comparison` names them."""
        gradients = {Part(name, GRADIENT, "grad."): each for name, each in self.gradients.items()}
        return {Part("output"): self.output, **gradients}


def rounded_to(dtype: torch.dtype, gradient: Tensor) -> Tensor:
    """The gradient with numbers that `dtype` holds exactly, so that both sides get the same."""
    if gradient.is_floating_point() and dtype.is_floating_point:
        return gradient.to(dtype).to(gradient.dtype)
    return gradient


def observe(
    subject: Subject,
    output: Any,
    *,
    backward: bool,
    adapt: Callable[[Tensor], Tensor] = lambda same: same,
    without: Collection[str] = (),
    send: Callable[..., Mapping[str, Tensor | None]] = send_back,
) -> Observation:
    """Records an output of the subject, and its gradients.

    `adapt` changes each random gradient before it is sent back, and the outputs named in `without` get none.
    `send` stands in for `send_back`.
    """
    kept = frozen(output)
    if not backward:
        return Observation(kept, {})
    outputs = {name: tensor for name, tensor in differentiable_outputs(output).items() if name not in without}
    if not outputs:
        return Observation(kept, dict.fromkeys(subject.variables()))
    incoming = {name: adapt(gradient) for name, gradient in random_gradients(subject, outputs).items()}
    held = frozenset(outputs.keys() - tensors_in(output, "output").keys())
    return Observation(kept, frozen(send(subject, outputs, incoming)), held)


def compare_gradients(
    comparison: Comparison, actual: Mapping[str, Tensor | None], expected: Mapping[str, Tensor | None]
) -> list[str]:
    """Adds gradients to a comparison, a missing one as zero. Returns a note on those that are all zero."""
    zero = []
    for name in {**actual, **expected}:
        own, other = actual.get(name), expected.get(name)
        if _is_zero(own) and _is_zero(other):
            zero.append(name)
        elif own is None or other is None:
            comparison.mismatches.append(
                OneSidedGradient(Part(name, GRADIENT), comparison.other, own is None)
            )
        else:
            comparison.add(name, own, other, GRADIENT, "grad.")
    return [f"The gradient is all zero on both sides for {listed(zero)}."] if zero else []


def has_written_nan(subject: Subject) -> bool:
    """Whether the author fed the op a NaN, so that one in its results is no accident."""
    setup = subject.setup
    described = setup.named
    return any(
        (entries := as_entries(leaf)) is not None and bool((entries != entries).any())
        for name, value in subject.arguments.named.items()
        if spells_nan(described[name])
        for _, leaf in leaves(value, name)
    )


def _is_zero(gradient: Any) -> bool:
    rows = (as_entries(leaf) for _, leaf in leaves(gradient, ""))
    return not any(row is not None and bool(torch.any(row != 0)) for row in rows)
