"""The rows of a test: each of its `cases` with each combination of its `matrix`."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from specrunner.core.tables import TableError
from specrunner.plan.choices import Axis, Choice, NoRows, choice_of, same
from specrunner.plan.table_rows import TableRows, names_table
from specrunner.spec.files import WrittenTest, check_variable_name
from specrunner.spec.language import language
from specrunner.spec.nodes import Entries, Items, Node, Problem, Scalar
from specrunner.spec.normal_form import plain
from specrunner.spec.rules import complete, items_of, mapping, no_value, read_entry
from specrunner.spec.scope import FAILED, UNREADABLE, Scope
from specrunner.spec.wording import likeliest_or_all, quoted, shown

MARKS = ("skip", "known_failure")
SPELLED_APART = ("device", "dtype")
"""Variables that have a place of their own in every id."""

_DRAWS_PER_PICK = 200


@dataclass(slots=True)
class Row:
    """A value for each variable of a test, and the row's own `skip` and `known_failure`."""

    choices: dict[str, Choice] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    """Its part of a case id."""
    reported: dict[str, bool | int | float | str] = field(default_factory=dict)
    marks: Mapping[str, Node] = field(default_factory=dict)
    unusable: Mapping[str, str] = field(default_factory=dict)
    """Why a cell of a table gives its variable no value."""


_ONLY_ROW = Row()


