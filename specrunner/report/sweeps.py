"""Checks that pass on some rows and not on others: a sentence that says on which, and a small grid of them.

"Fails only when C" is said when every bad row meets C. On each axis the bad rows' values make one such
condition, and conditions are joined greedily, each time taking the one that rules out the most good rows.
Failures with two causes ("a = 1 or b = 1") have no such form, but then the good rows do.

The rows of a table fill little of the grid that their values span, and almost any few of them can be told
from the rest by some value. So a table lists its bad rows, and gets a rule only when many rows bear one out.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from typing import TypeAlias

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Status
from specrunner.core.wording import counted, joined_with
from specrunner.report.outcomes import check_of, group_by
from specrunner.report.text import one_line, shorten

Point: TypeAlias = Mapping[str, str]
"""A case's value on each axis, as it is spelled."""

_MOST_CONDITIONS = 3
_MOST_LISTED_VALUES = 4
_BLOCK_SIZES = (2, 3, 4, 8, 16, 32, 64, 128)
_MOST_BANDS = 12
_FEWEST_ROWS_OF_A_TABLE = 3
_HANDFUL = 5
_UNSET = "(unset)"


@dataclass(frozen=True, slots=True)
class Axis:
    """A row variable, the device, the dtype or the number of ranks, with the values that it takes."""

    name: str
    values: tuple[str, ...]
    """Ascending if `numeric`, and otherwise in the order written."""
    numeric: bool


@dataclass(frozen=True, slots=True)
class Cell:
    """How many cases at one place in a grid went wrong, and how many passed."""

    bad: int
    good: int

    @property
    def label(self) -> str:
        """`FAIL`, `ok`, a share such as `2 of 6 fail`, or `-` where no case ran."""
        if self.bad and self.good:
            return f"{self.bad:,} of {self.bad + self.good:,} fail"
        return "FAIL" if self.bad else "ok" if self.good else "-"


@dataclass(frozen=True, slots=True)
class Grid:
    """Outcomes along two axes. With only one axis there is one row, whose axis and label are empty."""

    column_axis: str
    columns: tuple[str, ...]
    row_axis: str
    rows: dict[str, tuple[Cell, ...]]


@dataclass(frozen=True, slots=True)
class BadRow:
    """A row of a table that went wrong."""

    result: Result
    values: tuple[str, str] | None
    """What the op gave and what was expected, if a comparison failed."""


@dataclass(frozen=True, slots=True)
class Sweep:
    """One check of one test that both passed and went wrong, or that went wrong on rows of a table."""

    key: tuple[str, str, str]
    """What `check_of` gives for its cases."""
    case: CaseInfo
    """The first bad one."""
    summary: str
    grid: Grid | None = None
    bad_rows: tuple[BadRow, ...] = ()
    """A table has these, and no grid."""


def find_sweeps(results: Iterable[Result]) -> list[Sweep]:
    """A sweep for each check of a test whose cases did not all end alike."""
    return [sweep for rows in group_by(results, check_of).values() if (sweep := _sweep(rows))]


def _sweep(results: list[Result]) -> Sweep | None:
    judged = [result for result in results if result.verdict.status is not Status.SKIPPED]
    is_bad = [result.verdict.status.is_bad for result in judged]
    if not any(is_bad):
        return None
    is_table = _is_table([result.case for result in results])
    if all(is_bad) and not is_table:
        return None
    axes, points = _coordinates([result.case for result in judged])
    if not axes and not is_table:
        return None
    bad = [point for point, failed in zip(points, is_bad, strict=True) if failed]
    good = [point for point, failed in zip(points, is_bad, strict=True) if not failed]
    failures = list(compress(judged, is_bad))
    rule = _rule_of_table(axes, bad, good, failures) if is_table else _find_rule(axes, bad, good)
    summary = f"{len(bad):,} of {counted(len(judged), 'case')} went wrong. {rule.sentence}".strip()
    if len(judged) < len(results):
        summary += f" That leaves out {len(results) - len(judged):,} skipped."
    key, first = check_of(failures[0]), failures[0].case
    if is_table:
        return Sweep(key, first, summary, bad_rows=tuple(map(_bad_row, failures)))
    shown = [*rule.axes, *(axis for axis in axes if axis not in rule.axes)][:2]
    return Sweep(key, first, summary, _grid(shown, bad, good))


def _is_table(cases: list[CaseInfo]) -> bool:
    """Whether the rows have ids of their own, or fill at most half of the grid of their values."""
    rows = {tuple((name, _spelled(value)) for name, value in case.row.items()) for case in cases}
    values = Counter(name for name, _ in {pair for row in rows for pair in row})
    first = cases[0]
    has_ids = any(f"{name}=" not in first.variant for name in first.row.keys() - {"device", "dtype"})
    return len(rows) >= _FEWEST_ROWS_OF_A_TABLE and (has_ids or math.prod(values.values()) >= 2 * len(rows))


def _bad_row(result: Result) -> BadRow:
    mismatch = result.verdict.data.get("mismatch", {})
    return BadRow(result, (mismatch["actual"], mismatch["expected"]) if "actual" in mismatch else None)


