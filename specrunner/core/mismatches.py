"""The findings of a comparison: each way in which a value can differ from the one it is compared with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from specrunner.core.findings import Finding
from specrunner.core.tolerances import Bounds
from specrunner.core.wording import count_of, counted

GRADIENT = "The gradient for {}"
"""The `Part.phrase` of a gradient."""
_MISMATCHES_SHOWN = 8
_LAYERS_SHOWN = 24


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
    """The smallest atol, or else rtol, with which it would pass."""
    is_small: bool = False
    """Rounding could explain the difference."""
    largest: float = 0.0
    """The size of the largest expected entry. Infinite if one is not finite, unless both sides have -inf."""

    @property
    def _both_nan(self) -> bool:
        return "nan" in self.actual and "nan" in self.expected

    def headline(self) -> str:
        both_nan = ": both hold NaN, which equals nothing" if self._both_nan else ""
        return f"{self.part} differs from {self.other} in {count_of(self.wrong, self.total)}{both_nan}."

    def details(self) -> Iterable[str]:
        return self.worst_entry(), self.advice()

    def worst_entry(self) -> str:
        """A sentence with both values of the entry that is furthest outside the tolerance."""
        entry = self.part.prefix + self.part.name + self.position
        return f"Worst entry: {entry} is {self.actual}, and {self.other} is {self.expected}."

    def advice(self) -> str:
        """The tolerance in force and, if rounding could explain the difference, one that would pass."""
        if self.passing_atol == math.inf:
            hint = " Two NaNs count as equal only if the spec itself has a `nan`." if self._both_nan else ""
            return f"No tolerance would pass: some entries are NaN or infinite.{hint}"
        if not self.is_small:
            return f"The tolerance is {self.bounds}."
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
class Cause(Finding):
    """Why rounding does not explain a difference. Its headline is printed after that of the mismatch."""

    part: Part


@dataclass(frozen=True)
class OtherFunction(Cause):
    """The two sides differ in float64."""

    in_float64: ValuesDiffer | None
    """`None` if the case itself is in float64."""

    def headline(self) -> str:
        return "It is not the same function: they differ in float64 too." if self.in_float64 else ""

    def details(self) -> Iterator[str]:
        if self.in_float64:
            yield f"With both in float64: {self.in_float64.headline()} {self.in_float64.worst_entry()}"
        else:
            yield "The difference is too large to be rounding, so it is not the same function."


@dataclass(frozen=True)
class Inaccurate(Cause):
    """A result is further from its float64 value than rounding explains."""

    dtype: str
    roundings: float
    limit: float
    """The error and the most that is allowed, both in multiples of what one rounding causes."""
    place: str = ""
    factor: float | None = None
    side: str | None = None
    """What the expected side is called, if the error is on that side."""
    detour: str | None = None
    """A less precise dtype that the op casts to inside."""
    is_confirmed: bool = False
    """The two sides agree in float64."""

    def headline(self) -> str:
        name = f"`{self.part.prefix}{self.part.name}{self.place}`" + (f" of {self.side}" if self.side else "")
        if self.factor is not None:
            digits = max(3, 2 - math.floor(math.log10(abs(self.factor - 1))))
            problem = f"{name} is {self.factor:.{digits}f} times its exact value"
        elif self.roundings == math.inf:
            problem = f"{name} differs from its exact value"
        else:
            found, limit = _brief(self.roundings), _brief(self.limit)
            problem = f"the error of {name} is as large as {found} roundings, and {limit} are allowed"
        return f"Rounding in {self.dtype} does not explain it: {problem}."

    def details(self) -> Iterator[str]:
        if self.detour:
            yield f"The op casts to {self.detour} inside, which is less precise than {self.dtype}."
        elif self.is_confirmed:
            yield (
                "In float64 the two agree, so precision is lost on the way. Look for a long sum that is kept "
                f"in {self.dtype}, or a difference of nearly equal numbers."
            )
        else:
            yield (
                "One side does not run in float64, so there is no telling whether it computes something else "
                "or only loses precision."
            )


@dataclass(frozen=True)
class Inconclusive(Cause):
    """The comparison cannot tell a right op from a wrong one in this dtype."""

    kind = "Undecided"
    is_error = True
    dtype: str
    could_miss: float | None
    """How far rounding alone could move the result, or `None` if the trouble is the reference's error."""

    def headline(self) -> str:
        if self.could_miss is None:
            return f"No verdict: the reference is itself far from its float64 result, in {self.dtype}."
        amount = _percent(self.could_miss) if self.could_miss < 1 else "more than its own size"
        return f"No verdict: rounding in {self.dtype} alone could move it by {amount}."

    def details(self) -> Iterator[str]:
        if self.could_miss is None:
            yield "The op is close to that result. To compare with it, add `dtype: float64` under `matches`."
        else:
            yield "Use inputs for which the result is less sensitive, a wider dtype, or write a `tolerance`."


