"""Naming the likely cause, and its remedy, when ranks differ from the single run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from specrunner.core.setups import Setup
from specrunner.core.wording import listed


@dataclass(slots=True)
class Clues:
    """What the comparison has seen that may point to a cause."""

    unshared: list[str] = field(default_factory=list)
    """Plain attributes that some rank starts with other values in."""
    unshared_buffers: list[str] = field(default_factory=list)
    batch_norms: Sequence[str] = ()
    gradient_factor: float | None = None
    loss_factor: float | None = None
    diverged: bool = False
    single_numbers: Sequence[str] = ()
    """Outputs with no axis, which cannot be one for each sample."""


def cause(setup: Setup, first: str, step: int, clues: Clues) -> tuple[str, ...]:
    """A sentence for the headline, then details. `first` is the kind of value that differed first."""
    assert setup.parallel is not None
    parallel = setup.parallel
    if clues.unshared:
        return (
            f"{listed(clues.unshared)} differs by rank and is never broadcast: register it as a buffer.",
            "Each rank builds the op from its own seed. Only parameters and buffers are copied from rank 0.",
        )
    if clues.unshared_buffers and not parallel.broadcast_buffers:
        return ("It is never broadcast, because of `broadcast_buffers: false`.",)
    if step == 0:
        return ("The op starts from other values than it does in one process.",)
    if clues.diverged:
        return (
            "Training diverges in one process too: lower the learning rate, or look for a NaN in the op.",
        )
    if clues.gradient_factor:
        return _factor(parallel.world_size, clues.gradient_factor, clues.loss_factor)
    if clues.batch_norms and parallel.world_size > 1 and not parallel.sync_batchnorm and setup.mode != "bmuf":
        remedy = "use `mode: ddp` with" if setup.mode == "data_parallel" else "set"
        return (
            f"Batch norm sees only its own slice: {remedy} `sync_batchnorm: true`.",
            f"These layers take their statistics from the batch: {listed(clues.batch_norms)}.",
        )
    if clues.single_numbers and not (setup.train and setup.train.loss):
        return (
            f"{listed(clues.single_numbers)} is one number: write a `loss`, as the default needs samples.",
        )
    ranks = parallel.world_size
    if clues.loss_factor and ranks > 1 and math.isclose(clues.loss_factor * ranks, 1, rel_tol=0.2):
        # Uneven slices, or a penalty beside the sum, keep the factor from being exact.
        return (f"That is a factor of about {ranks}, the world size: make the loss a mean over the samples.",)
    return ("", _usual_causes(setup, first))


def random_op(setup: Setup) -> str:
    """What to tell the author of an op that draws random numbers."""
    if setup.eval:
        return (
            "Training draws random numbers even with `eval: true`, so it cannot equal a single run. "
            "Turn the randomness off, or check `ranks_agree` instead."
        )
    return (
        "The op draws random numbers, as dropout does, so it cannot equal a single run. "
        "Set `eval: true`, or check `ranks_agree` instead."
    )


def _factor(world_size: int, factor: float, loss_factor: float | None) -> tuple[str, ...]:
    times = 1 / factor if 0 < factor < 1 else factor
    if factor < 0 or not math.isclose(times, world_size, rel_tol=0.02):
        return (f"The gradients are off by a factor of {factor:.4g}.",)
    too = "too small" if factor < 1 else "too large"
    size = f"The gradients are {too} by a factor of {world_size}, the world size"
    if loss_factor and math.isclose(loss_factor, factor, rel_tol=0.02):
        remedy = "make the loss a mean over the samples" if factor < 1 else "divide by each rank's own count"
        return (
            f"{size}: {remedy}.",
            "The loss is off by the same factor. Ranks' losses are averaged, not added.",
        )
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
    return {
        "loss": "Look for an op that mixes samples, a `split` along the wrong axis, a loss that divides by a "
        "count of its own slice, or state that is set from one slice.",
        "gradient": "The loss is right, so look at the backward: a collective that autograd cannot see, a "
        "`comm_hook`, or a hook that changes gradients before they are averaged.",
        "parameter": "The gradients are right, so look at the optimizer, or a forward that sets weights.",
        "buffer": "A buffer that is computed from the data must be reduced over the ranks.",
    }[first]
