"""The one comparison of nested values, which every check that compares uses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import (
    Cause,
    Inconclusive,
    ItemsDiffer,
    Layers,
    Mismatch,
    Mismatches,
    ObjectsDiffer,
    Part,
    ShapesDiffer,
    ValuesDiffer,
)
from specrunner.core.results import Status, Verdict, errored, passed, verdict_of
from specrunner.core.tolerances import Bounds, could_be_rounding, least_precise
from specrunner.runtime.error_maps import error_map
from specrunner.runtime.nested import Record, children, frozen
from specrunner.runtime.tensors import as_entries, entry_at, is_inexact, name_of, position, widened

_MOST_MAPS = 3
_SINGLETONS = (type, Enum, FunctionType, torch.dtype, torch.layout)


@dataclass(slots=True)
class Comparison:
    """Collects the differences between what an op gave and what it should have."""

    bounds: Callable[[torch.dtype, torch.dtype], Bounds]
    """The tolerance for an actual and an expected tensor of these dtypes."""
    other: str = "the expected value"
    """What messages call the expected side, such as `the reference`."""
    nan_equals_nan: bool = False
    compared: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    """A check may add those that it finds by its own means."""
    notes: list[str] = field(default_factory=list)
    pairs: dict[Part, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The actual and the expected tensor of each part that was compared."""
    cause: Cause | None = None
    """Why rounding does not explain the mismatches, once `allow_for_rounding` has looked."""
    data: dict[str, Any] = field(default_factory=dict)
    """Figures for the JSON results."""
    layers: Layers | None = None
    """The first layer that differs."""
    place: str = ""
    """A sentence to open the headline with, such as `Position 3 changes when position 4 does.`"""
    exact: set[Part] = field(default_factory=set)
    """Parts to which no tolerance applies."""
    resolution: float = 0.0
    """How far off the expected numbers may be because their author rounded them. It only shapes advice."""

    def add(self, name: str, actual: Any, expected: Any, phrase: str = "{}", prefix: str = "") -> None:
        """Compares two values of the same structure. `phrase` and `prefix` are those of `Part`."""
        if not all(type(each) is Tensor and not each.is_nested for each in (actual, expected)):
            actual, expected = frozen(actual), frozen(expected)
        self._add(Part(name, phrase, prefix), actual, expected)

    def add_all(self, actual: Mapping[Part, Any], expected: Mapping[Part, Any]) -> None:
        """Compares the parts that a `Computation` of each side gave."""
        for part, value in actual.items():
            self.add(part.name, value, expected[part], part.phrase, part.prefix)

    def _add(self, part: Part, actual: Any, expected: Any) -> None:
        actual_items, expected_items = children(actual, part.name), children(expected, part.name)
        if actual_items is not None and expected_items is not None:
            if _hold_other_structures(actual, expected):
                note = f"`{part.name}` is a {actual.kind}, which cannot be compared"
                self.notes.append(f"{note}: the two sides keep their tensors in different ways.")
            else:
                self._add_items(part, actual_items, expected_items)
            return
        actual_entries, expected_entries = as_entries(actual), as_entries(expected)
        if actual_entries is not None and expected_entries is not None:
            self._add_tensors(part, actual_entries, expected_entries)
        elif actual is not None or expected is not None:
            self._add_objects(part, actual, expected)

    def verdict(self, *advice: str, notes: Iterable[str] = (), **fields: Any) -> Verdict:
        """Puts what was found into words. `advice` closes the details of a failure."""
        fields["notes"] = tuple(dict.fromkeys((*self.notes, *notes)))
        fields["data"] = self.data | fields.get("data", {})
        if self.mismatches:
            fields["data"] |= self._pictures()
            finding = Mismatches(tuple(self.mismatches), self.cause, self.layers, self.place)
            verdict = verdict_of(finding, *advice, **fields)
            is_undecided = self.cause and self.cause.is_error
            return replace(verdict, status=Status.ERROR, kind=Inconclusive.kind) if is_undecided else verdict
        if not self.compared:
            headline = "Nothing was compared: there is no number on either side."
            return errored(headline, kind="NothingCompared", notes=fields["notes"])
        return passed(**fields)

    def _pictures(self) -> dict[str, Any]:
        """What the HTML report draws."""
        maps = []
        for each in self.mismatches[:_MOST_MAPS]:
            if isinstance(each, ValuesDiffer) and each.total > 1 and each.part in self.pairs:
                actual, expected = self.pairs[each.part]
                excess = _distances(actual, expected, each.bounds, self.nan_equals_nan)[1]
                maps.append(
                    error_map(each.part.prefix + each.part.name, actual, expected, excess, self.other)
                )
        pictures = {"error_maps": maps, "layers": self.layers.to_json() if self.layers else None}
        return {key: value for key, value in pictures.items() if value}

    def _add_items(self, part: Part, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        if missing := [name for name in expected if name not in actual]:
            self.mismatches.append(ItemsDiffer(part, self.other, missing[0], is_missing=True))
        elif extra := [name for name in actual if name not in expected]:
            self.mismatches.append(ItemsDiffer(part, self.other, extra[0], is_missing=False))
        else:
            for name, value in actual.items():
                self._add(part._replace(name=name), value, expected[name])

    def _add_objects(self, part: Part, actual: Any, expected: Any) -> None:
        kinds = {
            each.kind if isinstance(each, Record) else type(each).__name__ for each in (actual, expected)
        }
        if len(kinds) == 1 and isinstance(actual, Record) != isinstance(expected, Record):
            self.notes.append(f"`{part.name}` is a {kinds.pop()}, which holds tensors on one side only.")
            return
        comparable = as_entries(actual) is None and as_entries(expected) is None
        equal = _objects_equal(actual, expected) if comparable else False
        if equal is None:
            self.notes.append(f"`{part.name}` is a {type(actual).__name__}, which cannot be compared.")
            return
        self.compared += 1
        if not equal:
            self.mismatches.append(ObjectsDiffer(part, self.other, _brief(actual), _brief(expected)))

    def _add_tensors(self, part: Part, actual: Tensor, expected: Tensor) -> None:
        if actual.shape != expected.shape:
            self.mismatches.append(ShapesDiffer(part, self.other, list(actual.shape), list(expected.shape)))
            return
        self.compared += actual.numel()
        self.pairs[part] = (actual, expected)
        if actual.dtype is expected.dtype and actual.element_size() > 1 and torch.equal(actual, expected):
            return
        bounds = Bounds() if part in self.exact else self.bounds(actual.dtype, expected.dtype)
        distance, excess = _distances(actual, expected, bounds, self.nan_equals_nan)
        wrong = excess > 0
        if not (count := int(wrong.sum())):
            return
        worst = int(excess.reshape(-1).argmax())
        got, wanted = entry_at(actual, worst, 12), entry_at(expected, worst, 12)
        if got == wanted:
            got, wanted = entry_at(actual, worst, 17), entry_at(expected, worst, 17)
        entry = (position(worst, actual.shape), got, wanted)
        passing = _passing(distance[wrong], widened(expected)[wrong].abs(), bounds)
        dtype = least_precise(name_of(actual.dtype), name_of(expected.dtype))
        gap, largest = float(distance.max()), float(widened(expected).abs().nan_to_num(0, 0).max())
        is_small = gap <= self.resolution or (
            is_inexact(actual.dtype) and could_be_rounding(dtype, gap, largest)
        )
        is_masked = (widened(expected) == -math.inf) & ~wrong
        largest = largest if bool((widened(expected).isfinite() | is_masked).all()) else math.inf
        self.mismatches.append(
            ValuesDiffer(part, self.other, count, actual.numel(), *entry, bounds, *passing, is_small, largest)
        )


def _hold_other_structures(actual: Any, expected: Any) -> bool:
    """Two caches may keep the same things in other ways. Within one class, another shape is a difference."""
    if not (
        isinstance(actual, Record) and isinstance(expected, Record) and actual.is_plain and expected.is_plain
    ):
        return False
    if actual.parts.keys() != expected.parts.keys():
        return True
    shapes = (
        {key: getattr(part, "shape", None) for key, part in each.parts.items()} for each in (actual, expected)
    )
    return actual.kind != expected.kind and next(shapes) != next(shapes)


def _objects_equal(actual: Any, expected: Any) -> bool | None:
    """`None` for objects of one type that `==` says nothing about: caches, or holders of tensors."""
    if type(actual) is not type(expected):
        return (actual == expected) is True
    has_equality = any("__eq__" in vars(base) for base in type(actual).__mro__[:-1])
    if isinstance(actual, Tensor) or not (has_equality or isinstance(actual, _SINGLETONS)):
        return None
    try:
        return bool(actual == expected)
    except (RuntimeError, ValueError):
        return None


def _distances(
    actual: Tensor, expected: Tensor, bounds: Bounds, nan_equals_nan: bool
) -> tuple[Tensor, Tensor]:
    """How far apart the entries are, and by how much that exceeds the tolerance."""
    wide_actual, wide_expected = widened(actual), widened(expected)
    distance = (wide_actual - wide_expected).abs().nan_to_num(math.inf, math.inf)
    same = wide_actual == wide_expected
    if not is_inexact(actual.dtype) and not is_inexact(expected.dtype):
        # float64 cannot tell large integers apart, but it holds each half of one.
        (high, low), (other_high, other_low) = _halves(actual), _halves(expected)
        distance = (widened(high - other_high) * 2**32 + widened(low - other_low)).abs()
        same = distance == 0
    if nan_equals_nan:
        same |= wide_actual.isnan() & wide_expected.isnan()
    distance = distance.masked_fill(same, 0)
    return distance, distance - bounds.atol - bounds.rtol * wide_expected.abs().nan_to_num(0, 0)


def _halves(whole: Tensor) -> tuple[Tensor, Tensor]:
    """The upper and the lower 32 bits of integers."""
    if whole.dtype is torch.uint64:
        bits = whole.view(torch.int64)
        return (bits >> 32) & 0xFFFFFFFF, bits & 0xFFFFFFFF
    return whole.long() >> 32, whole.long() & 0xFFFFFFFF


def _passing(distance: Tensor, size: Tensor, bounds: Bounds) -> tuple[float, float]:
    """The least atol, and the least rtol, that would pass with the other left as it is."""
    if not bool(distance.isfinite().all()):
        return math.inf, math.inf
    return float((distance - bounds.rtol * size).max()), float(((distance - bounds.atol) / size).max())


def _brief(value: Any) -> str:
    if isinstance(value, Tensor) and value.dim():
        return f"a tensor of shape {list(value.shape)}"
    if (parts := children(value, "")) is not None:
        return f"a {value.kind if isinstance(value, Record) else type(value).__name__} of {len(parts)}"
    return repr(value.item() if isinstance(value, Tensor) and not value.is_meta else value)[:80]
