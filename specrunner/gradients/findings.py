"""What one stage of the check can conclude."""

from dataclasses import dataclass

from specrunner.gradients.gauge import Gauge
from specrunner.gradients.result import Entry, Pattern

SMALL_ERRORS = "the many small errors that are inside the tolerance"


@dataclass(frozen=True)
class Agreement:
    """No entry of the Jacobian is both outside the tolerance and off by more than the floor."""

    floor: float
    cause: str = "rounding in the op"
    """What keeps the floor from being lower."""


@dataclass(frozen=True)
class Fault:
    """An entry that is confirmed to be wrong, and is yet to be explained."""

    gauge: Gauge
    row: int
    column: int
    analytic: float
    numeric: float
    spread: float
    """At a kink, how far the one-sided slopes lie on either side of `numeric`."""
    beside: bool = False
    """It was found a small step away from the given point, which lies on a kink."""


@dataclass(frozen=True)
class Breach:
    """A failure that needs no more explaining."""

    pattern: Pattern
    headline: str
    details: tuple[str, ...] = ()
    worst: tuple[Entry, ...] = ()
    factor: float | None = None


@dataclass(frozen=True)
class Doubt:
    """The check cannot tell."""

    headline: str
    details: tuple[str, ...] = ()


Finding = Agreement | Fault | Breach | Doubt
