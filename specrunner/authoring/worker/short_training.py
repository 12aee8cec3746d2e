"""`same_as_single` under DDP as plain torch."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator

from torch import nn

from specrunner.authoring.worker.short_subjects import (
    argument_sources,
    call_source,
    model_lines,
    values_source,
)
from specrunner.authoring.worker.sources import (
    Imports,
    NotShort,
    formula_source,
    parameter_list,
    tensor_source,
)
from specrunner.core.modes import Parallel
from specrunner.core.setups import Train
from specrunner.core.values import Call, Name
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial
from specrunner.training.batches import Batch
from specrunner.training.context import RankContext
from specrunner.training.losses import Loss

_WRAPPER_KEYS = ("broadcast_buffers", "bucket_cap_mb", "find_unused_parameters", "static_graph")


def training_body(trial: Trial, imports: Imports, bounds: str) -> str:
    """`bounds` is the tolerance, as keyword arguments."""
    setup, parallel, train = trial.setup, trial.setup.parallel, trial.setup.train or Train()
    assert parallel is not None
    first_draw = trial.draw * train.steps
    subject = Subject(setup, trial.device, first_draw)
    batches = [Batch(subject, first_draw + step) for step in range(train.steps)]
    axes = batches[0].axes
    is_plain = isinstance(subject.model, nn.Module) and axes and axes.keys() <= subject.arguments.named.keys()
    if not is_plain or parallel.sync_batchnorm or parallel.comm_hook:
        raise NotShort

    def made(factory: Name | Call, key: str, first: str) -> str:
        more = argument_sources(factory, subject.values, imports, key) if isinstance(factory, Call) else []
        return f"{imports.name(factory.dotted)}({', '.join([first, *more])})"

    model = model_lines(subject, imports, seed=f"{setup.seed % 2**31} + rank")
    if parallel.transform:
        model.append(f"model = {made(parallel.transform, 'transform', 'model')}")
    optimizer = made(train.optimizer or Call("optim.SGD", (), {"lr": 0.1}), "optimizer", "parameters")
    settings = ["batches=batches", f"axes={axes}", "loss=loss", f"optimizer=lambda parameters: {optimizer}"]
    if train.scheduler:
        settings.append(f"scheduler=lambda optimizer: {made(train.scheduler, 'scheduler', 'optimizer')}")
    settings += _written(train, Train(), ("accumulate", "clip_grad_norm"))
    wrapped = ", ".join(["build(rank)", *_written(parallel, Parallel("ddp"), _WRAPPER_KEYS)])
    names = parameter_list(["model", "rank", "world_size", *subject.arguments.named])
    size = parallel.world_size
    return "\n".join(
        [
            _block("def build(rank):", [*model, "return model"], ""),
            _block(f"def loss({names}):", list(_loss(subject, batches[0], imports)), ""),
            _block(
                "batches = [", [f"{values_source(each.values, each.arguments)}," for each in batches], "]"
            ),
            _block("settings = dict(", [f"{each}," for each in settings], ")\n"),
            _block(
                "def work(rank):",
                [f"return train(nn.parallel.DistributedDataParallel({wrapped}), rank, {size}, **settings)"],
                "",
            ),
            f"ranks = on_ranks(THIS_CASE, rank, {size}, work)",
            f"check_same_as_single(ranks, train(build(0), 0, 1, **settings){bounds})",
        ]
    )


def _block(start: str, lines: list[str], end: str) -> str:
    return "\n".join([start, textwrap.indent("\n".join(lines), "    "), end])


def _written(record: Train | Parallel, unset: Train | Parallel, keys: tuple[str, ...]) -> list[str]:
    own, defaults = dataclasses.asdict(record), dataclasses.asdict(unset)
    return [f"{key}={own[key]!r}" for key in keys if own[key] != defaults[key]]


def _loss(subject: Subject, batch: Batch, imports: Imports) -> Iterator[str]:
    formula = (subject.setup.train or Train()).loss
    if formula is None or "output" in formula.names:
        yield f"output = {call_source(subject.values, imports)}"
    if formula:
        names = ["output", "model", "rank", "world_size", *subject.arguments.named]
        yield f"return {formula_source(formula, names, subject.values, imports)}"
        return
    # The default loss draws its targets when it first sees the outputs.
    seat = RankContext((subject.device,))
    loss, (whole,) = Loss(None, subject, seat), batch.slices(seat, 1)
    loss(whole, whole.drawn, subject.model, subject.forward())
    targets = loss._targets.items()
    terms = [
        f"({name} - {tensor_source(x.to(subject.device))}).abs().square().mean()" for (name, _), x in targets
    ]
    yield f"return {' + '.join(terms)}"
