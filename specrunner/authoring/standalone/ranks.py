"""Training on several ranks of this machine, and the short form of `same_as_single`."""

from __future__ import annotations

import contextlib
import copy
import datetime
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from specrunner.authoring.standalone.checks import require_close


def as_rank(rank: int, case: Callable[..., None], folder: str) -> None:
    tempfile.tempdir = folder
    case(rank)


def on_ranks(case: Callable[..., None], rank: int | None, size: int, work: Callable[[int], Any]) -> list[Any]:
    """What `work` gives on each rank. Each starts `case` anew, and gets here with its `rank`."""
    if rank is None:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(as_rank, (case, folder), size)  # type: ignore[attr-defined, no-untyped-call]
            return [torch.load(Path(folder, f"{each}.pt"), weights_only=False) for each in range(size)]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(Path(tempfile.gettempdir(), "store")), size)  # type: ignore[attr-defined]
    patience = datetime.timedelta(seconds=60 + 5 * size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=patience)
    torch.save(work(rank), Path(tempfile.gettempdir(), f"{rank}.pt"))
    # A rank that left early would break the others' last collective, and shutting down can crash.
    store.set(str(rank), "done")
    store.wait([str(each) for each in range(size)], patience)
    sys.stdout.flush()
    os._exit(0)


def train(
    model: nn.Module,
    rank: int,
    world_size: int,
    *,
    batches: Sequence[Mapping[str, Any]],
    axes: Mapping[str, int],
    loss: Callable[..., Tensor],
    optimizer: Callable[..., Any],
    scheduler: Callable[..., Any] | None = None,
    accumulate: int = 1,
    clip_grad_norm: float | None = None,
) -> list[dict[str, Any]]:
    """The gradients and the state after each step, on this rank's slices along `axes`."""
    plain = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
    parameters = {name: each for name, each in plain.named_parameters() if each.requires_grad}
    updater = optimizer(list(parameters.values()))
    schedule = scheduler(updater) if scheduler else None
    (first, first_axis), steps = next(iter(axes.items())), []
    for batch in batches:
        model.zero_grad()
        for micro in range(accumulate):
            own = dict(batch)
            for name, axis in axes.items():
                own[name] = (
                    batch[name].tensor_split(accumulate, axis)[micro].tensor_split(world_size, axis)[rank]
                )
            # Weighted by size, so that the mean over uneven slices is that of the whole batch.
            weight = own[first].shape[first_axis] * world_size / batch[first].shape[first_axis]
            waits = plain is not model and micro < accumulate - 1
            with model.no_sync() if waits else contextlib.nullcontext():  # type: ignore[operator]
                (loss(model, rank, world_size, *own.values()) * weight).backward()
        gradients = {
            n: torch.zeros_like(x) if x.grad is None else x.grad.clone() for n, x in parameters.items()
        }
        if clip_grad_norm:
            nn.utils.clip_grad_norm_(parameters.values(), clip_grad_norm)
        updater.step()
        if schedule:
            schedule.step()
        steps.append({"grad": gradients, "state": copy.deepcopy(plain.state_dict())})
    return steps


def check_same_as_single(ranks: Sequence[Sequence[Any]], single: Sequence[Any], **bounds: float) -> None:
    for number, expected in enumerate(single):
        for rank, steps in enumerate(ranks):
            name = f"against the single run, in step {number + 1}, rank {rank}"
            require_close(steps[number], expected, name, **bounds)
