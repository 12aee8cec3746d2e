"""Keeps a resumed run on the unbroken run's path while its fresh wrapper adds gradients in another order.

The two differ only by rounding, but Adam turns a gradient that is only rounding into a step of full size.
"""

from __future__ import annotations

from collections import defaultdict

import torch

from specrunner.parallel.closeness import distance, largest, rounding_of_sums
from specrunner.parallel.rank import gradients_of
from specrunner.parallel.records import Named
from specrunner.parallel.training import Training


class Settling:
    def __init__(self, saved_after: int) -> None:
        self._saved_after = saved_after
        self._kept: dict[int, list[Named]] = defaultdict(list)

    def keep(self, unbroken: Training, number: int) -> None:
        if 0 < number - self._saved_after <= unbroken.mode.settling_steps:
            self._kept[number].append({name: each.clone() for name, each in gradients_of(unbroken).items()})

    @torch.no_grad()
    def follow(self, resumed: Training, number: int) -> None:
        """Takes over each kept gradient that is within rounding. One that is further off is left to show."""
        if not self._kept[number]:
            return
        kept = self._kept[number].pop(0)
        terms = max(map(largest, kept.values()), default=0)
        compressed = _compressed_to(kept) if resumed.mode.settings.comm_hook else None
        for name, own in gradients_of(resumed).items():
            if name in kept and distance(own, kept[name]) <= rounding_of_sums(compressed or own.dtype, terms):
                own.copy_(kept[name])


def _compressed_to(gradients: Named) -> torch.dtype | None:
    """A `comm_hook` that adds in half precision leaves only numbers of that dtype."""
    for dtype in (torch.bfloat16, torch.float16):
        if all(distance(each.to(dtype), each) == 0 for each in gradients.values()):
            return dtype
    return None
