"""Readers of lists and mappings. Each reads all that it holds, so that one run shows every problem."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from specrunner.spec import scalars
from specrunner.spec.nodes import Entries, Items, Node, Problem, Reported, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.schema import Schema
from specrunner.spec.scope import FAILED, Scope
from specrunner.spec.simple_readers import boolean_in
from specrunner.spec.slips import comma_in_number
from specrunner.spec.unknown_keys import unknown_key
from specrunner.spec.wording import listed, quoted

# The comma of `kornia>=0.7,<0.8` belongs to the version.
_COMMA = re.compile(r",(?!\s*[<>=!~])")


def read_all(rule: Rule, nodes: Iterable[Node], scope: Scope) -> list[Any]:
    return complete([scope.attempt(rule.read, node, scope) for node in nodes])


def complete(values: list[Any]) -> list[Any]:
    for value in values:
        if value is FAILED:
            raise Reported
    return values


def items_of(node: Node) -> list[Node]:
    """The entries of a list, of `a, b`, or the one value that stands for a list of one."""
    if isinstance(node, Items):
        return node.items
    if isinstance(node, Scalar) and "," in node.text and node.plain and "(" not in node.text:
        if re.search(r"\d,0\d", node.text) and scalars.DIGITS_AND_COMMAS.fullmatch(node.text):
            raise Problem(node, comma_in_number(node.text))
        return [node.piece(part.strip()) for part in _COMMA.split(node.text) if part.strip()]
    return [node]


def read_array(node: Node, scope: Scope, rule: Rule) -> tuple[Any, ...]:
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
    raise Reported


def mapping(node: Node, rule: Rule) -> Entries:
    if isinstance(node, Entries):
        return node
    if type(node) is Node:
        raise Reported
    problem = rule.mismatch(node, "a mapping of keys to values")
    if isinstance(node, Scalar) and (slip := re.fullmatch(r"(\w+)(?::| ?= ?)(\S.*)", node.text)):
        advice = f"A key takes a colon and a space:\n{{{slip[1]}: {slip[2]}}}"
    elif isinstance(node, Items) and node.items and isinstance(node.items[0], Entries):
        advice = "Remove the dashes or square brackets, and give each entry a name."
    elif isinstance(node, Scalar) and boolean_in(node) is None and (key := _main_key(rule)):
        advice = f"Say which key this is:\n{{{key}: {node.text}}}"
    elif rule.properties:
        advice = f"It takes {listed(rule.properties, 'and')}."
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
    return Problem(
        key,
        f"{quoted(key.text)} has no value. Write one after the colon, or indent the lines that belong to it.",
    )


def read_object(node: Node, scope: Scope, rule: Rule) -> dict[str, Any]:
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
    idle = dict(_misplaced_keys(entries, values, rule))
    scope.problems += missing
    scope.doubts += idle.values()
    if missing:
        raise Reported
    complete(list(values.values()))
    return {key: value for key, value in values.items() if key not in idle} if idle else values


def _missing_keys(entries: Entries, values: dict[str, Any], rule: Rule) -> Iterator[Problem]:
    schema = rule.schema
    if not values and schema.get("minProperties"):
        yield Problem(entries, f"{rule.label} is empty. Fill it in, or remove it.")
    for key in schema.get("required", ()):
        if key not in values:
            yield Problem(
                entries, f"{rule.label} needs `{key}`. {rule.properties[key].schema.get('description', '')}"
            )
    if "anyOf" in schema:
        choices = [key for each in schema["anyOf"] for key in each.get("required", ())]
        if choices and not any(key in values for key in choices):
            yield Problem(entries, f"{rule.label} needs at least one of {listed(choices)}.")
    if "dependentRequired" in schema or "if" in schema:
        yield from _missing_companions(entries, values, schema)


def _missing_companions(entries: Entries, values: dict[str, Any], schema: Schema) -> Iterator[Problem]:
    if needs := schema.get("dependentRequired"):
        for key in values:
            if missing := [other for other in needs.get(key, ()) if other not in values]:
                yield Problem(
                    entries.keys[key], f"`{key}` works only together with {listed(missing, 'and')}."
                )
    for key, wanted in schema.get("if", {}).get("properties", {}).items():
        if key in values and "const" in wanted and values[key] == wanted["const"]:
            for other in schema.get("then", {}).get("required", ()):
                if other not in values:
                    yield Problem(entries.keys[key], f"`{key}: {values[key]}` needs `{other}` too.")


def _misplaced_keys(entries: Entries, values: dict[str, Any], rule: Rule) -> Iterator[tuple[str, Problem]]:
    """Keys that belong to another mode, fill or layout than the chosen one."""
    dependent: Schema = rule.schema.get("dependentSchemas", {})
    for key in values:
        for selector, wanted in dependent[key].get("properties", {}).items() if key in dependent else ():
            owners = wanted.get("anyOf", [wanted])[0].get("enum")
            chosen = values.get(selector, rule.properties[selector].schema.get("default", FAILED))
            if owners and chosen is not FAILED and chosen not in owners:
                cause = f"`{key}` has no effect with `{selector}: {chosen}`."
                advice = f"Remove it, or set `{selector}` to {listed(owners)}."
                yield key, Problem(entries.keys[key], f"{cause} {advice}")
