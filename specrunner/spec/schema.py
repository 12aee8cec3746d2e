"""The JSON Schema of spec files, which editors and our readers follow, and validation against it."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema: TypeAlias = Mapping[str, Any]

_IN_WHEEL = Path(__file__).with_name("spec.schema.json")
_IN_CHECKOUT = Path(__file__).parents[2] / "schema" / _IN_WHEEL.name
_MOST_REMEMBERED = 5000
# jsonschema takes about ten frames for each level of a value, and variables can nest one 200 levels deep.
_EXTRA_FRAMES = 3000


def schema_text() -> str:
    """The schema's JSON, from the installed package or else from the checkout."""
    return (_IN_WHEEL if _IN_WHEEL.exists() else _IN_CHECKOUT).read_text(encoding="utf-8")


@cache
def spec_schema() -> Schema:
    """The parsed schema. All callers share it."""
    schema: Schema = json.loads(schema_text())
    return schema


def definition(name: str) -> Schema:
    """One entry of the schema's `$defs`."""
    found: Schema = spec_schema()["$defs"][name]
    return found


def flattened(schema: Schema | bool, root: Schema) -> tuple[Schema, list[str]]:
    """`schema` merged over what its `$ref` points to, and the definitions on the way, nearest first."""
    merged = dict(schema) if isinstance(schema, Mapping) else {}
    names = []
    while reference := merged.pop("$ref", None):
        _, *steps = reference.split("/")
        target: Any = root
        for step in steps:
            target = target[step]
        if len(steps) == 2:
            names.append(steps[1])
        merged = {**target, **merged}
    return merged, names


def written_modes() -> dict[str, Schema]:
    """The schema's entry for each value of `parallel.mode`."""
    selectors = ((each["properties"]["mode"], each) for each in definition("parallel")["anyOf"])
    return {mode["const"]: entry for mode, entry in selectors if "const" in mode}


def described_choices(schema: Schema) -> list[str]:
    """For the schema of `parallel.mode`, a sentence on each mode. Other keys have none."""
    modes = written_modes() if schema.get("title") == definition("mode")["title"] else {}
    return [f"`{name}`: {each['properties']['mode']['description']}" for name, each in modes.items()]


def restricted_keys(schema: Schema) -> dict[str, tuple[str, list[str]]]:
    """The keys that apply only for some values of another key, each with that key and those values."""
    restricted = {
        key: (selector, choices)
        for key, dependent in schema.get("dependentSchemas", {}).items()
        for selector, wanted in dependent.get("properties", {}).items()
        if (choices := wanted.get("anyOf", [wanted])[0].get("enum"))
    }
    if schema.get("anyOf") is definition("parallel")["anyOf"]:
        modes = written_modes()
        for key in schema["properties"]:
            takers = [name for name, entry in modes.items() if key in entry["propertyNames"]["enum"]]
            if len(takers) < len(modes):
                restricted[key] = "mode", takers
    return restricted


class Violation(NamedTuple):
    """One thing that jsonschema refuses."""

    path: tuple[str | int, ...]
    """The keys and indices that lead to the value."""
    message: str


def violations(instance: Any, schema: Schema) -> list[Violation]:
    """What jsonschema refuses in plain data, under the spec schema or one of its definitions."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _EXTRA_FRAMES)
    try:
        return _described(_validation().validator(schema).iter_errors(instance))
    finally:
        sys.setrecursionlimit(limit)


def plugin_violations(settings: Any, schema: Schema) -> list[Violation]:
    """What jsonschema refuses under a plugin's schema. Parts that use our definitions are read already."""
    from jsonschema import Draft202012Validator

    definitions = {**schema.get("$defs", {}), **dict.fromkeys(spec_schema()["$defs"], True)}
    return _described(Draft202012Validator({**schema, "$defs": definitions}).iter_errors(settings))


def _described(errors: Iterable[ValidationError]) -> list[Violation]:
    return [Violation(tuple(cause.absolute_path), cause.message) for cause in map(_cause, errors)]


def _cause(error: ValidationError) -> ValidationError:
    """Of an `anyOf` that fails, the error of the alternative that came closest."""
    if not error.context:
        return error
    return _cause(max(error.context, key=lambda each: (len(each.path), each.validator != "type")))


class _Validation:
    """jsonschema's validator, made to remember which values it has accepted under which subschema.

    Tests and rows repeat most of their values, and looking up a `$ref` takes longer than most keywords.
    So the three keywords that only step into a subschema are replaced. All judging is still jsonschema's.
    """

    def __init__(self) -> None:
        # Imported here, since `explain KEY` and `schema` do without it.
        from jsonschema import Draft202012Validator, validators

        steps = {"$ref": self._reference, "properties": self._properties, "items": self._items}
        self._class = validators.extend(Draft202012Validator, steps)  # type: ignore[no-untyped-call]
        self._validators: dict[int, Any] = {}
        self._accepted: dict[tuple[int, int | str], Any] = {}
        """Holds on to each value, so that no other can get its `id`."""

    def validator(self, schema: Schema) -> Any:
        if id(schema) not in self._validators:
            self._validators[id(schema)] = self._class(schema)
        return self._validators[id(schema)]

    def _errors(self, instance: Any, schema: Schema, *step: str | int) -> list[ValidationError]:
        same_object = id(schema), id(instance)
        if same_object in self._accepted or (equal := (id(schema), repr(instance))) in self._accepted:
            return []
        errors = list(self.validator(schema).iter_errors(instance))
        for error in errors:
            error.path.extendleft(step)
        if not errors:
            if len(self._accepted) > _MOST_REMEMBERED:
                self._accepted.clear()
            self._accepted[same_object] = self._accepted[equal] = instance
        return errors

    def _reference(self, _: Any, reference: str, instance: Any, parent: Schema) -> list[ValidationError]:
        return list(self.validator(_target(reference)).iter_errors(instance))

    def _properties(
        self, _: Any, schemas: Schema, instance: Any, parent: Schema
    ) -> Iterator[ValidationError]:
        for key, value in instance.items() if isinstance(instance, dict) else ():
            if key in schemas:
                yield from self._errors(value, schemas[key], key)

    def _items(self, _: Any, schema: Schema, instance: Any, parent: Schema) -> Iterator[ValidationError]:
        if isinstance(instance, list):
            for index in range(len(parent.get("prefixItems", ())), len(instance)):
                yield from self._errors(instance[index], schema, index)


@cache
def _validation() -> _Validation:
    return _Validation()


@cache
def _target(reference: str) -> Schema:
    target = spec_schema()
    for step in reference.split("/")[1:]:
        target = target[step]
    return target
