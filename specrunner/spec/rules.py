"""Reads nodes as the schema directs.

A general JSON Schema validator can only accept or refuse, in its own words, and takes milliseconds a test. A
`Rule` follows the same schema, but also fills in variables, takes the spellings that people type, gives typed
values, and words each problem for an author. Each `$defs` entry that has a reader is read by it, and any
other schema by its `type`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from specrunner.spec import words
from specrunner.spec.nodes import Node, Problem, Scalar
from specrunner.spec.schema import Schema, flattened
from specrunner.spec.scope import Scope
from specrunner.spec.wording import shown

Reader: TypeAlias = Callable[[Node, Scope, "Rule"], Any]

_OTHER_SPELLINGS = ({"$ref": "#/$defs/variable"}, {"$ref": "#/$defs/commaList"})


class Language:
    """A schema with the readers for its definitions and types."""

    def __init__(self, schema: Schema, readers: Mapping[str, Reader]) -> None:
        self.schema = schema
        self.readers = readers
        self._definitions: dict[str, Rule] = {}

    @cached_property
    def file(self) -> Rule:
        return Rule(self.schema, "A spec", self)

    def __getitem__(self, name: str) -> Rule:
        if name not in self._definitions:
            self._definitions[name] = Rule({"$ref": f"#/$defs/{name}"}, f"`{name}`", self)
        return self._definitions[name]


class Rule:
    def __init__(self, schema: Schema | bool, label: str, language: Language) -> None:
        self.label = label
        """What messages call the value."""
        self.language = language
        self.schema, definitions = flattened(schema, language.schema)
        kind = next((name for name in definitions if name in language.readers), None) or self._kind()
        self._reader = language.readers[kind]
        types = self.schema.get("type", ())
        self._takes_null = "null" in types or "formula" in definitions

    def read(self, node: Node, scope: Scope) -> Any:
        if node.has_dollar or type(node) is Node:
            node = scope.follow(node)
        if type(node) is Scalar and node.plain:
            if not node.text:
                raise Problem(node, f"{self.label} has no value. Give it one, or remove it.")
            if self._takes_null and node.text in words.NULLS:
                return None
        return self._reader(node, scope, self)

    def mismatch(self, node: Node, wanted: str) -> Problem:
        return Problem(node, f"{self.label} must be {wanted}, not {shown(node)}.")

    def part(self, schema: Schema | bool, label: str | None = None) -> Rule:
        return Rule(schema, label or self.label, self.language)

    @cached_property
    def properties(self) -> dict[str, Rule]:
        return {key: self.part(each, f"`{key}`") for key, each in self.schema.get("properties", {}).items()}

    @cached_property
    def other_keys(self) -> Rule | None:
        """The rule for keys that `properties` lacks, where any are allowed."""
        schema = self.schema.get("additionalProperties", "properties" not in self.schema)
        return None if schema is False else self.part(schema, f"An entry of {self.label}")

    @cached_property
    def item(self) -> Rule:
        return self.part(self.schema.get("items", True), f"Each entry of {self.label}")

    @cached_property
    def alternatives(self) -> list[Rule]:
        return [self.part(each) for each in self._choices()]

    def _choices(self) -> list[Schema]:
        choices = self.schema.get("anyOf") or self.schema.get("oneOf") or ()
        return [each for each in choices if each not in _OTHER_SPELLINGS]

    def _kind(self) -> str:
        if "type" not in self.schema and (choices := self._choices()):
            first, *others = choices
            # Lists take one value anyway, and all rules take a variable: those choices are there for editors.
            if others not in ([], [first.get("items")]):
                return "anyOf"
            self.schema = {**flattened(first, self.language.schema)[0], **self.schema}
        if "enum" in self.schema:
            return "enum"
        types = self.schema.get("type", "object" if "properties" in self.schema else "value")
        kind: str = types if isinstance(types, str) else next(each for each in types if each != "null")
        return kind if kind in self.language.readers else "value"
