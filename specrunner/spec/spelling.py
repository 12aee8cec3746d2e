"""Values, formulas and whole tests, as an author would write them."""

from __future__ import annotations

import ast
import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from specrunner.core.checks import ANY_DTYPE, Check
from specrunner.core.setups import Setup
from specrunner.core.tolerances import Tolerance
from specrunner.core.values import (
    Call,
    Chain,
    Computed,
    DeviceName,
    Dict,
    DtypeName,
    Filled,
    Formula,
    Here,
    Name,
    Saved,
    Stored,
    TensorValue,
    Value,
    Written,
    parts_of,
)
from specrunner.spec import words


def spelled(value: Any, *, nested: bool = False) -> str:
    """One line of YAML. Round brackets split inside `{}` and `[]`, so a `nested` tuple becomes a list."""
    match value:
        case Filled() | Written() | Stored() | Computed():
            return _mapping(_tensor_keys(value))
        case Name(dotted):
            return dotted
        case Saved(path, trusted):
            return _mapping({"file": path, **({"trusted": True} if trusted else {})})
        case Chain(links):
            return spelled(list(links))
        case Formula():
            return _formula(value)
        case Here(rest):
            return json.dumps(f"$here{rest.replace('$', '$$')}", ensure_ascii=False)
        case dict():
            return _mapping(value)
        case Dict():
            return f"{{dict: {_mapping(value.entries)}}}"
        case Call(dotted, args, kwargs):
            arguments = {"args": list(args), **kwargs} if args else kwargs
            return f"{{{dotted}: {_mapping(arguments) if kwargs else spelled(list(args))}}}"
        case list() | tuple():
            items = ", ".join(spelled(item, nested=True) for item in value)
            is_tuple = isinstance(value, tuple) and len(value) > 1 and not nested
            return f"({items})" if is_tuple and re.fullmatch(r"[-\d., e]+", items) else f"[{items}]"
        case _:
            return _scalar(value)


def _scalar(value: Any) -> str:
    match value:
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


def _mapping(entries: Mapping[str, Any]) -> str:
    pairs = (f"{text(key)}: {spelled(value, nested=True)}" for key, value in entries.items())
    return f"{{{', '.join(pairs)}}}"


def _tensor_keys(value: TensorValue) -> dict[str, Value]:
    keys: dict[str, Any]
    match value:
        case Filled(shape, fill, parameters):
            keys = {"shape": list(shape), **({} if fill == "normal" else {"fill": fill}), **parameters}
        case Written(values):
            keys = {"values": values}
        case Stored(path, key):
            keys = {"file": path, **({"key": key} if key else {}), **value.reading}
        case Computed(formula):
            keys = {"formula": formula}
    for name, trait in changed_fields(value.traits).items():
        keys[name] = False if trait is None else str(trait) if isinstance(trait, str) else trait
    return keys


def _formula(formula: Formula) -> str:
    """A formula in quotes, with its variables filled in. A tensor keeps a name, which `given` defines."""

    def literal(name: str, value: Value) -> ast.expr:
        if isinstance(value, DeviceName):
            return ast.Name("\0device")
        if _is_built(value):
            return ast.Name(name)
        source = _scalar(value) if isinstance(value, DtypeName) else repr(value)
        return ast.Name(source if isinstance(value, str) else re.sub(r"\b(inf|nan)\b", r"math.\1", source))

    code = with_variables(formula, literal) if formula.variables else formula.code
    return text(code).replace("\\u0000", "$")


def _is_built(value: Value) -> bool:
    return any(isinstance(part, TensorValue | Call | Dict | Here) for part in parts_of([value]))


def spelled_test(name: str, setup: Setup, check: Check) -> str:
    """An entry of `tests` that runs this check on this setup, and uses no variable."""
    left_out = ("folder", "import_paths", "run_seed", "retries", "dtype", "own_dtype")
    keys = {key: value for key, value in changed_fields(setup).items() if key not in left_out}
    formulas = [
        each for each in parts_of([*keys.values(), dict(check.settings)]) if isinstance(each, Formula)
    ]
    if built := {
        key: value for each in formulas for key, value in each.variables.items() if _is_built(value)
    }:
        keys["given"] = {**setup.given, **built}
    keys |= {"hunt": False} if setup.own_dtype else {"dtype": setup.dtype, "hunt": False}
    if check.test_tolerances:
        keys["tolerance"] = _tolerances(check.test_tolerances)
    # A name is prose, in which a dollar sign is no variable.
    lines = [f"- name: {text(name).replace('$$', '$')}"]
    for key, value in keys.items():
        if key in ("inputs", "options", "given"):
            lines += [f"  {key}:", *(f"    {text(each)}: {spelled(part)}" for each, part in value.items())]
        else:
            lines.append(f"  {key}: {_setting(value)}")
    settings = {
        **check.settings,
        **({"tolerance": _tolerances(own)} if (own := check.own_tolerances) else {}),
    }
    lines += ["  checks:", f"    - {check.name}{':' * bool(settings)}"]
    lines += (
        f"        {key}: {_setting(False if value is None and key == 'autocast' else value)}"
        for key, value in settings.items()
    )
    return "\n".join(lines)


def _tolerances(by_dtype: Mapping[str, Tolerance]) -> dict[str, Any]:
    bounds: dict[str, Any] = {dtype: changed_fields(each) for dtype, each in by_dtype.items()}
    return dict(bounds.pop(ANY_DTYPE, {}) | bounds)


def _setting(value: Any) -> str:
    """Like `spelled`, for keys that take plain mappings too."""
    if dataclasses.is_dataclass(value) and type(value).__module__ != Name.__module__:
        value = changed_fields(value)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{text(key)}: {_setting(each)}' for key, each in value.items())}}}"
    return spelled(value, nested=True)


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
