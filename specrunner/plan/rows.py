"""The rows of a test, which are its `cases` crossed with its `matrix`, and how case ids spell them."""

from __future__ import annotations

import glob
import hashlib
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from specrunner.core.tables import TableError
from specrunner.plan.table_rows import TableRows, names_table
from specrunner.spec import expressions, words
from specrunner.spec.files import WrittenTest, check_variable_name
from specrunner.spec.language import language
from specrunner.spec.nodes import AlreadyReported, Entries, Items, Node, Problem, Scalar
from specrunner.spec.normal_form import plain
from specrunner.spec.rules import complete, items_of, mapping, no_value, read_entry
from specrunner.spec.scope import FAILED, UNREADABLE, HerePath, Scope
from specrunner.spec.wording import quoted, shown, suggestion

_LONGEST_SPELLING = 40
_MOST_VALUES = 1000
_RANGE_KEYS = frozenset({"from", "to", "step"})
_INFORMAL_RANGE = re.compile(r"(\d+)(?:-| ?\.\.\.? ?| to )(\d+)|range\(.*\)")


@dataclass(frozen=True, slots=True)
class Choice:
    """One value of one variable."""

    node: Node
    spelling: str | None
    """`None` when it is too long for an id."""
    value: Any
    """What `exclude` compares."""

    def reported(self, fallback: str) -> bool | int | float | str:
        """The value for reports: a boolean or finite number as it is, and anything else as text."""
        value = self.value
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        return self.spelling or fallback


class Axis:
    """One variable of a `matrix`. Its values are made on demand, since a range may be too long to list."""

    def __init__(self, name: str, node: Node, scope: Scope, folder: str) -> None:
        self.name = name
        self.choice = cache(self._choice)
        self._constants = scope.variables
        self._node = node = scope.follow(node)
        self._items: list[Node] = []
        if isinstance(node, Entries) and not _RANGE_KEYS.isdisjoint(node.keys):
            self.length = self._read_range(node, scope)
            return
        self._are_files = _is_file_pattern(node, scope)
        if isinstance(node, Entries) and self._are_files:
            self._items = _matching_files(node.values["files"], scope, folder)
            self.length = len(self._items)
            return
        if isinstance(node, Scalar) and node.plain and (ends := _INFORMAL_RANGE.fullmatch(node.text)):
            example = f"{{from: {ends[1] or 1}, to: {ends[2] or 4}}}"
            raise Problem(node, f"A range is written with `from` and `to`, and includes both:\n{example}")
        self._items = [] if isinstance(node, Scalar) and node.is_empty else items_of(node)
        self.length = len(self._items)
        if not self.length:
            raise Problem(node, f"`{name}` has no values. List some, as in `{name}: [1, 2]`.")

    def _read_range(self, node: Entries, scope: Scope) -> int:
        fields = self._range = {"step": 1} | language()["range"].read(node, scope)
        self._is_whole = isinstance(fields["from"], int) and isinstance(fields["step"], int)
        # Decimals keep 0.1 + 0.2 from overshooting a `to` of 0.3.
        self._first, last, self._step = (Decimal(str(fields[key])) for key in ("from", "to", "step"))
        if not self._step or (last - self._first) / self._step < 0:
            message = f"Steps of {self._step} never lead from {self._first} to {last}."
            raise Problem(node, f"{message} Swap the ends, or change `step`.")
        return int((last - self._first) / self._step) + 1

    def normal_form(self) -> Any:
        """The list of values, or the mapping of a range."""
        return (
            [plain(self.choice(index).value) for index in range(self.length)] if self._items else self._range
        )

    def has(self, value: Any) -> bool:
        """Whether `value` is one of the variable's values."""
        if self._items:
            return any(same(self.choice(index).value, value) for index in range(self.length))
        if type(value) not in (int, float) or not abs(value) < math.inf:
            return False
        index = (Decimal(str(value)) - self._first) / self._step
        return index == int(index) and 0 <= index < self.length

    def _choice(self, index: int) -> Choice:
        if self._items:
            choice = choice_of(self.name, self._items[index], self._constants)
            # A path is never too long for an id, since a number would change as files are added.
            is_path = self._are_files and choice.value.isprintable()
            return Choice(choice.node, choice.value, choice.value) if is_path else choice
        exact = self._first + index * self._step
        value = int(exact) if self._is_whole else float(exact)
        place, text = self._node, str(value)
        return Choice(Scalar(place.source, place.line, place.column, place.width, text=text), text, value)