@dataclass(frozen=True)
class WithinRounding:
    """A difference is outside the default tolerance, but rounding explains it."""

    part: Part
    dtype: str
    roundings: float
    """The largest error among the results, which is that of `part`."""
    least_certain: Part
    could_miss: float
    """The largest error that would have passed, as a share of the values of `least_certain`."""
    is_confirmed: bool = False
    inside: str | None = None
    """The dtype that a side computes in, if that is less precise than the case's."""
    not_unique: str = ""

    def notes(self) -> Iterator[str]:
        """What the reader of a pass should know."""
        same = "the two agree in float64, and " * self.is_confirmed
        worst, blurred = (f"`{part.prefix}{part.name}`" for part in (self.part, self.least_certain))
        missed = (
            f"an error of up to {_percent(self.could_miss)} in {blurred} could have been missed"
            if self.could_miss < 1
            else f"{blurred} is so near to zero that an error as large as its values could have been missed"
        )
        yield (
            f"Outside the default tolerance, but rounding explains it: {same}the largest error, in {worst}, "
            f"is as large as {_brief(self.roundings)} roundings of {self.dtype}. In {self.dtype}, {missed}."
        )
        if self.inside:
            yield f"One side computes in {self.inside} inside, so both are judged by that precision."
        if self.not_unique:
            yield (
                f"A tie or a kink allows several answers for {self.not_unique}. "
                "With the inputs moved slightly off it, the two sides agree."
            )

    def to_json(self) -> dict[str, object]:
        """The `rounding` entry of a verdict's data."""
        return {
            "dtype": self.dtype,
            "roundings": self.roundings,
            "could_miss": self.could_miss if math.isfinite(self.could_miss) else None,
            "agrees_in_float64": self.is_confirmed,
        }


@dataclass(frozen=True)
class ClassesDiffer(Mismatch):
    """The class with the highest score is another one."""

    wrong: int
    total: int
    position: str
    """Of the first sample that differs; empty if there is only one."""
    classes: tuple[int, int]
    """The actual one and the expected one."""
    scores: tuple[float, float]
    other_scores: tuple[float, float] | None = None
    """Each side's scores for those two classes."""

    def headline(self) -> str:
        (actual, expected), (score, other_score) = self.classes, self.scores
        where = f" at {self.position}" if self.position else ""
        return (
            f"{self.part} gives class {actual} (score {score:.4g}){where}, "
            f"but {self.other} is class {expected}, to which it gives the score {other_score:.4g}."
        )

    def details(self) -> Iterator[str]:
        if scores := self.other_scores:
            first, second = self.classes
            yield (
                f"In {self.other}, class {second} has the score {scores[1]:.4g}, and class {first} has "
                f"{scores[0]:.4g}."
            )
        if self.total > 1:
            yield f"The class differs for {self.wrong:,} of {self.total:,} samples."


