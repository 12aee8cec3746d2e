"""Naming the likely cause, and its remedy, when ranks differ from the single run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from specrunner.core.modes import DATA_AXIS, Parallel
from specrunner.core.setups import Setup
from specrunner.core.wording import joined_with, listed
from specrunner.runtime.tensors import widened
from specrunner.training.comparison import common_factor, distance, largest
from specrunner.training.lockstep import Evidence


@dataclass(slots=True)
class Clues:
    """What the comparison has seen that may point to a cause."""

    unshared: list[str] = field(default_factory=list)
    """Plain attributes that some rank starts with other values in."""
    unshared_buffers: list[str] = field(default_factory=list)
    batch_norms: Sequence[str] = ()
    untied: Mapping[str, str] = field(default_factory=dict)
    """Parameters that the ranks have twice, and the single run once."""
    single_numbers: Sequence[str] = ()
    """Outputs with no axis, which cannot be one for each sample."""


def cause(setup: Setup, evidence: Evidence, clues: Clues) -> tuple[str, ...]:
    """A sentence for the headline, then details."""
    assert setup.parallel is not None
    parallel = setup.parallel
    if clues.unshared:
        return (
            f"{listed(clues.unshared)} differs by rank and is never broadcast: register it as a buffer.",
            "Each rank builds the op from its own seed. Only parameters and buffers are copied from rank 0.",
        )
    if clues.unshared_buffers and not parallel.broadcast_buffers:
        return ("It is never broadcast, because of `broadcast_buffers: false`.",)
    if evidence.step == 0:
        return ("The op starts from other values than it does in one process.",)
    first, ranks = evidence.first, parallel.axes.get(DATA_AXIS, 1)
    if found := _from_gradients(parallel, evidence, clues):
        return found
    if clues.batch_norms and ranks > 1 and not parallel.sync_batchnorm and setup.mode != "bmuf":
        remedy = "use `mode: ddp` with" if setup.mode == "data_parallel" else "set"
        return (
            f"Batch norm sees only its own slice: {remedy} `sync_batchnorm: true`.",
            f"These layers take their statistics from the batch: {listed(clues.batch_norms)}.",
        )
    if clues.single_numbers and not (setup.train and setup.train.loss):
        return (
            f"{listed(clues.single_numbers)} is one number: write a `loss` under `train`, "
            "since the default loss needs a result for each sample.",
        )
    if evidence.loss_factor and ranks > 1 and math.isclose(evidence.loss_factor * ranks, 1, rel_tol=0.2):
        # Uneven slices, or a penalty beside the sum, keep the factor from being exact.
        return (
            f"That is a factor of about {ranks}, {_axis_of_size(parallel, ranks)[1]}: "
            "make the loss a mean over the samples.",
        )
    return ("", _usual_causes(setup, first.kind))


def random_op(setup: Setup) -> str:
    """What to tell the author of an op that draws random numbers."""
    if setup.eval:
        return (
            "Training draws random numbers even with `eval: true`, so it cannot equal a single run. "
            "Turn the randomness off, or check `ranks_agree` instead."
        )
    return (
        "The op draws random numbers, as dropout does, so it cannot equal a single run. "
        "Set its dropout to 0, or check `ranks_agree` instead. `eval: true` also turns dropout off, "
        "but freezes batch norm too."
    )


def gradient_factor(evidence: Evidence, only: str = "") -> float | None:
    """The one number by which all gradients are off, or that of the parameter `only`."""
    gradients = evidence.ranks.get(evidence.first.ranks[0], {})
    names = [name for name in gradients if name in evidence.expected and only in ("", name)]
    return common_factor((gradients[name], evidence.expected[name]) for name in names)


def _from_gradients(parallel: Parallel, evidence: Evidence, clues: Clues) -> tuple[str, ...]:
    first = evidence.first
    for name, tied in clues.untied.items():
        if first.name in (name, tied):
            return (
                f"`{name}` is tied to `{tied}` in the op, but not on the ranks: "
                "tie them again after sharding.",
            )
    if first.kind == "gradient" and (unreduced := _unreduced(parallel, evidence)):
        return unreduced
    if factor := gradient_factor(evidence):
        return _factor(parallel, factor, evidence.loss_factor)
    if first.kind == "gradient" and (factor := gradient_factor(evidence, first.name)):
        size, axis = _axis_of_size(parallel, factor)
        too = "too small" if factor < 1 else "too large"
        if axis:
            return (f"It is {too} by a factor of {size}, {axis}: look at how its reduction divides.",)
    return ()


def _unreduced(parallel: Parallel, evidence: Evidence) -> tuple[str, ...]:
    """If the ranks' gradients differ, but their sum or mean along an axis of the mesh is right."""
    name, ranks = evidence.first.name, evidence.ranks
    if (expected := evidence.expected.get(name)) is None or len(ranks) != parallel.world_size:
        return ()
    terms = [widened(each.get(name, torch.zeros_like(expected)).cpu().to_dense()) for each in ranks.values()]
    if any(each.shape != expected.shape for each in terms):
        return ()
    mesh = torch.arange(len(terms)).view(*parallel.axes.values())
    groups = {
        axis: mesh.movedim(at, -1).flatten()[:size].tolist()
        for at, (axis, size) in enumerate(parallel.axes.items())
    }
    allowed = max(torch.finfo(expected.dtype).eps ** 0.5, 1e-3) * largest(expected)
    for axis, group in groups.items():
        if all(distance(terms[rank], terms[0]) <= allowed for rank in group):
            continue
        total = sum(terms[rank] for rank in group[1:]) + terms[0]
        along = f" along `{axis}`" if len(groups) > 1 else ""
        if distance(total, expected) <= allowed:
            return (
                f"`{name}` is replicated, but each rank{along} holds only its share of the gradient: "
                "they add up to the right one.",
                "Sum it over those ranks. With DTensor, mark it as `Partial()`.",
            )
        if distance(total / len(group), expected) <= allowed:
            return (
                f"`{name}` is replicated, but its gradient is never averaged{along}: "
                "the ranks' mean is the right one.",
                "Look for a forward that goes around the wrapper, or a weight that the exchange leaves out.",
            )
    return ()


