"""Reads a test's keys with one row's variables, into the fields of a `Setup` and the test's checks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from specrunner.core.checks import ANY_DTYPE, BUILT_IN, Check, Manifest
from specrunner.core.modes import Fault, Parallel
from specrunner.core.setups import Requirements, TorchSettings, Train
from specrunner.core.tolerances import Tolerance
from specrunner.spec.files import WrittenTest
from specrunner.spec.language import WrittenCheck, language
from specrunner.spec.nodes import Entries, Node, Problem, Scalar
from specrunner.spec.rules import complete
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.values import name_in_formulas

_AS_READ = frozenset(
    {"op", "inputs", "options", "given", "call", "eval", "weights", "seed", "repeat", "timeout", "retries"}
    | {"imports", "tags", "skip", "known_failure"}
)
_MERGED = ("env", "settings")
_NO_TOLERANCES: dict[str, Tolerance] = {}


@dataclass(frozen=True, slots=True)
class RunOptions:
    seed: int
    timeout: float


@dataclass(frozen=True, slots=True)
class PlannedCheck:
    check: Check
    label: str
    """As an id spells it."""
    manifest: Manifest
    place: Node
    case_errors: tuple[Problem, ...]


class KeyReader:
    """Reads one test for each of its rows. A value is shared by all rows, and tests, that agree on it."""

    def __init__(self, test: WrittenTest, scope: Scope) -> None:
        self._test = test
        self._scope = scope
        rules = language()["test"].properties
        self._readings: list[tuple[str, Callable[..., Any], tuple[Any, ...]]] = []
        for key, node in (test.defaults.values | test.own).items():
            if key in _AS_READ:
                self._readings.append((key, rules[key].read, (node,)))
            elif key in _MERGED:
                self._readings.append((key, _merged, (key, test.defaults.values.get(key), test.own.get(key))))
            elif key in _TYPED:
                self._readings.append((key, _TYPED[key], (node,)))
        self._tolerances = test.defaults.values.get("tolerance"), test.own.get("tolerance")

    def listed(self, key: str, from_row: Node | None, default: str) -> tuple[str, ...]:
        """The row's devices or dtypes."""
        if not (node := from_row or self._test.get(key)):
            return (default,)
        values = self._scope.once(language()["test"].properties[key].read, node)
        return (default,) if values is FAILED else values

    def fields(self, from_row: Mapping[str, Node]) -> dict[str, Any]:
        """The value of each key that is written. One that has a mistake is `FAILED`."""
        scope = self._scope
        scope.set_named_values(scope.once(_names, self._test.get("inputs"), self._test.get("given")))
        fields = {
            key: scope.once(read, *arguments)
            for key, read, arguments in self._readings
            if key not in from_row
        }
        for key, node in from_row.items():
            fields[key] = scope.once(language()["test"].properties[key].read, node)
            self._count_as_used(key)
        written = self._test.get("checks") or ("same_as_single" if fields.get("parallel") else "gradcheck")
        fields["checks"] = scope.once(_checks, written, *self._tolerances, self._test.node)
        return fields

    def _count_as_used(self, key: str) -> None:
        """A key that the row replaces is read all the same, so that its mistakes and variables are seen."""
        if node := self._test.get(key):
            self._scope.once(language()["test"].properties[key].read, node)


def read_replaced_defaults(tests: list[WrittenTest], scope: Scope) -> None:
    """Finds mistakes in defaults that no test inherits. Those with variables need a row, so are left."""
    inherited = {node for test in tests for key, node in test.defaults.values.items() if key not in test.own}
    for defaults in dict.fromkeys(test.defaults for test in tests):
        for key, node in defaults.values.items():
            if node not in inherited and not node.has_dollar and key not in ("matrix", "cases"):
                scope.attempt(_read, key, node, scope)


def _read(key: str, node: Node, scope: Scope) -> Any:
    return language()["test"].properties[key].read(node, scope)


def _names(inputs: Node | None, given: Node | None, scope: Scope) -> frozenset[str]:
    found = [scope.attempt(scope.follow, node) for node in (inputs, given) if node]
    return frozenset(
        name_in_formulas(key) for each in found if isinstance(each, Entries) for key in each.keys
    )


def _layers(key: str, default: Node | None, own: Node | None, scope: Scope) -> list[dict[str, Any]]:
    return complete([scope.attempt(_read, key, node, scope) if node else {} for node in (default, own)])


def _merged(key: str, default: Node | None, own: Node | None, scope: Scope) -> Any:
    below, above = _layers(key, default, own, scope)
    return TorchSettings(**below | above) if key == "settings" else below | above


def _requirements(node: Node, scope: Scope) -> Requirements:
    return Requirements(**_read("requires", node, scope))


def _train(node: Node, scope: Scope) -> Train | None:
    fields = _read("train", node, scope)
    return None if fields is None else Train(**fields)


def _parallels(node: Node, scope: Scope) -> tuple[Parallel, ...]:
    """One for each world size."""
    if (fields := _read("parallel", node, scope)) is None:
        return ()
    if "fault" in fields:
        fields["fault"] = Fault(**{"step": 1} | fields["fault"])
    if "world_size" not in fields:
        return (Parallel(**fields),)
    return tuple(Parallel(**fields | {"world_size": size}) for size in fields["world_size"])


_TYPED = {"requires": _requirements, "train": _train, "parallel": _parallels}


def _checks(
    written: Node | str, default: Node | None, own: Node | None, test: Node, scope: Scope
) -> tuple[PlannedCheck, ...]:
    node = Scalar(test.source, test.line, test.column, text=written) if isinstance(written, str) else written
    checks: tuple[WrittenCheck, ...]
    checks, tolerances = complete(
        [scope.attempt(_read, "checks", node, scope), scope.attempt(_test_tolerances, default, own, scope)]
    )
    seen: Counter[str] = Counter()
    planned = []
    for each in checks:
        name = each.manifest.name
        seen[name] += 1
        check = Check(
            name,
            each.settings,
            _typed(each.tolerance),
            tolerances,
            None if name in BUILT_IN else each.manifest,
        )
        label = name if seen[name] == 1 else f"{name}#{seen[name]}"
        planned.append(PlannedCheck(check, label, each.manifest, each.place, each.case_errors))
    return tuple(planned)


def _test_tolerances(default: Node | None, own: Node | None, scope: Scope) -> dict[str, Tolerance]:
    if not default and not own:
        return _NO_TOLERANCES
    below, above = _layers("tolerance", default, own, scope)
    # The test's own bound for all dtypes also replaces a default for one of them.
    for_all = above.get(ANY_DTYPE, {})
    return _typed({dtype: below.get(dtype, {}) | for_all | above.get(dtype, {}) for dtype in below | above})


def _typed(by_dtype: Mapping[str, Mapping[str, float]]) -> dict[str, Tolerance]:
    return {dtype: Tolerance(**bounds) for dtype, bounds in by_dtype.items()} or _NO_TOLERANCES
