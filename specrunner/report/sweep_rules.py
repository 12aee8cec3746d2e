"""Name the axis values that separate a sweep's bad rows from its good ones.

"Fails only when C" is said when every bad row meets C. On each axis the bad rows' values make one such
condition, and conditions are joined greedily, each time taking the one that rules out the most good rows.
Failures with two causes ("a = 1 or b = 1") have no such form, but then the good rows do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from specrunner.report.text import listed

Point: TypeAlias = Mapping[str, str]
"""A case's value on each axis, as it is spelled."""

_MOST_CONDITIONS = 3
_MOST_LISTED_VALUES = 4
_BLOCK_SIZES = (2, 3, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True, slots=True)
class Axis:
    name: str
    values: tuple[str, ...]
    """Ascending if `numeric`, and otherwise in the order written."""
    numeric: bool


@dataclass(frozen=True, slots=True)
class Rule:
    sentence: str
    axes: tuple[Axis, ...] = ()


@dataclass(frozen=True, slots=True)
class _Condition:
    axis: Axis
    values: frozenset[str]
    text: str

    def filter(self, points: Sequence[Point]) -> list[Point]:
        return [point for point in points if point[self.axis.name] in self.values]


def find_rule(axes: Sequence[Axis], bad: Sequence[Point], good: Sequence[Point]) -> Rule:
    conditions, good_left = _separate(axes, bad, good)
    if not good_left:
        return _rule("Fails", conditions)
    opposite, bad_left = _separate(axes, good, bad)
    if not bad_left:
        return _rule("Passes", opposite)
    if conditions:
        return _rule("Fails", conditions, f", in {len(bad):,} of those {len(bad) + good_left:,} cases")
    return Rule("No simple rule separates the bad rows from the good.")


def _rule(verb: str, conditions: list[_Condition], caveat: str = "") -> Rule:
    clauses = " and ".join(condition.text for condition in conditions)
    return Rule(f"{verb} only when {clauses}{caveat}.", tuple(condition.axis for condition in conditions))


def _separate(
    axes: Sequence[Axis], inside: Sequence[Point], outside: Sequence[Point]
) -> tuple[list[_Condition], int]:
    """Conditions that all of `inside` meet, and how many of `outside` meet them too."""
    candidates = []
    for axis in axes:
        values = frozenset(point[axis.name] for point in inside)
        if len(values) < len(axis.values) and (text := _spell(axis, values)):
            candidates.append(_Condition(axis, values, text))
    chosen: list[_Condition] = []
    while candidates and len(chosen) < _MOST_CONDITIONS:
        left, _, best = min(
            (len(each.filter(outside)), len(each.values), n) for n, each in enumerate(candidates)
        )
        if left == len(outside):
            break
        chosen.append(candidates.pop(best))
        outside = chosen[-1].filter(outside)
    return chosen, len(outside)


def _spell(axis: Axis, values: frozenset[str]) -> str | None:
    """A short condition that holds for just these of the axis's values, if there is one."""
    inside = [value for value in axis.values if value in values]
    outside = [value for value in axis.values if value not in values]
    if len(inside) == 1:
        return f"{axis.name} = {inside[0]}"
    if axis.numeric and (text := _as_range(axis, inside) or _as_multiples(axis, inside, outside)):
        return text
    shorter, verb = (inside, "is") if len(inside) <= len(outside) else (outside, "is not")
    return f"{axis.name} {verb} {listed(shorter, 'or')}" if len(shorter) <= _MOST_LISTED_VALUES else None


def _as_range(axis: Axis, inside: list[str]) -> str | None:
    first, last = axis.values.index(inside[0]), axis.values.index(inside[-1])
    if last - first + 1 != len(inside):
        return None
    if first == 0:
        return f"{axis.name} < {axis.values[last + 1]}"
    if last == len(axis.values) - 1:
        return f"{axis.name} > {axis.values[first - 1]}"
    return f"{axis.name} is from {inside[0]} to {inside[-1]}"


def _as_multiples(axis: Axis, inside: list[str], outside: list[str]) -> str | None:
    """Kernels go wrong at sizes that do not fill a block. Few values would fit such a rule by chance."""
    if min(len(inside), len(outside)) < 3 or not all(value.isdecimal() for value in axis.values):
        return None
    for size in _BLOCK_SIZES:
        multiples = [value for value in axis.values if int(value) % size == 0]
        if multiples == inside:
            return f"{axis.name} is {'even' if size == 2 else f'a multiple of {size}'}"
        if multiples == outside:
            return f"{axis.name} is {'odd' if size == 2 else f'not a multiple of {size}'}"
    return None
