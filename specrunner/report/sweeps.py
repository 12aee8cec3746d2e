"""Find the checks that pass on some rows and not on others, and lay their rows out as a small grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Status
from specrunner.report.causes import check_of, group_by
from specrunner.report.sweep_rules import Axis, Point, find_rule
from specrunner.report.text import one_line, shorten

_MOST_BANDS = 12
_UNSET = "(unset)"


@dataclass(frozen=True, slots=True)
class Cell:
    """Counts of cases. Both are 0 where no row ran."""

    bad: int
    good: int

    @property
    def label(self) -> str:
        if self.bad and self.good:
            return f"{self.bad}/{self.bad + self.good}"
        return "FAIL" if self.bad else "ok" if self.good else "-"


@dataclass(frozen=True, slots=True)
class Grid:
    """A sweep over one axis has one row, whose axis and label are empty."""

    column_axis: str
    columns: tuple[str, ...]
    row_axis: str
    rows: dict[str, tuple[Cell, ...]]


@dataclass(frozen=True, slots=True)
class Sweep:
    key: tuple[str, str, str]
    """What `causes.check_of` gives for its cases."""
    case: CaseInfo
    """The first bad one."""
    summary: str
    grid: Grid


def find_sweeps(results: Iterable[Result]) -> list[Sweep]:
    return [sweep for rows in group_by(results, check_of).values() if (sweep := _sweep(rows))]


def _sweep(results: list[Result]) -> Sweep | None:
    judged = [result for result in results if result.verdict.status is not Status.SKIPPED]
    is_bad = [result.verdict.status.is_bad for result in judged]
    if all(is_bad) or not any(is_bad):
        return None
    axes, points = _coordinates([result.case for result in judged])
    if not axes:
        return None
    bad = [point for point, failed in zip(points, is_bad, strict=True) if failed]
    good = [point for point, failed in zip(points, is_bad, strict=True) if not failed]
    rule = find_rule(axes, bad, good)
    summary = f"{len(bad):,} of {len(judged):,} cases went wrong. {rule.sentence}"
    if len(judged) < len(results):
        summary += f" That leaves out {len(results) - len(judged):,} skipped."
    shown = [*rule.axes, *(axis for axis in axes if axis not in rule.axes)][:2]
    return Sweep(check_of(judged[0]), judged[is_bad.index(True)].case, summary, _grid(shown, bad, good))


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