class _NoRows(Exception):
    """The files that a test's rows come from cannot be used. Only that test is an error."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


def _is_file_pattern(node: Node, scope: Scope) -> bool:
    """Without a wildcard, `{files: ...}` is one value like any other mapping."""
    if not isinstance(node, Entries) or list(node.keys) != ["files"]:
        return False
    pattern = scope.follow(node.values["files"])
    return isinstance(pattern, Scalar) and bool(re.search(r"[*?[]", pattern.text))


def _matching_files(node: Node, scope: Scope, folder: str) -> list[Node]:
    followed = scope.follow(node)
    pattern = followed.rest[1:] if isinstance(followed, HerePath) else language()["text"].read(node, scope)
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    paths = sorted(path for path in found if not os.path.isdir(Path(folder, path)))  # noqa: PTH112
    if not paths:
        raise _NoRows(Problem(node, f"No file matches {quoted(pattern)}. Paths start at the spec's folder."))
    place = (node.source, node.line, node.column, node.width)
    return [Scalar(*place, text=path.replace("$", "$$"), plain=False) for path in paths]


def choice_of(name: str, node: Node, constants: dict[str, Node]) -> Choice:
    """A variable's value. Mistakes in it are reported where it is used, since that decides its type."""
    value = _comparable(node, Scope([], constants))
    if isinstance(value, str) and name in ("device", "dtype"):
        value = (words.device_named if name == "device" else words.dtype_named)(value) or value
    spelling = _spelling(node, value)
    is_short = spelling and len(spelling) <= _LONGEST_SPELLING and spelling.isprintable()
    return Choice(node, spelling if is_short else None, value)


def same(left: Any, right: Any) -> bool:
    """Equality in which NaN equals NaN, and `true` does not equal 1."""
    both_nan = left != left and right != right
    return both_nan or (left == right and isinstance(left, bool) == isinstance(right, bool))


def _comparable(node: Node, scope: Scope) -> Any:
    """Plain data. What cannot be worked out yet, such as a formula with a variable of the row, stays text."""
    try:
        node = scope.follow(node)
        if node.size > _MOST_VALUES:
            return node
        if isinstance(node, HerePath):
            return f"$here{node.rest}"
        if isinstance(node, Items):
            return [_comparable(item, scope) for item in node.items]
        if isinstance(node, Entries):
            return {key: _comparable(value, scope) for key, value in node.values.items()}
        value = expressions.free_value(node, scope) if isinstance(node, Scalar) else None
        return list(value) if isinstance(value, tuple) else value
    except (Problem, AlreadyReported):
        return node.text if isinstance(node, Scalar) else None


def _spelling(node: Node | None, value: Any) -> str | None:
    if isinstance(value, dict | Node):
        return None
    if isinstance(value, list):
        parts = [_spelling(None, each) for each in value]
        return None if None in parts else f"[{','.join(map(str, parts))}]"
    if isinstance(value, str):
        is_other_type = value in words.BOOLEANS or value in words.NULLS or words.number_in(value) is not None
        return f'"{value}"' if is_other_type or not value else str(value)
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(node, Scalar) and isinstance(value, float) and words.number_in(node.text) is not None:
        return node.text
    return str(value)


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
        except _NoRows as cause:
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
            raise _NoRows(Problem(node, str(error))) from None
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
                advice = suggestion(name, [*self.places, *SPELLED_APART])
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