class Rows:
    """Reads a test's `cases` and `matrix`, and iterates over their rows."""

    def __init__(self, test: WrittenTest, scope: Scope) -> None:
        self.places: dict[str, Scalar] = {}
        """Where each variable is first defined."""
        self.normal_form: dict[str, Any] = {}
        """Of `cases` and `matrix`. A variable's value is validated where it is used."""
        self.table: TableRows | None = None
        self.unreadable: Problem | None = None
        """Why the table or the files that the rows come from cannot be used."""
        self._test = test
        self._scope = scope
        self._cases = [_ONLY_ROW]
        self._axes: list[Axis] = []
        self._exclusions: list[dict[str, Any]] = []
        self._sample_size: int | None = None
        self._seed: object = 0
        cases, matrix = test.get("cases"), test.get("matrix")
        try:
            self.is_valid = FAILED not in (
                cases and scope.attempt(self._read_cases, cases),
                matrix and scope.attempt(self._read_matrix, matrix, test.get("seed")),
            )
        except NoRows as cause:
            self.is_valid, self.unreadable = False, cause.problem
            self.places.clear()
            self.normal_form.clear()
        if not self.is_valid:
            # One row without values still finds every mistake that does not depend on them.
            self._cases = [Row({UNREADABLE: Choice(test.node, None, None)})]
            self._axes, self._exclusions, self._sample_size = [], [], None

    @property
    def count(self) -> int:
        """How many rows there are, before `exclude` drops any."""
        return len(self._cases) * (self._sample_size or self._combinations)

    @property
    def _combinations(self) -> int:
        return math.prod(axis.length for axis in self._axes)

    def __iter__(self) -> Iterator[Row]:
        if not self._axes:
            yield from self._cases
            return
        numbers = self._sample(self._sample_size) if self._sample_size else range(self._combinations)
        for case in self._cases:
            for number in numbers:
                yield self._row(case, number)

    def excludes(self, row: Row, **chosen: str) -> bool:
        """Whether `row` is left out, on any device and dtype or on the chosen ones."""
        if not self._exclusions:
            return False
        values = {name: choice.value for name, choice in row.choices.items()} | chosen
        return any(
            all(name in values and same(values[name], value) for name, value in exclusion.items())
            for exclusion in self._exclusions
        )

    def _row(self, case: Row, number: int) -> Row:
        indices = []
        for axis in reversed(self._axes):
            number, index = divmod(number, axis.length)
            indices.append(index)
        choices, labels, reported = dict(case.choices), list(case.labels), dict(case.reported)
        for axis, index in zip(self._axes, reversed(indices), strict=True):
            choice = choices[axis.name] = axis.choice(index)
            if axis.name not in SPELLED_APART:
                spelling = choice.spelling or f"#{index + 1}"
                labels.append(f"{axis.name}={spelling}")
                reported[axis.name] = choice.reported(spelling)
        return Row(choices, tuple(labels), reported, case.marks, case.unusable)

    def _read_cases(self, node: Node) -> None:
        if names_table(followed := self._scope.follow(node), self._test, self._scope):
            self._read_table(followed)
            return
        rows = self._listed(node)
        if not rows:
            raise Problem(node, "`cases` is empty. Give it a row, as in `- {batch: 2}`, or remove it.")
        self._cases = complete([self._scope.attempt(self._case, *each) for each in enumerate(rows, 1)])

    def _read_table(self, node: Node) -> None:
        try:
            self.table = TableRows(node, self._test, self._scope)
        except TableError as error:
            raise NoRows(Problem(node, str(error))) from None
        self._cases = []
        for row in self.table.rows:
            choices = {name: choice_of(name, cell, {}) for name, cell in row.cells.items()}
            reported = {
                name: choice.reported(row.label)
                for name, choice in choices.items()
                if name not in SPELLED_APART and name not in row.unusable
            }
            self._cases.append(Row(choices, (row.label,), reported, unusable=row.unusable))

    def _listed(self, node: Node) -> list[Node]:
        node = self._scope.follow(node)
        return node.items if isinstance(node, Items) else [node]

    def _case(self, number: int, node: Node) -> Row:
        rule, scope = language()["row"], self._scope
        entries = scope.follow(node)
        if not isinstance(entries, Entries):
            raise Problem(
                entries, f"A row names its variables, as in `{{batch: 2}}`, and this is {shown(entries)}."
            )
        choices = {}
        for name, value in entries.values.items():
            if isinstance(value, Scalar) and value.is_empty:
                raise no_value(entries.keys[name])
            if name not in rule.properties:
                self._define(entries.keys[name])
                choices[name] = choice_of(name, value, scope.variables)
        own_id = rule.properties["id"].read(entries.values["id"], scope) if "id" in entries.keys else ""
        normal_form = {name: plain(choice.value) for name, choice in choices.items()}
        self.normal_form.setdefault("cases", []).append(normal_form | ({"id": own_id} if own_id else {}))
        label = " ".join(own_id.splitlines()) or f"#{number}"
        spelled = {name: choice for name, choice in choices.items() if name not in SPELLED_APART}
        labels = tuple(f"{name}={choice.spelling}" for name, choice in spelled.items())
        if own_id or sum(map(len, labels)) > 80 or not all(choice.spelling for choice in spelled.values()):
            labels = (label,)
        reported = {name: choice.reported(label) for name, choice in spelled.items()}
        return Row(
            choices, labels, reported, {key: entries.values[key] for key in MARKS if key in entries.keys}
        )

    def _define(self, key: Scalar) -> None:
        check_variable_name(key)
        self.places.setdefault(key.text, key)

    def _read_matrix(self, node: Node, seed: Node | None) -> None:
        rule, scope = language()["matrix"], self._scope
        entries = mapping(scope.follow(node), rule)
        names = [name for name in entries.keys if name not in rule.properties]
        if not names and "exclude" not in entries.keys:
            raise Problem(
                entries, "`matrix` has no variable. Give it one, as in `batch: [1, 2]`, or remove it."
            )
        self._axes = complete([scope.attempt(self._axis, entries, name) for name in names])
        normal_form = self.normal_form["matrix"] = {axis.name: axis.normal_form() for axis in self._axes}
        if "exclude" in entries.keys:
            rows = self._listed(entries.values["exclude"])
            self._exclusions = complete([scope.attempt(self._exclusion, row) for row in rows])
            normal_form["exclude"] = plain(self._exclusions)
        if "sample" in entries.keys:
            (size,) = complete([read_entry(entries, "sample", rule.properties["sample"], scope)])
            normal_form["sample"] = size
            self._sample_size = size if size < self._combinations else None
            self._seed = choice_of("seed", seed, scope.variables).value if seed else 0

    def _axis(self, matrix: Entries, name: str) -> Axis:
        key = matrix.keys[name]
        if name in self.places or (self.table and name in self.table.columns):
            raise Problem(key, f"{shown(key)} is set by both `matrix` and `cases`. Keep it in one of them.")
        self._define(key)
        return Axis(name, matrix.values[name], self._scope, self._test.folder)

    def _exclusion(self, node: Node) -> dict[str, Any]:
        entries = self._scope.follow(node)
        if not isinstance(entries, Entries) or not entries.keys:
            raise Problem(entries, "Each entry of `exclude` names values to leave out, as in `{batch: 1}`.")
        axes = {axis.name: axis for axis in self._axes}
        exclusion = {}
        for name, value in entries.values.items():
            if name not in (*self.places, *SPELLED_APART, *(self.table.columns if self.table else ())):
                advice = likeliest_or_all(name, [*self.places, *SPELLED_APART])
                raise Problem(entries.keys[name], f"{quoted(name)} is not a variable of this test. {advice}")
            exclusion[name] = choice_of(name, value, self._scope.variables).value
            if name in SPELLED_APART:
                language()[name].read(value, self._scope)
            if name in axes and not axes[name].has(exclusion[name]):
                advice = "Name one of its values in each entry."
                raise Problem(
                    value, f"`{name}` is never {shown(value)}, so this leaves nothing out. {advice}"
                )
        return exclusion

    def _sample(self, size: int) -> list[int]:
        """Row numbers from a hash, so that ids stay the same on every Python and with every `--seed`."""
        total = self._combinations

        def draw(number: int) -> int:
            return int.from_bytes(hashlib.sha256(f"{self._seed}:{number}".encode()).digest())

        candidates: Iterable[int] = (draw(number) % total for number in range(size * _DRAWS_PER_PICK))
        if total < 10_000:
            # Shuffling finds the last few rows that `exclude` leaves, where drawing might miss them.
            candidates = sorted(range(total), key=draw)
        picks: set[int] = set()
        for number in candidates:
            if not self.excludes(self._row(_ONLY_ROW, number)):
                picks.add(number)
            if len(picks) == size:
                break
        return sorted(picks)


MAX_CASES = 1_000_000


def rows_within_limit(tests: list[WrittenTest], scope: Scope, earlier_cases: int) -> list[Rows]:
    """The rows of each test. Raises a problem if the run would have more than `MAX_CASES` cases."""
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
