"""`mode: bmuf`: blockwise model-update filtering."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.runtime.errors import op_code
from specrunner.runtime.subject import Subject
from specrunner.training.context import RankContext
from specrunner.training.modes.base import Mode


class Bmuf(Mode):
    """Only parameters are synchronised. Buffers and the optimizer's state stay each rank's own."""

    own_seeds = True
    local_steps = True

    def __init__(
        self, subject: Subject, context: RankContext, saved: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(subject, context)
        self._trained = {name: each for name, each in subject.parameters().items() if each.requires_grad}
        if saved is None:
            with op_code("first broadcast"):
                context.take_from_rank_zero([*subject.parameters().values(), *subject.buffers().values()])
            saved = {
                "global": {name: each.detach().clone() for name, each in self._trained.items()},
                "velocity": {name: torch.zeros_like(each) for name, each in self._trained.items()},
            }
        self._global: dict[str, Tensor] = saved["global"]
        self._velocity: dict[str, Tensor] = saved["velocity"]

    @torch.no_grad()
    def after_step(self, number: int) -> bool:
        settings, ranks = self.settings, self.context.world_size
        if number % settings.block_steps:
            return False
        momentum = 1 - 1 / ranks if settings.block_momentum is None else settings.block_momentum
        with op_code("block update"):
            for name, parameter in self._trained.items():
                shared, velocity = self._global[name], self._velocity[name]
                # The differences are summed, where the weights would leave their rounding in each update.
                update = settings.block_lr * self.context.total(parameter - shared) / ranks
                velocity.mul_(momentum).add_(update)
                shared.add_(update + momentum * velocity if settings.nesterov else velocity)
                parameter.copy_(shared)
        return True

    def state(self) -> dict[str, Any]:
        return {"global": self._global, "velocity": self._velocity}