def _coordinates(cases: list[CaseInfo]) -> tuple[list[Axis], list[Point]]:
    """The axes along which the cases differ, and each case's place on them."""
    rows = [_variables(case) for case in cases]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, _UNSET) for row in rows] for name in names}
    axes = [_axis(one_line(name), column) for name, column in columns.items()]
    points: list[Point] = [
        {axis.name: _spelled(value) for axis, value in zip(axes, values, strict=True)}
        for values in zip(*columns.values(), strict=True)
    ]
    return [axis for axis in axes if len(axis.values) > 1], points


def _variables(case: CaseInfo) -> dict[str, bool | int | float | str]:
    ranks = {} if case.ranks is None else {"ranks": case.ranks}
    return {**case.row, "device": case.device, "dtype": case.dtype, **ranks}


def _spelled(value: bool | int | float | str) -> str:
    return str(value).lower() if isinstance(value, bool) else one_line(str(value))


def _axis(name: str, column: list[bool | int | float | str]) -> Axis:
    by_spelling = {_spelled(value): value for value in column}
    # 1 and 1.0 are two values with no order between them, so no range could tell them apart.
    distinct = len(set(by_spelling.values())) == len(by_spelling)
    if distinct and all(type(value) in (int, float) for value in column):
        return Axis(name, tuple(sorted(by_spelling, key=by_spelling.__getitem__)), numeric=True)
    return Axis(name, tuple(by_spelling), numeric=False)


def _grid(axes: list[Axis], bad: Sequence[Point], good: Sequence[Point]) -> Grid:
    # Long labels cost less room down the side.
    across, *down = sorted(axes, key=lambda axis: max(map(len, axis.values)))
    column_of = _bands(across, bad, good)
    row_of = _bands(down[0], bad, good) if down else {}

    def place(point: Point) -> tuple[str, str]:
        return row_of[point[down[0].name]] if down else "", column_of[point[across.name]]

    bad_at, good_at = Counter(map(place, bad)), Counter(map(place, good))
    columns = tuple(dict.fromkeys(column_of.values()))
    rows = {
        row: tuple(Cell(bad_at[row, column], good_at[row, column]) for column in columns)
        for row in dict.fromkeys(row_of.values() or [""])
    }
    return Grid(across.name, columns, down[0].name if down else "", rows)


def _bands(axis: Axis, bad: Sequence[Point], good: Sequence[Point]) -> dict[str, str]:
    """Each value's label in the grid. On a long axis, neighbours share one."""
    bands = [[value] for value in axis.values]
    if len(bands) > _MOST_BANDS:
        failing, passing = ({point[axis.name] for point in points} for points in (bad, good))
        bands = [list(run) for _, run in groupby(axis.values, lambda v: (v in failing, v in passing))]
    if len(bands) > _MOST_BANDS:
        size = -(-len(axis.values) // _MOST_BANDS)
        bands = [list(axis.values[start : start + size]) for start in range(0, len(axis.values), size)]
    return {
        value: band[0] if len(band) == 1 else f"{shorten(band[0], 20)}..{shorten(band[-1], 20)}"
        for band in bands
        for value in band
    }


@dataclass(frozen=True, slots=True)
class _Rule:
    """The sentence that separates bad rows from good ones, and the axes that it names."""

    sentence: str
    axes: tuple[Axis, ...] = ()


@dataclass(frozen=True, slots=True)
class _Condition:
    axis: Axis
    values: frozenset[str]
    text: str

    def filter(self, points: Sequence[Point]) -> list[Point]:
        return [point for point in points if point[self.axis.name] in self.values]


def _find_rule(axes: Sequence[Axis], bad: Sequence[Point], good: Sequence[Point]) -> _Rule:
    conditions, good_left = _separate(axes, bad, good)
    if not good_left:
        return _rule("Fails", conditions)
    opposite, bad_left = _separate(axes, good, bad)
    if not bad_left:
        return _rule("Passes", opposite)
    if conditions:
        return _rule("Fails", conditions, f", in {len(bad):,} of those {len(bad) + good_left:,} cases")
    return _Rule("No simple rule separates the bad rows from the good.")


def _rule_of_table(
    axes: Sequence[Axis], bad: Sequence[Point], good: Sequence[Point], failures: list[Result]
) -> _Rule:
    """Only one exact condition, with more than a handful of rows on each side."""
    bad_rows = {tuple(result.case.row.items()) for result in failures}
    if min(len(bad_rows), len(good)) > _HANDFUL:
        conditions, good_left = _separate(axes, bad, good)
        if len(conditions) == 1 and not good_left:
            return _rule("Fails", conditions)
    return _Rule("")


def _rule(verb: str, conditions: list[_Condition], caveat: str = "") -> _Rule:
    clauses = " and ".join(condition.text for condition in conditions)
    return _Rule(f"{verb} only when {clauses}{caveat}.", tuple(condition.axis for condition in conditions))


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
    return f"{axis.name} {verb} {joined_with('or', shorter)}" if len(shorter) <= _MOST_LISTED_VALUES else None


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
