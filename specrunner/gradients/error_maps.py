"""Maps where each wrong gradient is wrong, in the indices of its own input, for the HTML report.

A cell is a block of the input's entries. One of them is measured. If that is right, all are moved at once,
which shows an error in any, and bisection finds it. Where that would take too many calls, a cell is
dark without a named entry.
"""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from specrunner.gradients.budget import OutOfTime
from specrunner.gradients.coordinates import Block, Indices, Vector, finite, owner, peak, typical
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.linearization import draw_probe
from specrunner.gradients.outcomes import WrongEntry
from specrunner.gradients.probed_gradient import ProbedGradient

_MOST_MAPS = 8
_MOST_SCREENED = 128
_MOST_ROWS, _MOST_COLUMNS = 16, 64
# By the entries of all inputs and outputs together. A cell costs two to four forwards.
_CELLS_BY_SIZE = ((50_000, 256), (500_000, 64), (4_000_000, 16), (math.inf, 8))
_FEWEST_CELLS = 4
_USUAL_SECONDS = 3.0
_LARGEST_UNUSUAL_BLOCK = 50_000


def draw_error_maps(
    entry: WrongEntry, tolerance: EntryTolerance, deadline: float
) -> tuple[dict[str, Any], ...]:
    """Returns a map for the input with the wrong entry, and for each other one in which an error shows."""
    point = entry.differences.point
    budget = point.function.budget
    cells = next(count for size, count in _CELLS_BY_SIZE if point.n + point.m <= size)
    # A picture must not turn the failure into a timeout.
    seconds = min(_USUAL_SECONDS, (deadline - time.monotonic()) / 8)
    cells = min(cells, int(seconds / max(budget.seconds_for(4, 0), 1e-6)))
    if cells < _FEWEST_CELLS:
        return ()
    maps = []
    with suppress(OutOfTime):
        suspects = list(itertools.islice(_suspects(entry, tolerance, min(cells, _MOST_SCREENED)), _MOST_MAPS))
        for suspect in suspects:
            if drawn := suspect.map(max(cells // len(suspects), cells // 4, _FEWEST_CELLS)):
                maps.append(drawn)
    return tuple(maps)


def _suspects(entry: WrongEntry, tolerance: EntryTolerance, most_screened: int) -> Iterator["_Gradient"]:
    """Yields each variable once, with the first output for which its gradient seems wrong."""
    point = entry.differences.point
    function = point.function
    known, first = owner(function.variables, entry.column), owner(function.outputs, entry.row)
    waiting = [block for block in function.variables if block is not known and _can_be_mapped(block)]
    # For a loss, the gradient is then the one that its author knows.
    u = np.ones(1) if point.m == 1 else point.draw_u()
    for output in (first, *(block for block in function.outputs if block is not first and block.size)):
        probed = ProbedGradient(entry.differences, output, u)
        if output is first and _can_be_mapped(known):
            yield _Gradient(probed, known, tolerance, entry)
        for variable in waiting[:most_screened]:
            most_screened -= 1
            if (gradient := _Gradient(probed, variable, tolerance)).seems_wrong():
                waiting.remove(variable)
                yield gradient
        if not (waiting and most_screened):
            return


def _can_be_mapped(variable: Block) -> bool:
    is_affordable = type(variable) is Block or variable.size <= _LARGEST_UNUSUAL_BLOCK
    return variable.size > 0 and math.prod(variable.shape) > 1 and is_affordable


@dataclass(frozen=True)
class _Cell:
    """The entry that stands for a block."""

    column: int | None
    """None if the block was only measured as a whole."""
    truth: float
    off: float | None
    """By how much the backward is off: 0 if it is right, and None if that cannot be told."""


class _Gradient:
    """One variable's part of a probed gradient."""

    def __init__(
        self,
        probed: ProbedGradient,
        variable: Block,
        tolerance: EntryTolerance,
        entry: WrongEntry | None = None,
    ) -> None:
        self.probed, self.variable, self.tolerance, self.entry = probed, variable, tolerance, entry
        self.point, self.claimed = probed.point, probed.gradient
        own = finite(self.claimed[variable.span])
        self.scale = max(peak(own), abs(entry.numeric) if entry else 0.0)
        # An entry is a sum, and keeps the rounding of its terms even where they cancel.
        self.slack = tolerance.rounding * typical(own)
        self.columns: Indices = np.arange(variable.start, variable.span.stop)
        self.bisections_left = 0

    def seems_wrong(self) -> bool:
        """Says whether moving all entries at once shows an error."""
        return self._excess(self.columns) > 0

    def map(self, most_cells: int) -> dict[str, Any] | None:
        """Returns an entry of `error_maps`, or None if no cell is wrong."""
        shape = self.variable.shape
        rows, columns = math.prod(shape[:-1]), shape[-1]
        height, width = _cell_shape(rows, columns, most_cells)
        down, across = math.ceil(rows / height), math.ceil(columns / width)
        row, column = np.divmod(self._positions(), columns)
        places = row // height * across + column // width
        order = np.argsort(places, kind="stable")
        blocks = np.split(self.columns[order], np.searchsorted(places[order], np.arange(1, down * across)))
        self.bisections_left = 2 * most_cells + 16
        cells = [self._cell(block) if block.size else _Cell(None, math.nan, None) for block in blocks]
        offs = [cell.off or 0.0 for cell in cells]
        if not any(offs):
            return None
        worst = int(places[self.entry.column - self.variable.start] if self.entry else np.argmax(offs))
        spelled = [self._spelled(cell, offs[worst]) for cell in cells]
        starts = (np.unravel_index(start, shape[:-1] or (1,)) for start in range(0, rows, height))
        output = self.probed.output.name
        return {
            "name": f"grad.{self.variable.name}",
            "shape": list(shape),
            "row_label": {1: "", 2: "axis 0"}.get(len(shape), f"axes 0 to {len(shape) - 2}"),
            "column_label": f"axis {len(shape) - 1}",
            "row_starts": [", ".join(map(str, start)) for start in starts],
            "column_starts": [str(start) for start in range(0, columns, width)],
            "actual_label": "the backward",
            "expected_label": "finite differences",
            "cells": [spelled[start : start + across] for start in range(0, len(spelled), across)],
            "worst": list(divmod(worst, across)),
            "note": (
                f"The values are for a random incoming gradient of {output}, and are not single derivatives."
            )
            if self.point.m > 1
            else "",
        }

    def _positions(self) -> Indices:
        """Returns the place of each coordinate among the tensor's entries."""
        variable = self.variable
        if type(variable) is Block:
            return (self.columns - variable.start) // variable.parts
        indices = np.array([variable.index(column) for column in self.columns.tolist()])
        return np.asarray(np.ravel_multi_index(tuple(indices.T), variable.shape))

    def _cell(self, block: Indices) -> _Cell:
        if (entry := self.entry) and entry.column in block:
            # The check has confirmed this one, though it may be small beside the rest of its column.
            cell = self._entry(entry.column)
            return replace(cell, off=cell.off or abs(entry.analytic - entry.numeric) or math.inf)
        cell = self._entry(int(self.point.function.generator.choice(block)))
        if cell.off or block.size == 1:
            return cell
        excess = self._excess(block)
        if not excess > 0:
            return replace(cell, off=None) if math.isnan(excess) else cell
        if self.bisections_left <= 0:
            # Errors inside the tolerance add up too, like the steps of a random walk.
            is_sure = excess > 4 * np.linalg.norm(
                self._allowed(self.claimed[block]) * self.probed.units(block)
            )
            return _Cell(None, math.nan, excess if is_sure else None)
        while block.size > 1:
            self.bisections_left -= 1
            left, right = np.array_split(block, 2)
            block = left if self._excess(left) > 0 else right
        return self._entry(int(block[0]))

    def _entry(self, column: int) -> _Cell:
        truth, error = self.probed.measure(column)
        allowed = float(self._allowed(np.array([truth]))[0])
        off = abs(self.claimed[column] - truth)
        if off > allowed + error:
            return _Cell(column, truth, float(off))
        is_clear = error <= max(allowed, self.scale / 10) and math.isfinite(off)
        return _Cell(column, truth, 0.0 if is_clear else None)

    def _excess(self, block: Indices) -> float:
        """Returns how much more these entries are off, when moved together, than right ones would be."""
        weights = draw_probe(self.point.function.generator, block.size) * self.probed.units(block)
        v = np.zeros(self.point.n)
        v[block] = weights
        slope, error = self.probed.project(v, self.probed.step)
        claimed = self.claimed[block]
        # As for one entry, and not for their sum, or a lone error in a large block would be allowed.
        allowed = peak(self._allowed(claimed) * weights) / 2
        return float(abs(claimed @ weights - slope) - error - allowed)

    def _allowed(self, values: Vector) -> Vector:
        return self.tolerance.allowed(values, self.scale) + self.slack

    def _spelled(self, cell: _Cell, worst: float) -> dict[str, Any]:
        share = cell.off and (1.0 if cell.off >= worst else round(0.25 + 0.75 * cell.off / worst, 3))
        if cell.column is None:
            return {"error": share, "index": None, "actual": None, "expected": None}
        part = (
            self.variable.label(cell.column)
            .rpartition("]")[2]
            .replace(".", " in its ")
            .replace("imag", "imaginary")
        )
        return {
            "error": share,
            "index": list(self.variable.index(cell.column)),
            "actual": f"{self.claimed[cell.column]:.6g}{part and f'{part} part'}",
            "expected": f"{cell.truth:.6g}",
        }


def _cell_shape(rows: int, columns: int, most_cells: int) -> tuple[int, int]:
    """Returns the rows and columns of entries in a cell, for a grid that is about twice as wide as high."""
    down = min(rows, _MOST_ROWS, max(math.isqrt(most_cells // 2), most_cells // columns))
    across = min(columns, _MOST_COLUMNS, most_cells // math.ceil(rows / math.ceil(rows / down)))
    return math.ceil(rows / down), math.ceil(columns / across)
