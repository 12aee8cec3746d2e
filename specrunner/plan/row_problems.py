"""Reports a mistake once, however many rows run into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from specrunner.plan.rows import Row
from specrunner.spec.nodes import Problem, Scalar

# These hold whatever values the row gives.
_ABOUT_THE_SPELLING = ("is not defined", "is inside text", "takes no braces")


class RowProblems:
    """Keeps the problems of the first row that has one at each place, and names that row where it matters."""

    def __init__(self) -> None:
        self._first: dict[tuple[Any, ...], tuple[Row, list[Problem]]] = {}
        self._rows_at: Counter[tuple[Any, ...]] = Counter()
        self._rows = 0

    def add(self, problems: list[Problem], row: Row) -> None:
        self._rows += 1
        by_place: dict[tuple[Any, ...], list[Problem]] = {}
        for problem in problems:
            node = problem.node
            by_place.setdefault((node.source, node.line, node.column), []).append(problem)
        for place, found in by_place.items():
            self._first.setdefault(place, (row, found))
            self._rows_at[place] += 1

    def worded(self) -> Iterator[Problem]:
        for place, (row, problems) in self._first.items():
            rows = self._rows_at[place]
            others = f" and {rows - 1:,} more" if rows > 1 else ""
            for problem in problems:
                if row.labels and (rows < self._rows or _is_about_a_value(problem)):
                    message = f"In the row [{','.join(row.labels)}]{others}: {problem.message}"
                    yield Problem(problem.node, message)
                else:
                    yield problem


def _is_about_a_value(problem: Problem) -> bool:
    is_computed = isinstance(problem.node, Scalar) and problem.node.has_dollar
    return is_computed and not any(words in problem.message for words in _ABOUT_THE_SPELLING)