def _axis_of_size(parallel: Parallel, factor: float) -> tuple[int, str]:
    """The size of the world or of an axis that is the factor or its inverse, and what to call it."""
    times = 1 / factor if 0 < factor < 1 else factor
    if math.isclose(times, parallel.world_size, rel_tol=0.02):
        return parallel.world_size, "the world size"
    axes = {axis: size for axis, size in parallel.axes.items() if math.isclose(times, size, rel_tol=0.02)}
    names = joined_with("or", [f"`{axis}`" for axis in axes]) if axes else ""
    return round(times), names and f"the size of the axis {names}"


def _factor(parallel: Parallel, factor: float, loss_factor: float | None) -> tuple[str, ...]:
    times, axis = _axis_of_size(parallel, factor)
    if not axis:
        return (f"The gradients are off by a factor of {factor:.4g}.",)
    too = "too small" if factor < 1 else "too large"
    size = f"The gradients are {too} by a factor of {times}, {axis}"
    if loss_factor and math.isclose(loss_factor, factor, rel_tol=0.02):
        remedy = "make the loss a mean over the samples" if factor < 1 else "divide by each rank's own count"
        return (
            f"{size}: {remedy}.",
            "The loss is off by the same factor. Ranks' losses are averaged, not added.",
        )
    if factor < 1 and parallel.wrap:
        return (f"{size}: look for a reduction that divides twice, or a gather that sends no gradient back.",)
    if factor < 1:
        return (
            f"{size}: gather with the gradient, or leave the averaging to the mode.",
            "`dist.all_gather` and `dist.all_reduce` send no gradient back to the other ranks.",
        )
    return (f"{size}: they are summed over the ranks, and must be averaged.",)


def _usual_causes(setup: Setup, first: str) -> str:
    if setup.mode == "data_parallel":
        return (
            "Each replica sees one slice, and what its forward assigns to the module is lost. Look for an op "
            "that mixes samples, a `split` along the wrong axis, or state that forward changes."
        )
    if first == "loss" and setup.parallel and setup.parallel.plan_axes:
        return (
            "Look for a layer that needs all features but sees one shard, a bias that each rank adds "
            "before a sum, or an output that is never summed or gathered."
        )
    return {
        "loss": "Look for an op that mixes samples, a `split` along the wrong axis, a loss that divides by a "
        "count of its own slice, or state that is set from one slice.",
        "gradient": "The loss is right, so look at the backward: a collective that autograd cannot see, a "
        "`comm_hook`, or a hook that changes gradients before they are averaged.",
        "parameter": "The gradients are right, so look at the optimizer, or a forward that sets weights.",
        "buffer": "A buffer that is computed from the data must be reduced over the ranks.",
    }[first]
