"""What a test asks of its hunt, and what a hunt finds."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from specrunner.core.checks import Check
from specrunner.core.findings import Finding
from specrunner.core.setups import Setup

FAMILIES = ("sizes", "values", "layouts", "memory", "reuse", "steps")
CALL_FAMILIES = ("layouts", "memory", "reuse")
"""Those that keep the numbers, and change how the op is called."""
MOST_ENTRIES = 2**21
"""No variation's inputs are larger than this, or than twice the written ones."""
NOT_COUNTED = "NotCounted"
"""The kind of the skip for a variation that says nothing about the op."""
REFUSED = "Refused"
"""The kind of the skip for a variation on which the op states a limit. The headline is its message."""


@dataclass(frozen=True, slots=True)
class Variant:
    """A setup and a check: all that decides a verdict."""

    setup: Setup
    check: Check


@dataclass(frozen=True, slots=True)
class SizeVariable:
    """A variable that sets the size of an input, and so may also set that of a layer.

    The spec cannot be read again while it runs. So it is read in advance with two other values, which shows
    how each number follows the variable.
    """

    name: str
    value: int
    doubled: Variant
    tripled: Variant

    def applied(self, written: Variant, current: Variant, value: int) -> Variant:
        """`current` as it would be with the variable at `value`. Raises `ValueError` if that is unknown."""
        changed: Variant = _followed(value / self.value, current, written, self.doubled, self.tripled)
        return changed


def _followed(ratio: float, current: Any, once: Any, twice: Any, thrice: Any) -> Any:
    trees = (current, once, twice, thrice)
    if once is twice or once == twice:
        return current
    if all(type(each) in (int, float) for each in trees):
        number = _number_at(ratio, once, twice, thrice) * (current / once if current != once else 1)
        if type(once) is int and abs(number - round(number)) > 1e-9:
            raise ValueError("A size would not be whole.")
        return round(number) if type(once) is int else number
    if isinstance(once, list | tuple) and all(type(each) is type(once) for each in trees):
        return type(once)(_followed(ratio, *parts) for parts in zip(*trees, strict=True))
    if isinstance(once, Mapping) and all(
        isinstance(each, Mapping) and each.keys() == once.keys() for each in trees
    ):
        return {key: _followed(ratio, *(each[key] for each in trees)) for key in once}
    if dataclasses.is_dataclass(once) and all(type(each) is type(once) for each in trees):
        names = [field.name for field in dataclasses.fields(once)]
        fields = {name: _followed(ratio, *(getattr(each, name) for each in trees)) for name in names}
        return dataclasses.replace(current, **fields)
    raise ValueError("The variable changes more than numbers.")


def _number_at(ratio: float, once: float, twice: float, thrice: float) -> float:
    """Follows a line, as for `$n + 1`, or a power, as for `$n ** -0.5`."""
    if math.isclose(thrice - twice, twice - once):
        return once + (twice - once) * (ratio - 1)
    if ratio and once * twice > 0 and math.isclose(once * 3 ** (power := math.log2(twice / once)), thrice):
        return float(once * ratio**power)
    raise ValueError("A number follows the variable in an unknown way.")


@dataclass(frozen=True, slots=True)
class Hunt:
    """The `hunt` key."""

    vary: tuple[str, ...] = FAMILIES
    keep: tuple[str, ...] = ()
    trials: int | None = None
    refuses: tuple[str, ...] = ()
    variables: tuple[SizeVariable, ...] = ()
    """Not a key: the planner fills it in for each case."""
    is_long: bool = False
    """Not a key: it is set on the case of a variation that has a far longer axis than the written one."""

    def count(self, *, trains: bool) -> int:
        """How many variations to try."""
        return self.trials or (40 if trains else 150)

    def families(self, *, trains: bool) -> list[str]:
        """Those of `vary` that apply to a check which judges a training, or to one that does not."""
        others = CALL_FAMILIES if trains else ("steps",)
        return [each for each in self.vary if each not in others]


@dataclass(frozen=True)
class FoundByHunt(Finding):
    """A variation failed, and was shrunk."""

    variant: Variant
    conditions: str
    """A sentence on what the failure needs."""
    summary: str
    explanation: tuple[str, ...]
    """The check's own headline and details."""
    test: str
    """YAML that fails without a search."""

    def headline(self) -> str:
        return f"{self.conditions} {self.summary}"

    def details(self) -> Iterator[str]:
        yield from self.explanation
        yield f"This test fails without a search. Paste it under `tests`:\n{self.test}"
