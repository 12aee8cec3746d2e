"""Rules, which read YAML nodes as the schema directs, and the readers of lists and mappings.

A JSON Schema validator can only accept or refuse, in its own words. A `Rule` follows the same schema, but
also fills in variables, takes the spellings that people type, gives typed values, and words each problem for
an author. Each `$defs` entry that has a reader is read by it, and any other schema by its `type`. A list or
mapping is read to its end, so that one run shows every problem.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from specrunner.spec import expressions, words
from specrunner.spec.expressions import boolean_in
from specrunner.spec.nodes import AlreadyReported, Entries, Items, Node, Problem, Scalar
from specrunner.spec.schema import Schema, described_choices, flattened, restricted_keys
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.wording import all_of, closest, one_of, quoted, shown
from specrunner.spec.yaml_mistakes import comma_in_number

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
        """The rule for a whole file."""
        return Rule(self.schema, "A spec", self)

    def __getitem__(self, name: str) -> Rule:
        if name not in self._definitions:
            self._definitions[name] = Rule({"$ref": f"#/$defs/{name}"}, f"`{name}`", self)
        return self._definitions[name]


class Rule:
    """One part of the schema, with the reader for values that it describes."""

    def __init__(self, schema: Schema | bool, label: str, language: Language) -> None:
        self.label = label
        """What messages call the value."""
        self.language = language
        self.schema, definitions = flattened(schema, language.schema)
        self.kind = next((name for name in definitions if name in language.readers), None) or self._kind()
        """The definition or type whose reader reads the value."""
        self._reader = language.readers[self.kind]
        self._takes_null = "null" in self.schema.get("type", ())

    def read(self, node: Node, scope: Scope) -> Any:
        """The typed value of `node`, with variables filled in. Raises `Problem` or `AlreadyReported`."""
        if node.has_dollar or type(node) is Node:
            node = scope.follow(node)
        if type(node) is Scalar and node.plain:
            if not node.text:
                raise Problem(node, f"{self.label} has no value. Give it one, or remove it.")
            if self._takes_null and node.text in words.NULLS:
                return None
        return self._reader(node, scope, self)

    def mismatch(self, node: Node, wanted: str) -> Problem:
        """The problem that `node` is not what was `wanted`."""
        return Problem(node, f"{self.label} must be {wanted}, not {shown(node)}.")

    def part(self, schema: Schema | bool, label: str | None = None) -> Rule:
        """The rule for a subschema."""
        return Rule(schema, label or self.label, self.language)

    @cached_property
    def properties(self) -> dict[str, Rule]:
        """The rule for each key of a mapping."""
        return {key: self.part(each, f"`{key}`") for key, each in self.schema.get("properties", {}).items()}

    @cached_property
    def other_keys(self) -> Rule | None:
        """The rule for keys that `properties` lacks, where any are allowed."""
        schema = self.schema.get("additionalProperties", "properties" not in self.schema)
        return None if schema is False else self.part(schema, f"An entry of {self.label}")

    @cached_property
    def item(self) -> Rule:
        """The rule for the entries of a list."""
        return self.part(self.schema.get("items", True), f"Each entry of {self.label}")

    @cached_property
    def alternatives(self) -> list[Rule]:
        """The rule for each choice under `anyOf` or `oneOf`."""
        return [self.part(each) for each in self._choices()]

    @cached_property
    def restricted_keys(self) -> dict[str, tuple[str, list[str]]]:
        """See `schema.restricted_keys`."""
        return restricted_keys(self.schema)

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


# The comma of `kornia>=0.7,<0.8` belongs to the version.
_COMMA = re.compile(r",(?!\s*[<>=!~])")


def read_all(rule: Rule, nodes: Iterable[Node], scope: Scope) -> list[Any]:
    """Reads every node, so that the problems of all are recorded."""
    return complete([scope.attempt(rule.read, node, scope) for node in nodes])


def complete(values: list[Any]) -> list[Any]:
    """Returns `values`, or raises `AlreadyReported` if one of them is `FAILED`."""
    for value in values:
        if value is FAILED:
            raise AlreadyReported
    return values


def items_of(node: Node) -> list[Node]:
    """The entries of a list, of `a, b`, or the one value that stands for a list of one."""
    if isinstance(node, Items):
        return node.items
    if isinstance(node, Scalar) and "," in node.text and node.plain and "(" not in node.text:
        if re.search(r"\d,0\d", node.text) and expressions.DIGITS_AND_COMMAS.fullmatch(node.text):
            raise Problem(node, comma_in_number(node.text))
        return [node.piece(part.strip()) for part in _COMMA.split(node.text) if part.strip()]
    return [node]


def read_array(node: Node, scope: Scope, rule: Rule) -> tuple[Any, ...]:
    """Reads a list, which may be written as one value or with commas alone."""
    items = items_of(node)
    if not items and rule.schema.get("minItems"):
        raise Problem(node, f"{rule.label} is empty. Give it at least one entry, or remove it.")
    return tuple(read_all(rule.item, items, scope))


def read_any_of(node: Node, scope: Scope, rule: Rule) -> Any:
    """The first alternative that fits. A list comes last for one value, since it would take any."""
    before = len(scope.problems)
    is_list = isinstance(node, Items)
    for alternative in sorted(
        rule.alternatives, key=lambda each: (each.schema.get("type") == "array") != is_list
    ):
        if (value := scope.attempt(alternative.read, node, scope)) is not FAILED:
            del scope.problems[before:]
            return value
    del scope.problems[before + 1 :]
    raise AlreadyReported


def mapping(node: Node, rule: Rule) -> Entries:
    """Returns `node` if it is a mapping, and otherwise raises a problem that shows how to write one."""
    if isinstance(node, Entries):
        return node
    if type(node) is Node:
        raise AlreadyReported
    problem = rule.mismatch(node, "a mapping of keys to values")
    if isinstance(node, Scalar) and (typo := re.fullmatch(r"(\w+)(?::| ?= ?)(\S.*)", node.text)):
        advice = f"A key takes a colon and a space:\n{{{typo[1]}: {typo[2]}}}"
    elif isinstance(node, Items) and node.items and isinstance(node.items[0], Entries):
        advice = "Remove the dashes or square brackets, and give each entry a name."
    elif isinstance(node, Scalar) and boolean_in(node) is None and (key := _main_key(rule)):
        advice = f"Say which key this is:\n{{{key}: {node.text}}}"
    elif rule.properties:
        advice = f"It takes {all_of(rule.properties)}."
    else:
        advice = "Write each entry as `name: value`."
    raise Problem(node, f"{problem.message} {advice}")


def _main_key(rule: Rule) -> str | None:
    schemas = [rule.schema, *rule.schema.get("anyOf", ())]
    return next((each["required"][0] for each in schemas if "required" in each), None)


def read_entry(entries: Entries, key: str, rule: Rule, scope: Scope) -> Any:
    """The value under `key`, or `FAILED`."""
    value = entries.values[key]
    if type(value) is Scalar and value.is_empty:
        scope.problems.append(no_value(entries.keys[key]))
        return FAILED
    return scope.attempt(rule.read, value, scope)


def no_value(key: Scalar) -> Problem:
    """The problem of a key with nothing after its colon."""
    return Problem(
        key,
        f"{quoted(key.text)} has no value. Write one after the colon, or indent the lines that belong to it.",
    )


def read_object(node: Node, scope: Scope, rule: Rule) -> dict[str, Any]:
    """Reads a mapping, and records keys that are unknown, missing or without effect."""
    entries = mapping(node, rule)
    values = {}
    for key, place in entries.keys.items():
        if part := rule.properties.get(key) or rule.other_keys:
            values[key] = read_entry(entries, key, part, scope)
        else:
            scope.problems.append(unknown_key(place, rule))
            values[key] = FAILED
    # A misspelt key is most likely the one that seems to be missing.
    all_known = rule.other_keys or values.keys() <= rule.properties.keys()
    missing = list(_missing_keys(entries, values, rule)) if all_known else []
    ineffective = dict(_misplaced_keys(entries, values, rule))
    scope.problems += missing
    scope.case_errors += ineffective.values()
    if missing:
        raise AlreadyReported
    complete(list(values.values()))
    return {key: value for key, value in values.items() if key not in ineffective} if ineffective else values


def _missing_keys(entries: Entries, values: dict[str, Any], rule: Rule) -> Iterator[Problem]:
    schema = rule.schema
    if not values and schema.get("minProperties"):
        yield Problem(entries, f"{rule.label} is empty. Fill it in, or remove it.")
    for key in schema.get("required", ()):
        if key not in values:
            part = rule.properties[key]
            about = " ".join([part.schema.get("description", ""), *described_choices(part.schema)])
            yield Problem(entries, f"{rule.label} needs `{key}`. {about}")
    if "anyOf" in schema:
        choices = [key for each in schema["anyOf"] for key in each.get("required", ())]
        if choices and not any(key in values for key in choices):
            yield Problem(entries, f"{rule.label} needs at least one of {one_of(choices)}.")
    if "dependentRequired" in schema or "if" in schema:
        yield from _missing_companions(entries, values, schema)


def _missing_companions(entries: Entries, values: dict[str, Any], schema: Schema) -> Iterator[Problem]:
    if needs := schema.get("dependentRequired"):
        for key in values:
            if missing := [other for other in needs.get(key, ()) if other not in values]:
                yield Problem(entries.keys[key], f"`{key}` works only together with {all_of(missing)}.")
    for key, wanted in schema.get("if", {}).get("properties", {}).items():
        if key in values and "const" in wanted and values[key] == wanted["const"]:
            for other in schema.get("then", {}).get("required", ()):
                if other not in values:
                    yield Problem(entries.keys[key], f"`{key}: {values[key]}` needs `{other}` too.")


def _misplaced_keys(entries: Entries, values: dict[str, Any], rule: Rule) -> Iterator[tuple[str, Problem]]:
    """Keys that belong to another mode, fill or layout than the chosen one."""
    for key in values:
        if key in rule.restricted_keys:
            selector, choices = rule.restricted_keys[key]
            chosen = values.get(selector, rule.properties[selector].schema.get("default", FAILED))
            if chosen is not FAILED and chosen not in choices:
                cause = f"`{key}` has no effect with `{selector}: {chosen}`."
                advice = f"Remove it, or set `{selector}` to {one_of(choices)}."
                yield key, Problem(entries.keys[key], f"{cause} {advice}")


# Words from other tools and from plain speech, which no spelling distance would find.
_SYNONYMS = {
    synonym: key
    for key, synonyms in {
        "op": "function func fn module model layer operator operation",
        "inputs": "args arguments data",
        "options": "kwargs params parameters",
        "checks": "assert asserts assertions",
        "shape": "size dims dimensions",
        "fill": "distribution init",
        "low": "min minimum",
        "high": "max maximum",
        "equals": "value values expected",
        "dtype": "type precision",
        "world_size": "ranks gpus processes nprocs",
        "known_failure": "xfail expected_failure",
        "steps": "epochs iterations",
        "eps": "epsilon delta",
        "message": "match text",
        "timeout": "time_limit",
        "tolerance": "tol",
        "atol": "abs absolute",
        "rtol": "rel relative",
        "vars": "variables constants",
        "name": "title id test",
        "matrix": "parametrize sweep",
    }.items()
    for synonym in synonyms.split()
}


def unknown_key(key: Scalar, rule: Rule) -> Problem:
    """The problem of a key that `rule` lacks, with the likely spelling or place."""
    where = rule.schema.get("title", rule.label)
    return Problem(key, f"{quoted(key.text)} is not a key of {where}. {_advice(key.text, rule)}")


def _advice(key: str, rule: Rule) -> str:
    known = rule.properties
    if _SYNONYMS.get(key.lower()) in known:
        return f"Did you mean `{_SYNONYMS[key.lower()]}`?"
    return _home(key, rule) or (
        f"Did you mean `{match}`?" if (match := closest(key, known)) else f"It takes {all_of(known)}."
    )


def _home(key: str, rule: Rule) -> str | None:
    """Where the key does belong, if it is spelt right and only indented wrongly."""
    language = rule.language
    test = language["test"].properties
    if key in language["checkSettings"].properties:
        return f"It is a check, so it goes in the list under `checks`:\nchecks:\n  - {key}"
    for name, inner in rule.properties.items():
        if key in inner.properties and name != "defaults":
            return f"It goes under `{name}`:\n{name}: {{{key}: ...}}"
    if closest(key, rule.properties):
        return None
    if key in test:
        return "It is a key of a test: line it up with that test's `name`."
    if key in language.schema["properties"]:
        return "It is a key of the file: start it at the left margin."
    if "inputs" in rule.properties:
        if key in language["described"].properties:
            return f"It describes a tensor:\ninputs:\n  x: {{{key}: ...}}"
        for name, check in language["checkSettings"].properties.items():
            if key in check.properties:
                return f"It is a setting of a check:\nchecks:\n  - {name}: {{{key}: ...}}"
        return f"If it is for the op, put it under `inputs` or `options`:\noptions: {{{key}: ...}}"
    return None
