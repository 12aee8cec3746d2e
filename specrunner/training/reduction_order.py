"""Allows for the order in which a fresh DDP wrapper adds the ranks' gradients."""

from __future__ import annotations

import functools
from collections import defaultdict

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from specrunner.core.tolerances import rounding_of_sum
from specrunner.runtime.tensors import name_of
from specrunner.training.comparison import distance, largest
from specrunner.training.loop import Training
from specrunner.training.records import Named


class ReductionOrder:
    """Keeps a resumed run on the unbroken run's path while DDP adds its gradients in another order.

    The two differ only by rounding, but Adam turns a gradient that is only rounding into a step of full size.
    In half precision a real mistake can be as small as that rounding, so the rank's own gradients, from
    before the exchange, must be identical.
    """

    def __init__(self, saved_after: int) -> None:
        self._saved_after = saved_after
        self._kept: dict[int, list[tuple[Named, Named]]] = defaultdict(list)
        """By step, each evaluation's gradients before and after the exchange."""
        self._local: Named = {}
        self._hooks: list[RemovableHandle] = []

    def after_step(self, training: Training, number: int) -> None:
        """Listens to the rank's own gradients in just the steps that settle."""
        while self._hooks:
            self._hooks.pop().remove()
        self._local.clear()
        if self._settles(training, number + 1):
            self._hooks = [
                each.register_hook(functools.partial(self._add_local, name))
                for name, each in training.subject.parameters().items()
                if each.requires_grad
            ]

    def keep(self, unbroken: Training, number: int) -> None:
        """Keeps the unbroken run's gradients for a step in which the order may differ."""
        if self._settles(unbroken, number):
            exchanged = {name: each.clone() for name, each in unbroken.gradients().items()}
            self._kept[number].append((self._take_local(), exchanged))

    @torch.no_grad()
    def follow(self, resumed: Training, number: int) -> None:
        """Takes over each kept gradient that only the exchange has changed, and only by rounding."""
        local = self._take_local()
        if not self._kept[number]:
            return
        kept_local, kept = self._kept[number].pop(0)
        if local.keys() != kept_local.keys() or any(
            distance(local[name], kept_local[name]) for name in local
        ):
            return
        terms = max(map(largest, kept.values()), default=0)
        compressed = _compressed_to(kept) if resumed.mode.settings.comm_hook else None
        for name, own in resumed.gradients().items():
            if name in kept and distance(own, kept[name]) <= rounding_of_sum(
                name_of(compressed or own.dtype), terms
            ):
                own.copy_(kept[name])

    def _settles(self, training: Training, number: int) -> bool:
        return 0 < number - self._saved_after <= training.mode.settling_steps

    def _add_local(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._local[name] = self._local[name] + gradient if name in self._local else gradient.clone()

    def _take_local(self) -> Named:
        local, self._local = self._local, {}
        return local


def _compressed_to(gradients: Named) -> torch.dtype | None:
    """A `comm_hook` that adds in half precision leaves only numbers of that dtype."""
    for dtype in (torch.bfloat16, torch.float16):
        if all(distance(each.to(dtype), each) == 0 for each in gradients.values()):
            return dtype
    return None
