"""`mode: fsdp`: the whole op is one unit of `fully_shard`, which suits tied and unused weights too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.distributed.fsdp import fully_shard

from specrunner.runtime.errors import op_code
from specrunner.runtime.subject import Subject
from specrunner.training.context import RankContext
from specrunner.training.modes.sharded import Sharded


class Fsdp(Sharded):
    """Shards the op with `fully_shard`."""

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        with op_code("FSDP wrapper"):
            self._unit = fully_shard(self.replica, mesh=self.context.mesh)

    def wraps_whole_loss(self, calls_model: bool) -> bool:
        # Outside the forward, a penalty on `model.weight` would see one shard.
        return True

    @contextmanager
    def micro_batch(self, *, last: bool) -> Iterator[None]:
        with nullcontext() if last else self.no_sync():
            yield

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        self._unit.set_requires_gradient_sync(False)
        yield
        self._unit.set_requires_gradient_sync(True)

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        parameters = self.subject.parameters()
        gradients = {
            name: self.whole(each.grad) for name, each in parameters.items() if each.grad is not None
        }
        with op_code("gathering of shards"), torch.no_grad():
            self._unit.unshard()
        for name, gradient in gradients.items():
            self.subject.parameters()[name].grad = gradient
        yield
        self._unit.reshard()
