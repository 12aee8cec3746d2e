"""Values and formulas as an author would write them."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from specrunner.core.values import (
    Call,
    Computed,
    DeviceName,
    Dict,
    DtypeName,
    Filled,
    Formula,
    Stored,
    TensorValue,
    Value,
    Written,
)
from specrunner.spec import words


def spelled(value: Value, *, nested: bool = False) -> str:
    """One line of YAML. Round brackets split inside `{}` and `[]`, so a `nested` tuple becomes a list."""
    match value:
        case Filled() | Written() | Stored() | Computed():
            return _mapping(_tensor_keys(value))
        case Dict():
            return f"{{dict: {_mapping(value.entries)}}}"
        case Call(dotted, args, kwargs):
            arguments = {"args": list(args), **kwargs} if args else kwargs
            return f"{{{dotted}: {_mapping(arguments) if kwargs else spelled(list(args))}}}"
        case list() | tuple():
            items = ", ".join(spelled(item, nested=True) for item in value)
            is_tuple = isinstance(value, tuple) and len(value) > 1 and not nested
            return f"({items})" if is_tuple and re.fullmatch(r"[-\d., e]+", items) else f"[{items}]"
        case DtypeName():
            return f"torch.{value}"
        case DeviceName():
            return "$device"
        case str():
            return text(value)
    return json.dumps(value) if value is None or isinstance(value, bool) else repr(value)


def text(value: str) -> str:
    """A string as YAML: bare where YAML and the spec language both leave it as text, else in quotes."""
    has_meaning = value in words.BOOLEANS or value in words.NULLS or words.number_in(value) is not None
    if re.fullmatch(r"[^\W\d]\w*", value) and not has_meaning:
        return value
    return json.dumps(value.replace("$", "$$"), ensure_ascii=not value.isprintable())


def _mapping(entries: Mapping[str, Value]) -> str:
    pairs = (f"{text(key)}: {spelled(value, nested=True)}" for key, value in entries.items())
    return f"{{{', '.join(pairs)}}}"


def _tensor_keys(value: TensorValue) -> dict[str, Value]:
    keys: dict[str, Value]
    match value:
        case Filled(shape, fill, parameters):
            keys = {"shape": list(shape), **({} if fill == "normal" else {"fill": fill}), **parameters}
        case Written(values):
            keys = {"values": values}
        case Stored(path, key):
            keys = {"file": path, **({"key": key} if key else {})}
        case Computed(formula):
            keys = {"formula": formula.text}
    for name, trait in changed_fields(value.traits).items():
        keys[name] = False if trait is None else str(trait) if isinstance(trait, str) else trait
    return keys


def with_variables(formula: Formula, expression: Callable[[str, Value], ast.expr]) -> str:
    """A formula's code, with `expression(name, value)` in place of each variable."""

    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id not in formula.variables:
                return node
            value = formula.variables[node.id]
            if isinstance(value, int | float) and value < 0:
                # As a tree, so that `$n ** 2` gets the brackets that it needs.
                return ast.UnaryOp(ast.USub(), expression(node.id, -value))
            return expression(node.id, value)

    return ast.unparse(Filling().visit(ast.parse(formula.code.strip(), mode="eval")))


def changed_fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that have no default, or another value than it."""
    changed = {}
    for field in dataclasses.fields(record):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if (value := getattr(record, field.name)) != default:
            changed[field.name] = value
    return changed
