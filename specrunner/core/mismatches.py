"""The findings of a comparison: each way in which a value can differ from the one it is compared with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from specrunner.core.findings import Finding
from specrunner.core.tolerances import Bounds
from specrunner.core.wording import count_of

GRADIENT = "The gradient for {}"
"""The `Part.phrase` of a gradient."""
_MISMATCHES_SHOWN = 8


class Part(NamedTuple):
    """One of the things compared, and what messages call it."""

    name: str
    """Such as `output[0]`."""
    phrase: str = "{}"
    """How a sentence starts with the name, such as `The gradient for {}`."""
    prefix: str = ""
    """What stands before the name in one of its entries, as in `grad.x[0]`."""

    def __str__(self) -> str:
        return self.phrase.format(f"`{self.name}`")


@dataclass(frozen=True)
class Mismatch(Finding):
    """The base of all findings about one part."""

    kind = "Mismatch"
    part: Part
    other: str
    """What the expected side is called, such as `the reference`."""


@dataclass(frozen=True)
class ValuesDiffer(Mismatch):
    """Some entries of a tensor are outside the tolerance."""

    wrong: int
    total: int
    position: str
    actual: str
    expected: str
    """The worst entry's index, and its two values with enough digits to tell them apart."""
    bounds: Bounds
    passing_atol: float
    passing_rtol: float
    """The least of each that would pass, with the other left as it is."""

    def headline(self) -> str:
        both_nan = ": both hold NaN, which equals nothing" * ("nan" in self.actual and "nan" in self.expected)
        return f"{self.part} differs from {self.other} in {count_of(self.wrong, self.total)}{both_nan}."

    def details(self) -> Iterable[str]:
        return self.worst_entry(), self.advice()

    def worst_entry(self) -> str:
        """A sentence with both values of the entry that is furthest outside the tolerance."""
        entry = self.part.prefix + self.part.name + self.position
        return f"Worst entry: {entry} is {self.actual}, and {self.other} is {self.expected}."

    def advice(self) -> str:
        """The tolerance in force, and one that would pass."""
        if self.passing_atol == math.inf:
            return "No tolerance would pass: some entries are NaN or infinite. NaN equals only a written NaN."
        choices = [f"`atol: {_rounded_up(self.passing_atol)}`"]
        if self.passing_rtol < 0.5:
            choices.append(f"`rtol: {_rounded_up(self.passing_rtol)}`")
        return f"The tolerance is {self.bounds}. It would pass with {' or '.join(choices)}."


@dataclass(frozen=True)
class ShapesDiffer(Mismatch):
    """Two tensors have different shapes."""

    actual: list[int]
    expected: list[int]

    def headline(self) -> str:
        return f"{self.part} has shape {self.actual}, but {self.other} has shape {self.expected}."


@dataclass(frozen=True)
class ObjectsDiffer(Mismatch):
    """Two values that are not both tensors differ, or two tensors' dtypes. Each is described briefly."""

    actual: str
    expected: str

    def headline(self) -> str:
        return f"{self.part} is {self.actual}, but {self.other} is {self.expected}."


@dataclass(frozen=True)
class ItemsDiffer(Mismatch):
    """One container has an item that the other lacks."""

    item: str
    is_missing: bool

    def headline(self) -> str:
        if self.is_missing:
            return f"{self.part} lacks `{self.item}`, which {self.other} has."
        return f"{self.part} has `{self.item}`, which {self.other} lacks."


@dataclass(frozen=True)
class GoneOrNew(Mismatch):
    """A part exists only in an earlier record, or only now."""

    is_gone: bool
    record: str = ""
    """Such as `the snapshot`."""

    def headline(self) -> str:
        gone = f"is in {self.record}, but gone" if self.record else "is gone"
        return f"{self.part} {gone if self.is_gone else 'is new'}."


@dataclass(frozen=True)
class OneSidedGradient(Mismatch):
    """One side has no gradient, and the other has one that is not zero."""

    is_missing: bool

    def headline(self) -> str:
        if self.is_missing:
            return f"{self.part} is missing, but that of {self.other} is not zero."
        return f"{self.part} is not zero, but {self.other} has none."

    def details(self) -> Iterable[str]:
        return () if self.is_missing else ("To compare outputs only, write `gradients: false`.",)


@dataclass(frozen=True)
class Scaled(Mismatch):
    """All entries are off by one factor, which rounding never does."""

    factor: float

    def headline(self) -> str:
        return f"{self.part} is {self.factor:.4g} times that of {self.other}."


@dataclass(frozen=True)
class Mismatches(Finding):
    """All that one comparison found. The first is told in full."""

    kind = "Mismatch"
    found: tuple[Mismatch, ...]

    def headline(self) -> str:
        return self.found[0].headline()

    def details(self) -> Iterator[str]:
        first, *others = self.found
        yield from first.details()
        yield from (other.headline() for other in others[:_MISMATCHES_SHOWN])
        if len(others) > _MISMATCHES_SHOWN:
            yield f"And {len(others) - _MISMATCHES_SHOWN} more differ."
        passing = [each.passing_atol if isinstance(each, ValuesDiffer) else math.inf for each in self.found]
        if passing[0] < max(passing) < math.inf:
            yield f"All of them would pass with `atol: {_rounded_up(max(passing))}`."


def _rounded_up(number: float) -> str:
    # Two digits round down by at most 5%.
    return f"{float(f'{number * 1.051:.2g}'):g}"
