"""Ranks as threads of one process, for the single run of a mode whose ranks step on their own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor

from specrunner.training.context import RankContext


class SimulatedGroup:
    """Ranks as threads of one process, which run one at a time and meet only to sum a tensor."""

    def __init__(self, device: torch.device, world_size: int) -> None:
        self.contexts = [_SimulatedRank((device,), rank, world_size, self) for rank in range(world_size)]
        self._turn = threading.Lock()
        self._terms: dict[int, Tensor] = {}
        self._total = torch.empty(0)
        self._barrier = threading.Barrier(world_size, self._add_up)

    def run(self, parts: Sequence[Callable[[], object]]) -> None:
        """Runs one function for each context, and raises what the first that failed has raised."""
        with ThreadPoolExecutor(len(parts)) as threads:
            errors = [each.exception() for each in [threads.submit(self._run, part) for part in parts]]
        if error := next((each for each in errors if each and not _is_left_waiting(each)), None):
            raise error

    def total(self, rank: int, tensor: Tensor) -> Tensor:
        """Waits for every rank's tensor, and returns their sum."""
        self._terms[rank] = tensor.detach()
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()
        return self._total.clone()

    def _add_up(self) -> None:
        self._total = torch.stack([self._terms[rank] for rank in sorted(self._terms)]).sum(0)

    def _run(self, part: Callable[[], object]) -> None:
        if (device := self.contexts[0].device).type != "cpu":
            # A new thread starts on the first accelerator, whichever the process was given.
            torch.accelerator.set_device_index(device.index or 0)
        # A GPU has one thread for all backwards, and a context that waited in it would hold up the others.
        with self._turn, torch.autograd.set_multithreading_enabled(False):
            try:
                part()
            except BaseException:
                self._barrier.abort()
                raise


@dataclass(frozen=True)
class _SimulatedRank(RankContext):
    group: SimulatedGroup = field(default=None)  # type: ignore[assignment]

    def total(self, tensor: Tensor) -> Tensor:
        return self.group.total(self.rank, tensor)


def _is_left_waiting(error: BaseException) -> bool:
    return isinstance(getattr(error, "error", error), threading.BrokenBarrierError)
