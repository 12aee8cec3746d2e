"""Reads a test's keys with one row's variables, into the fields of a `Setup` and the test's checks.

A key becomes the field of the same name. Where that field holds a dataclass, as `train` does, the same goes
for the keys under it. So a new key needs an entry in the schema and a field, and nothing here.
"""

from __future__ import annotations

import dataclasses
import math
import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from specrunner.core.checks import ANY_DTYPE, BUILT_IN, Check
from specrunner.core.hunts import Hunt
from specrunner.core.modes import MODES, Parallel
from specrunner.core.setups import Setup, mode_of
from specrunner.core.tolerances import Tolerance
from specrunner.core.values import saved_model_in
from specrunner.spec.checks import WrittenCheck, named_check
from specrunner.spec.files import WrittenTest
from specrunner.spec.language import language
from specrunner.spec.nodes import Entries, Node, Problem
from specrunner.spec.normal_form import normalised
from specrunner.spec.rules import Rule, complete, items_of
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.values import name_in_formulas

READ_BEFORE_SETUPS = frozenset({"name", "description", "matrix", "cases", "devices", "dtypes"})
"""The keys that say which setups a test has, and what reports call them."""
KEYS_OF_CASES = frozenset({"checks", "tolerance", "tags", "skip", "known_failure", "hunt"})
"""The keys that end up in a `Case`. All others are fields of `Setup`."""

_MERGED_WITH_DEFAULTS = ("env", "settings", "tolerance")
_NO_TOLERANCES: dict[str, Tolerance] = {}


@dataclass(frozen=True, slots=True)
class PlannedCheck:
    """A check of a test, with what messages and ids need."""

    check: Check
    label: str
    """As an id spells it."""
    place: Node
    case_errors: tuple[Problem, ...]


class _Value(NamedTuple):
    typed: Any
    normal_form: Any


class KeyReader:
    """Reads one test for each of its rows. A value is shared by all rows, and tests, that agree on it."""

    def __init__(self, test: WrittenTest, scope: Scope) -> None:
        self._test = test
        self._scope = scope
        self._nodes: dict[str, tuple[Node | None, Node]] = {
            key: (
                test.defaults.values.get(key) if key in _MERGED_WITH_DEFAULTS and key in test.own else None,
                node,
            )
            for key, node in (test.defaults.values | test.own).items()
            if key not in READ_BEFORE_SETUPS
        }
        self._listed: dict[str, Any] = {}
        """The normal form of the row's `devices` and `dtypes`."""
        self._planned: tuple[object, object, tuple[PlannedCheck, ...]] | None = None
        """A cache of one entry: the `checks` and `tolerance` that were read last, and what they gave."""

    def listed(self, key: str, from_row: Node | None, default: str) -> tuple[str, ...]:
        """The row's devices or dtypes."""
        self._listed.pop(key, None)
        node = from_row or self._test.get(key)
        if not node or (value := self._scope.once(_read_key, key, None, node)) is FAILED:
            return (default,)
        self._listed[key] = value.normal_form
        return tuple(value.typed)

    def fields(self, from_row: Mapping[str, Node]) -> dict[str, Any]:
        """The value of each key that is written, and of `checks`. One that has a mistake is `FAILED`."""
        scope, test = self._scope, self._test
        scope.set_named_values(scope.once(_names, test.get("inputs"), test.get("given")))
        # A key that the row replaces is read all the same, so that its mistakes and variables are seen.
        values = {key: scope.once(_read_key, key, *nodes) for key, nodes in self._nodes.items()}
        values |= {key: scope.once(_read_key, key, None, node) for key, node in from_row.items()}
        if not scope.problems and FAILED not in values.values():
            normal_form = {key: value.normal_form for key, value in values.items()}
            test.validate(self._listed | normal_form, scope, from_row)
        fields = {key: FAILED if value is FAILED else value.typed for key, value in values.items()}
        fields["checks"] = self._checks(fields)
        return fields

    def named_checks(self) -> tuple[PlannedCheck, ...]:
        """The checks without their settings, for a row whose variables cannot be read."""
        quiet, node = Scope([], self._scope.variables), self._test.get("checks")
        rule = language()["check"]

        def names(checks: Node) -> list[WrittenCheck]:
            return [named_check(each, quiet, rule) for each in items_of(quiet.follow(checks))]

        written = quiet.attempt(names, node) if node else FAILED
        return _planned_checks(
            "runs" if written is FAILED else tuple(written), _NO_TOLERANCES, self._test.node
        )

    def _checks(self, fields: Mapping[str, Any]) -> Any:
        written = fields.get("checks") or _default_check(fields)
        tolerances = fields.get("tolerance", _NO_TOLERANCES)
        if written is FAILED or tolerances is FAILED:
            return FAILED
        # By identity, since rows that share a reading get the same objects.
        if self._planned is None or self._planned[0] is not written or self._planned[1] is not tolerances:
            self._planned = written, tolerances, _planned_checks(written, tolerances, self._test.node)
        return self._planned[2]


