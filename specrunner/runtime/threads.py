"""Gives a case its process's share of the cores as threads, but only if its tensors are large.

Threads wait for each other after every kernel. On a busy machine that costs a small case far more than its
work. The choice rests on sizes and never on the clock, since the number of threads changes how sums round.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

LARGE = 2**18
"""Entries, in an op's arguments and parameters together."""


class _Threads:
    """torch's threads in this process. A number that the user sets in `OMP_NUM_THREADS` is left alone."""

    def __init__(self) -> None:
        self._share = 1
        self._is_taken = False

    def offer(self, share: int) -> None:
        """Goes down to one thread, and lets the next large op take `share`."""
        self._share = share
        # Setting the number makes a new pool and empties oneDNN's cache, even if it stays the same.
        if torch.get_num_threads() != 1:
            _set(1)

    def take(self) -> None:
        """Takes the threads that are on offer."""
        if self._share > 1 and not self._is_taken:
            self._is_taken = True
            _set(self._share)

    def take_if_large(self, tensors: Callable[[], Mapping[str, Tensor]]) -> None:
        """Takes the threads that are on offer, if these tensors are worth them."""
        if self._share > 1 and sum(each.numel() for each in tensors().values()) >= LARGE:
            self.take()

    def withdraw(self) -> None:
        """Ends the offer, and gives back what was taken."""
        if self._is_taken:
            _set(1)
        self._share, self._is_taken = 1, False


def _set(count: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(count)


THREADS = _Threads()