class Layer(NamedTuple):
    """How far one submodule's results are apart on the two sides, as a share of their size."""

    name: str
    kind: str
    """The name of its class."""
    error: float
    differs: bool


@dataclass(frozen=True)
class Layers:
    """The layers of a model, and the first in which two runs differ."""

    direction: str
    """`forward` or `backward`."""
    layers: tuple[Layer, ...]
    """In the order in which they ran."""
    first: Layer | None
    """The first whose result differs, though what it was given agrees."""
    unpaired: int
    dtype: str

    def headline(self) -> str:
        """A sentence for the verdict's headline, if any layer differs."""
        if self.first:
            what = "result" if self.direction == "forward" else "backward"
            return f"The first layer whose {what} differs is `{self.first.name}` ({self.first.kind})."
        if later := next((each for each in self.layers if each.differs), None):
            return f"It first shows in `{later.name}`, whose input already differs."
        return ""

    def details(self) -> Iterator[str]:
        """The layers around the first that differs, with their errors."""
        differing = [index for index, each in enumerate(self.layers) if each is self.first]
        differing += (index for index, each in enumerate(self.layers) if each.differs)
        start = max(0, (differing or [0])[0] - _LAYERS_SHOWN // 2)
        shown = self.layers[start : start + _LAYERS_SHOWN]
        lines = [
            f"  {each.error:9.1e}  {each.name} ({each.kind})" + "  <- the first" * (each is self.first)
            for each in shown
        ]
        part = f", {len(shown)} of {len(self.layers)}" * (len(shown) < len(self.layers))
        yield "\n".join(
            [f"Each layer's relative error in the {self.direction}, in {self.dtype}{part}:", *lines]
        )
        if self.unpaired:
            yield (
                f"{counted(self.unpaired, 'layer')} could not be paired, by name or by shape, and may hide "
                "the cause."
            )

    def to_json(self) -> dict[str, object]:
        """The `layers` entry of a verdict's data."""
        layers = [
            {
                "name": each.name,
                "error": each.error if math.isfinite(each.error) else None,
                "differs": each.differs,
            }
            for each in self.layers
        ]
        first = self.first.name if self.first else None
        return {"direction": self.direction, "first": first, "layers": layers, "unpaired": self.unpaired}


@dataclass(frozen=True)
class Mismatches(Finding):
    """All that one comparison found. The first is described in full, and the others by their headlines."""

    kind = "Mismatch"
    found: tuple[Mismatch, ...]
    cause: Cause | None = None
    layers: Layers | None = None
    place: str = ""
    """A check's own first sentence, such as `Position 3 changes when position 5 does.`"""

    def headline(self) -> str:
        others = (each.headline() for each in (self.found[0], self.cause, self.layers) if each)
        return " ".join(filter(None, (self.place, *others)))

    def details(self) -> Iterator[str]:
        first, *others = self.found
        passing = [
            each.passing_atol if isinstance(each, ValuesDiffer) and each.is_small else math.inf
            for each in self.found
        ]
        if isinstance(first, ValuesDiffer) and max(passing) == math.inf:
            first = replace(first, is_small=False)
        yield from first.details()
        yield from self.cause.details() if self.cause else ()
        yield from (other.headline() for other in others[:_MISMATCHES_SHOWN])
        if len(others) > _MISMATCHES_SHOWN:
            yield f"And {len(others) - _MISMATCHES_SHOWN} more differ."
        if passing[0] < max(passing) < math.inf:
            yield f"All of them would pass with `atol: {_rounded_up(max(passing))}`."
        yield from self.layers.details() if self.layers else ()


def _brief(number: float) -> str:
    if number >= 1e12:
        return f"{number:.1e}"
    return f"{number:.1f}" if number < 100 else f"{number:,.0f}"


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _rounded_up(number: float) -> str:
    # Two digits round down by at most 5%.
    return f"{float(f'{number * 1.051:.2g}'):g}"
