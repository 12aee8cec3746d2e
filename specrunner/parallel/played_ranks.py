"""Several ranks played by one process, in threads that take turns and meet only to add tensors up."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor

from specrunner.parallel.seats import Seat


class Table:
    def __init__(self, device: torch.device, world_size: int) -> None:
        self.seats = [_PlayedSeat((device,), rank, world_size, self) for rank in range(world_size)]
        self._turn = threading.Lock()
        self._terms: dict[int, Tensor] = {}
        self._total = torch.empty(0)
        self._barrier = threading.Barrier(world_size, self._add_up)

    def play(self, parts: Sequence[Callable[[], object]]) -> None:
        """Runs one function for each seat, and raises what the first that failed has raised."""
        with ThreadPoolExecutor(len(parts)) as threads:
            errors = [each.exception() for each in [threads.submit(self._play, part) for part in parts]]
        if error := next((each for each in errors if each and not _is_left_waiting(each)), None):
            raise error

    def total(self, rank: int, tensor: Tensor) -> Tensor:
        self._terms[rank] = tensor.detach()
        self._turn.release()
        try:
            self._barrier.wait()
        finally:
            self._turn.acquire()
        return self._total.clone()

    def _add_up(self) -> None:
        self._total = torch.stack([self._terms[rank] for rank in sorted(self._terms)]).sum(0)

    def _play(self, part: Callable[[], object]) -> None:
        # A GPU has one thread for all backwards, and a seat that waited in it would hold up the others.
        with self._turn, torch.autograd.set_multithreading_enabled(False):
            try:
                part()
            except BaseException:
                self._barrier.abort()
                raise


@dataclass(frozen=True)
class _PlayedSeat(Seat):
    table: Table = field(default=None)  # type: ignore[assignment]

    def total(self, tensor: Tensor) -> Tensor:
        return self.table.total(self.rank, tensor)


def _is_left_waiting(error: BaseException) -> bool:
    return isinstance(getattr(error, "error", error), threading.BrokenBarrierError)
