"""Runs a fault's check in plain torch, under a trigger or on given inputs. specrunner has no part in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.hunt.faults.fault import WIDTH, Fault
from benchmarks.hunt.triggers import PROCESS_STATE, Trigger

# Far above rounding, as a share of a tensor's largest entry.
BOUNDS = {"float64": 1e-3, "float32": 1e-3, "float16": 2e-2}
GUARD = 256


@dataclass
class Results:
    output: Tensor
    gradients: list[Tensor]
    kept_inputs: bool
    kept_gradient: bool
    kept_guards: bool

    @property
    def tensors(self) -> list[Tensor]:
        return [self.output, *self.gradients]

    @property
    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.tensors)


def written_shape(tensor: dict[str, Any]) -> list[int]:
    return [WIDTH if size == "$width" else size for size in tensor["shape"]]


def draw(fault: Fault, trigger: Trigger, seed: int) -> dict[str, Tensor]:
    """The spec's inputs, with the trigger's sizes and values."""
    torch.manual_seed(seed)
    inputs = {}
    for name, tensor in fault.inputs.items():
        if "values" in tensor:
            x = torch.tensor(tensor["values"])
        else:
            shape = trigger.shapes.get(
                name, [trigger.sizes.get(size, size) for size in written_shape(tensor)]
            )
            if high := tensor.get("high"):
                x = torch.randint(trigger.sizes.get(high, high), shape)
            elif tensor.get("fill") == "bernoulli":
                x = torch.rand(shape) < 0.5
            else:
                x = (torch.rand if tensor.get("fill") == "uniform" else torch.randn)(shape)
        x = trigger.values.get(name, torch.clone)(x)
        inputs[name] = x.to(getattr(torch, fault.dtype)) if x.is_floating_point() else x
    return inputs


def fails(fault: Fault, bug: bool, inputs: dict[str, Tensor], trigger: Trigger) -> bool | None:
    """Whether the fault's check fails, or None if the reference refuses the inputs or is not finite."""
    settings = {"width": inputs["x"].shape[-1]} if fault.is_module else {}
    plain = Trigger(expanded_gradient=trigger.expanded_gradient)
    try:
        expected = _run(fault, fault.build_reference(**settings), inputs, plain)
    except (RuntimeError, ValueError, IndexError, ZeroDivisionError):
        return None
    if not expected.is_finite:
        return None
    # With no reference, `runs` sees a wrong number only by comparing two forms of the same values.
    compares = fault.check != "runs" or bool({"layouts", "memory", "reuse"} & {*trigger.families})
    try:
        actual = _run(fault, fault.build(bug, **settings), inputs, trigger)
    except Exception:
        return compares
    if not actual.kept_guards or (trigger.reuse == "shared" and not actual.kept_gradient):
        return True
    if fault.check == "keeps_inputs":
        return not (actual.kept_inputs and actual.kept_gradient)
    pairs = list(zip(actual.tensors, expected.tensors, strict=True))
    pairs = pairs[1:] if fault.check == "gradcheck" else pairs[:1] if fault.breaks_ties else pairs
    return not actual.is_finite or (compares and any(_differ(*pair, BOUNDS[fault.dtype]) for pair in pairs))


def _differ(actual: Tensor, expected: Tensor, bound: float) -> bool:
    if actual.shape != expected.shape or not actual.numel():
        return actual.shape != expected.shape
    return bool((actual - expected).abs().max() > bound * expected.abs().max() + 1e-5)


def _run(fault: Fault, op: Callable[..., Tensor], inputs: dict[str, Tensor], trigger: Trigger) -> Results:
    PROCESS_STATE.clear()
    if trigger.earlier:
        op(*draw(fault, Trigger(sizes=trigger.earlier), seed=1).values())
    placed = [trigger.layouts.get(name, torch.clone)(x) for name, x in inputs.items()]
    bands = []
    if trigger.memory == "guards":
        whole = [nn.functional.pad(x.flatten(), (GUARD, GUARD), value=torch.nan) for x in placed]
        placed = [memory[GUARD:-GUARD].view(x.shape) for memory, x in zip(whole, placed, strict=True)]
        bands = [band for memory in whole for band in (memory[:GUARD], memory[-GUARD:])]
    leaves = [x.requires_grad_() for x in placed if x.is_floating_point()]
    leaves += op.parameters() if isinstance(op, nn.Module) else ()
    with _empty_holds_nan(trigger.memory == "empty"):
        output = op(*placed)
        seen = output.detach().clone()
        incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output.dtype)
        if trigger.expanded_gradient:
            incoming = output.new_ones(()).expand(output.shape)
        sent = incoming.clone()
        if trigger.reuse == "two forwards":
            later = op(*(x.detach().flip(0).requires_grad_(x.requires_grad) for x in placed))
            later.sum().backward()
        gradients = torch.autograd.grad(output, leaves, incoming, materialize_grads=True)
    return Results(
        output.detach() if trigger.reuse else seen,
        list(gradients),
        kept_inputs=all(map(torch.equal, placed, inputs.values())),
        kept_gradient=torch.equal(incoming, sent),
        kept_guards=all(band.isnan().all() for band in bands),
    )


@contextmanager
def _empty_holds_nan(enabled: bool) -> Iterator[None]:
    """In deterministic mode, torch fills uninitialised memory with NaN."""
    if not enabled:
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
