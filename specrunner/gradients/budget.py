"""What the op's calls cost, and how many of them a slow op has time for.

A cheap op is never stopped and always takes the same path, so its verdict does not depend on the clock.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from specrunner.gradients.interface import Calls, Deadlines

Direction = Literal["forward", "backward"]

_SLOW_SECONDS = 0.005
# The first calls may compile, import or tune.
_CALLS_TO_JUDGE = 3


class OutOfTime(BaseException):
    """The next call would end too late. It is no `Exception`, since those are taken for the op's own."""


class Budget:
    """Counts and times the calls of one check."""

    def __init__(self, deadlines: Deadlines) -> None:
        self.calls = Calls()
        self.was_cut_short = False
        """Some work that could have lowered the floor was left out."""
        self._deadlines, self._deadline = deadlines, deadlines.verdict
        # The quickest call says most about the op, and least about what else the machine was doing.
        self._quickest: dict[Direction, float] = {}
        self._started = 0.0

    @property
    def is_slow(self) -> bool:
        """Whether there is a deadline, and the op's calls take long enough for it to count."""
        if self._deadlines.verdict == math.inf:
            return False
        judged = (way for way in self._quickest if getattr(self.calls, way) >= _CALLS_TO_JUDGE)
        return any(self._quickest[way] >= _SLOW_SECONDS for way in judged)

    def seconds_for(self, forwards: int, backwards: int) -> float:
        """Returns the least time that so many calls take."""
        return forwards * self._quickest.get("forward", 0.0) + backwards * self._quickest.get("backward", 0.0)

    def has_time_for(self, forwards: int, backwards: int) -> bool:
        """Says whether so many calls could end in time."""
        return not self.is_slow or time.monotonic() + self.seconds_for(forwards, backwards) <= self._deadline

    def start(self, direction: Direction) -> None:
        """Counts a call that is about to be made, or raises `OutOfTime`."""
        self._started = time.monotonic()
        if self._started + self._quickest.get(direction, 0.0) > self._deadline and self.is_slow:
            raise OutOfTime
        setattr(self.calls, direction, getattr(self.calls, direction) + 1)

    def stop(self, direction: Direction) -> None:
        """Notes what the call took."""
        seconds = time.monotonic() - self._started
        self._quickest[direction] = min(seconds, self._quickest.get(direction, seconds))

    def gives_up_refining(self) -> bool:
        """Says whether it is time to settle for the floor that has been reached."""
        self.was_cut_short |= time.monotonic() > self._deadlines.refining and self.is_slow
        return self.was_cut_short

    @contextmanager
    def refining(self, *, required: bool = False) -> Iterator[None]:
        """Runs work that only lowers the floor, and gives it up early enough for the rest of the check."""
        if required:
            yield
            return
        outer, self._deadline = self._deadline, min(self._deadline, self._deadlines.refining)
        try:
            yield
        except OutOfTime:
            self.was_cut_short = True
        finally:
            self._deadline = outer
