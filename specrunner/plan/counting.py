"""Counts a file's cases before any is made, so that a huge matrix is refused at once."""

from __future__ import annotations

from specrunner.plan.rows import Rows
from specrunner.spec.collection_readers import items_of
from specrunner.spec.files import WrittenTest
from specrunner.spec.nodes import Entries, Problem
from specrunner.spec.scope import FAILED, Scope

MAX_CASES = 1_000_000


def rows_within_limit(tests: list[WrittenTest], scope: Scope, earlier_cases: int) -> list[Rows]:
    """The rows of each test."""
    all_rows, total = [], earlier_cases
    for test in tests:
        scope.variables = test.constants
        all_rows.append(rows := Rows(test, scope))
        total += rows.count * _cases_per_row(test, rows)
        if total > MAX_CASES:
            raise Problem(
                test.place("matrix"),
                "With this test, the run is over the limit of 1 million cases. "
                "Use fewer values, or let `sample: 100` under `matrix` pick some.",
            )
    return all_rows


def _cases_per_row(test: WrittenTest, rows: Rows) -> int:
    quiet = Scope([], test.constants)
    lists = [test.get(f"{key}s") for key in ("device", "dtype") if key not in rows.places]
    lists.append(test.get("checks"))
    if (node := test.get("parallel")) and isinstance(parallel := quiet.attempt(quiet.follow, node), Entries):
        lists.append(parallel.values.get("world_size"))
    cases = 1
    for node in filter(None, lists):
        items = quiet.attempt(lambda each: items_of(quiet.follow(each)), node)
        cases *= 1 if items is FAILED else max(len(items), 1)
    return cases
