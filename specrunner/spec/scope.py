"""The variables of one row, and a cache of the values that were read with them.

A variable is bound to a node, not to a value. So `$x` is an op under `op` and a tensor under `inputs`, each
value is checked where it lands, and a mistake points at the row that holds it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from specrunner.spec.nodes import (
    MAX_NESTING,
    MAX_VALUES,
    AlreadyReported,
    Entries,
    Items,
    Node,
    Problem,
    Scalar,
)
from specrunner.spec.wording import likeliest_or_all, quoted

REFERENCE = re.compile(r"\$([^\W\d]\w*(?:\.[^\W\d]\w*)*)")
FAILED: Any = object()
"""Stands for a value that could not be read. Its problems are already recorded."""

UNREADABLE = "unreadable variables"
"""A key among the variables that says that some are missing, for reasons that are already reported."""

VARIABLES_TOO_DEEP = f"With variables filled in, values are nested beyond the limit of {MAX_NESTING} levels."

FOLDER = "the spec's folder"
"""A key among the variables for what `$here` stands for, unless the spec has a variable of that name."""

_NAMED_VALUES = "named values"


@dataclass(slots=True, eq=False)
class HerePath(Scalar):
    """What `$here` or `$here/NAME` stands for. Its `text` is the absolute path."""

    rest: str = ""


@dataclass(slots=True, eq=False)
class DeviceOrDtype(Scalar):
    """What `$device` or `$dtype` is bound to. Its `text` is a `DeviceName` or a `DtypeName`."""


class Undefined(Problem):
    """A variable that has no definition."""

    def __init__(self, node: Node, message: str, name: str) -> None:
        super().__init__(node, message, in_any_row=True)
        self.name = name


class _Reading(NamedTuple):
    value: Any
    problems: tuple[Problem, ...]
    case_errors: tuple[Problem, ...]


class Scope:
    """What a reader works with: the variables in force, and the lists that collect problems."""

    def __init__(self, problems: list[Problem], variables: dict[str, Any] | None = None) -> None:
        self.variables = variables or {}
        self.problems = problems
        """Mistakes that make the file invalid."""
        self.case_errors: list[Problem] = []
        """Mistakes that only make a case an error."""
        self.warnings: dict[tuple[str, int], str] = {}
        """By file and line, what is valid and seldom meant."""
        self.used: set[str] = set()
        self._readings: dict[Hashable, dict[tuple[str, ...], dict[tuple[Any, ...], _Reading]]] = {}
        self._earlier_readings = self._readings
        self._sizes: dict[Node, int | None] = {}

    def begin_test(self, constants: dict[str, Node], problems: list[Problem]) -> None:
        """Starts a new test. Only the last test's readings are kept, which saves reading `defaults` again."""
        self.variables, self.problems, self.used = constants, problems, set()
        self._earlier_readings, self._readings = self._readings, {}

    def set_named_values(self, names: frozenset[str]) -> None:
        """Sets the names under `inputs` and `given`, which formulas may use."""
        self.variables[_NAMED_VALUES] = names

    def is_named_value(self, name: str) -> bool:
        """Whether the test has an input or a `given` of this name."""
        self.used.add(_NAMED_VALUES)
        return name in self.variables.get(_NAMED_VALUES, ())

    def warn(self, node: Node, message: str) -> None:
        """Records a warning, unless its line has one."""
        self.warnings.setdefault((node.source.path, node.line + 1), message)

    def attempt(self, read: Callable[..., Any], *arguments: Any) -> Any:
        """What `read` gives, or `FAILED` once its problem is recorded."""
        try:
            return read(*arguments)
        except Problem as problem:
            self.problems.append(problem.with_traceback(None))
        except AlreadyReported:
            pass
        return FAILED

    def once(self, read: Callable[..., Any], *arguments: Hashable) -> Any:
        """Like `attempt`, but cached: rows that agree on the variables that `read` uses share one result."""
        key = read, arguments
        if (by_names := self._readings.get(key)) is None:
            by_names = self._readings[key] = self._earlier_readings.get(key) or {}
        for names, by_values in by_names.items():
            if reading := by_values.get(tuple(map(self.variables.get, names))):
                self.used.update(names)
                self.problems += reading.problems
                self.case_errors += reading.case_errors
                return reading.value

        used_before, self.used = self.used, set()
        problem_count, error_count = len(self.problems), len(self.case_errors)
        value = self.attempt(read, *arguments, self)
        names = tuple(sorted(self.used))
        reading = _Reading(value, tuple(self.problems[problem_count:]), tuple(self.case_errors[error_count:]))
        by_names.setdefault(names, {})[tuple(map(self.variables.get, names))] = reading
        used_before |= self.used
        self.used = used_before
        return value

    def follow(self, node: Node) -> Node:
        """`node`, or what it stands for if it is one variable and nothing else."""
        while node.has_dollar and type(node) is Scalar and (whole := REFERENCE.fullmatch(node.text)):
            node = self.lookup(whole[1], node)
        if type(node) is Node:
            raise AlreadyReported
        if node.has_dollar and type(node) is Scalar and re.fullmatch(r"\$here/(?:[^$]|\$\$)*", node.text):
            folder, rest = self.lookup("here", node), node.text.removeprefix("$here")
            if isinstance(folder, HerePath):
                place = (node.source, node.line, node.column, node.width)
                return HerePath(*place, text=folder.text + rest, plain=False, rest=rest.replace("$$", "$"))
        return node

    def constant_or_self(self, node: Node) -> Node:
        """For prose, where `$word` is text unless it is all there is, and names a constant."""
        while type(node) is Scalar and node.has_dollar and (whole := REFERENCE.fullmatch(node.text)):
            if whole[1].partition(".")[0] not in self.variables:
                break
            if (found := self.attempt(self.lookup, whole[1], node)) is FAILED:
                return Node(node.source)
            node = found
        return node

    def lookup(self, reference: str, place: Node) -> Node:
        """The node that `name.key.key` stands for. Raises a problem at `place` if there is none."""
        node, rest = self.reach(reference, place)
        if rest and type(node) is not Node:
            reached = quoted("$" + reference.removesuffix("." + ".".join(rest)))
            if isinstance(node, Entries) and node.keys:
                advice = likeliest_or_all(rest[0], node.keys, "It has")
                raise Problem(place, f"{reached} has no key {quoted(rest[0])}. {advice}")
            raise Problem(place, f"{reached} is not a mapping, so it has no {quoted(rest[0])}.")
        return node

    def reach(self, reference: str, place: Node) -> tuple[Node, list[str]]:
        """Follow `name.key.key` as far as mappings go. Gives the node, and the keys that are left."""
        node, rest = self._reach(reference, place, 0)
        if node.has_dollar:
            self._sizes.clear()
            self._expanded_size(node, 0)
        return node, rest

    def _reach(self, reference: str, place: Node, depth: int) -> tuple[Node, list[str]]:
        name, *rest = reference.split(".")
        self.used.add(name)
        if name == "here" and name not in self.variables:
            name = FOLDER
        if name not in self.variables:
            self.used.add(UNREADABLE)
            raise AlreadyReported if UNREADABLE in self.variables else self._unknown(name, place)
        node = self.variables[name]
        while rest:
            if type(node) is Scalar and (whole := REFERENCE.fullmatch(node.text)):
                self._keep_depth(node, depth)
                return self._reach(".".join([whole[1], *rest]), node, depth + 1)
            if not isinstance(node, Entries) or rest[0] not in node.values:
                break
            node = node.values[rest.pop(0)]
        return node, rest

    def _expanded_size(self, node: Node, depth: int) -> int:
        """How many values `node` holds with its variables filled in. Refuses circles and explosions."""
        if not node.has_dollar:
            return node.size
        if node in self._sizes:
            if (known := self._sizes[node]) is None:
                raise Problem(
                    node,
                    "This variable refers to itself, as in `a: $b` with `b: $a`. Give one of them a value.",
                )
            return known
        self._keep_depth(node, depth)
        self._sizes[node] = None
        size = self._sizes[node] = 1 + sum(self._expanded_size(part, depth + 1) for part in self._parts(node))
        if size > MAX_VALUES:
            raise Problem(node, "With its variables filled in, this is over the limit of 5 million values.")
        return size

    def _parts(self, node: Node) -> list[Node]:
        if isinstance(node, Scalar):
            references = REFERENCE.findall(node.text.replace("$$", ""))
            self.used.update(each.partition(".")[0] for each in references)
            known = [each for each in references if each.partition(".")[0] in self.variables]
            return [self._reach(each, node, 0)[0] for each in known]
        if isinstance(node, Entries):
            return list(node.values.values())
        return node.items if isinstance(node, Items) else []

    @staticmethod
    def _keep_depth(node: Node, depth: int) -> None:
        if depth > MAX_NESTING:
            raise Problem(node, VARIABLES_TOO_DEEP)

    def _unknown(self, name: str, place: Node) -> Problem:
        if name in ("device", "dtype"):
            message = f"`${name}` cannot be used here, since this key is read before the {name} is chosen."
            return Problem(place, message)
        known = [f"${each}" for each in self.variables if each not in (_NAMED_VALUES, FOLDER)]
        advice = f"{likeliest_or_all(f'${name}', known, 'Here you can use')} " if known else ""
        message = (
            f"{quoted(f'${name}')} is not defined. {advice}"
            "Variables come from `vars`, `matrix` and `cases`, and a dollar sign is written `$$`."
        )
        return Undefined(place, message, name)
