"""How far each compared quantity was from its reference, step by step, for the report's plots."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any


class History:
    """Keeps a few numbers for each quantity and step, and no tensor."""

    def __init__(self, world_size: int) -> None:
        self.step = 0
        self._ranks = range(world_size)
        self._bounds: dict[str, dict[int, float]] = defaultdict(dict)
        self._distances: dict[str, dict[tuple[int, int], float]] = defaultdict(dict)

    def note(self, quantity: str, ranks: Iterable[int], distance: float, bound: float) -> None:
        """Of several notes on one quantity in one step, the largest distance and the last bound count."""
        self._bounds[quantity][self.step] = bound
        distances = self._distances[quantity]
        for rank in ranks:
            distances[rank, self.step] = max(distance, distances.get((rank, self.step), 0.0))

    def largest(self, openings: tuple[str, ...]) -> list[list[float | None]]:
        """For each rank and step, the largest distance of the quantities whose names start so."""
        chosen = [each for quantity, each in self._distances.items() if quantity.startswith(openings)]
        return [
            [
                _finite(max((each.get((rank, step), 0.0) for each in chosen), default=0.0))
                for step in self._steps
            ]
            for rank in self._ranks
        ]

    def divergence(self, quantity: str, step: int) -> dict[str, Any]:
        """The course of a quantity that first failed in `step`. Lists start at step 1."""
        bounds, distances = self._bounds[quantity], self._distances[quantity]
        return {
            "quantity": quantity,
            "step": step,
            "bounds": [_finite(bounds.get(each)) for each in self._steps],
            "ranks": {
                str(rank): [_finite(distances.get((rank, each))) for each in self._steps]
                for rank in self._ranks
            },
        }

    @property
    def _steps(self) -> range:
        return range(1, self.step + 1)


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
