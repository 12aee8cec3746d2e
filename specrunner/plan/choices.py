"""The values that one variable takes, and how a case id spells each."""

from __future__ import annotations

import glob
import math
import os
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from specrunner.spec import expressions, words
from specrunner.spec.language import language
from specrunner.spec.nodes import AlreadyReported, Entries, Items, Node, Problem, Scalar
from specrunner.spec.normal_form import plain
from specrunner.spec.rules import items_of
from specrunner.spec.scope import HerePath, Scope
from specrunner.spec.wording import quoted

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


class NoRows(Exception):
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
        raise NoRows(Problem(node, f"No file matches {quoted(pattern)}. Paths start at the spec's folder."))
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