def _default_check(fields: Mapping[str, Any]) -> str:
    if not fields.get("parallel") and "op" in fields and saved_model_in(fields["op"]):
        return "runs"
    return MODES[mode_in(fields) or mode_of(None, None)].default_check


def mode_in(fields: Mapping[str, Any]) -> str | None:
    """The mode of a test with these fields, or `None` if its `parallel` has a mistake."""
    if (parallels := fields.get("parallel")) is FAILED:
        return None
    return mode_of(parallels[0] if parallels else None, fields.get("train"))


def read_replaced_defaults(tests: list[WrittenTest], scope: Scope) -> None:
    """Finds mistakes in defaults that no test inherits. Those with variables need a row, so are left."""
    inherited = {node for test in tests for key, node in test.defaults.values.items() if key not in test.own}
    for defaults, test in {test.defaults: test for test in tests}.items():
        for key, node in defaults.values.items():
            if node in inherited or node.has_dollar or key in ("matrix", "cases"):
                continue
            if (value := scope.attempt(_read_key, key, None, node, scope)) is not FAILED:
                test.validate({key: value.normal_form}, scope, {key: node})


def _names(inputs: Node | None, given: Node | None, scope: Scope) -> frozenset[str]:
    found = [scope.attempt(scope.follow, node) for node in (inputs, given) if node]
    return frozenset(
        name_in_formulas(key) for each in found if isinstance(each, Entries) for key in each.keys
    )


def _read_key(key: str, default: Node | None, node: Node, scope: Scope) -> _Value:
    """Reads `node`, and merges it over `default` if there is one."""
    rule = language()["test"].properties[key]
    if default:
        below, value = complete([scope.attempt(rule.read, each, scope) for each in (default, node)])
        value = _merged_tolerances(below, value) if key == "tolerance" else below | value
    else:
        value = rule.read(node, scope)
    if key == "tolerance":
        typed: Any = _tolerances(value)
    elif key == "hunt":
        typed = None if value is None else Hunt(**value)
    elif key == "parallel":
        typed = _one_for_each_world_size(_as_field(Setup, key, value, rule))
    else:
        typed = _as_field(Setup, key, value, rule)
    return _Value(typed, normalised(value, rule))


def _as_field(owner: type, key: str, value: Any, rule: Rule) -> Any:
    """Turns a mapping into the dataclass that the field `key` of `owner` holds."""
    if value is None or rule.kind != "object" or not (kind := dataclass_of(owner, key)):
        return value
    return kind(**{name: _as_field(kind, name, each, rule.properties[name]) for name, each in value.items()})


@cache
def dataclass_of(owner: type, key: str) -> type | None:
    """The dataclass in the annotation of a field, such as `Train` in `Train | None`."""
    annotation = next((str(each.type) for each in dataclasses.fields(owner) if each.name == key), "")
    named = (getattr(sys.modules[owner.__module__], name, None) for name in re.findall(r"\w+", annotation))
    return next((each for each in named if isinstance(each, type) and dataclasses.is_dataclass(each)), None)


def _one_for_each_world_size(parallel: Parallel | None) -> tuple[Parallel, ...]:
    if parallel is None:
        return ()
    sizes: Any = parallel.world_size
    if not isinstance(sizes, tuple):
        # An int is the field's default, so the author wrote no `world_size`.
        from_mesh = math.prod(parallel.mesh.values()) if parallel.mesh else sizes
        return (dataclasses.replace(parallel, world_size=from_mesh),)
    return tuple(dataclasses.replace(parallel, world_size=size) for size in sizes)


def _planned_checks(
    written: tuple[WrittenCheck, ...] | str, tolerances: Mapping[str, Tolerance], test: Node
) -> tuple[PlannedCheck, ...]:
    """`written` is the test's `checks`, or the name of the built-in check that stands in for them."""
    if isinstance(written, str):
        written = (WrittenCheck(BUILT_IN[written], Node(test.source, test.line, test.column), written),)
    seen: Counter[str] = Counter()
    planned = []
    for each in written:
        name = each.manifest.name
        seen[name] += 1
        plugin = None if each.manifest is BUILT_IN.get(name) else each.manifest
        check = Check(name, each.settings, _tolerances(each.tolerance), tolerances, plugin)
        label = name if seen[name] == 1 else f"{name}#{seen[name]}"
        planned.append(PlannedCheck(check, label, each.place, each.case_errors))
    return tuple(planned)


def _merged_tolerances(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    # The test's own bound for all dtypes also replaces a default for one of them.
    for_all = above.get(ANY_DTYPE, {})
    return {dtype: below.get(dtype, {}) | for_all | above.get(dtype, {}) for dtype in below | above}


def _tolerances(by_dtype: Mapping[str, Mapping[str, float]]) -> dict[str, Tolerance]:
    return {dtype: Tolerance(**bounds) for dtype, bounds in by_dtype.items()} or _NO_TOLERANCES
