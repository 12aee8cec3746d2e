"""Readers of ops, calls and the values that they are given."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from specrunner.core.values import Call, Chain, Computed, Dict, Name, Op, Value
from specrunner.spec import scalars, tensors, words
from specrunner.spec.arithmetic import is_well_formed
from specrunner.spec.collection_readers import complete, mapping, no_value, read_all, read_entry, read_object
from specrunner.spec.formulas import DOTTED, read_formula
from specrunner.spec.lookalikes import why_doubtful
from specrunner.spec.nodes import Entries, Items, Node, Problem, Reported, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.scope import FAILED, CaseWord, Scope
from specrunner.spec.syntax import MAX_LENGTH
from specrunner.spec.wording import closest, listed, quoted, shown

_SOURCES = ("shape", "values", "file", "formula", "dict")
_RESULTS = frozenset({"output", "model", "grad", "loss", "rank", "world_size", "replica"})
_CALL = re.compile(r"[-(\s]*[\w.]+\(")
_PREDEFINED = re.compile(r"(?<![\w.$])(?:torch|nn|F|np|math)\.\w")
_CALL_EXAMPLE = "{nn.Linear: {in_features: 4, out_features: 2}}"


def read_value(node: Node, scope: Scope, rule: Rule) -> Value:
    if isinstance(node, Scalar):
        value: Value = scalars.free_value(node, scope)
        if type(value) is str and node.plain:
            if re.match(r"(?:shape|values|file|formula):\S", value):
                raise Problem(node, f"A colon needs a space after it. Write:\n{value.replace(':', ': ', 1)}")
            if cause := why_doubtful(value):
                scope.doubts.append(Problem(node, cause))
        return value
    if isinstance(node, Items):
        return read_all(rule.language["value"], node.items, scope)
    entries = mapping(node, rule)
    sources = [key for key in entries.keys if key in _SOURCES]
    if not sources and any("." in key or key.startswith("$") for key in entries.keys):
        return _call(entries, scope, rule)
    described = rule.language["described"]
    if len(sources) != 1 or (sources == ["dict"] and len(entries.keys) > 1):
        raise _no_single_source(entries, sources, scope, described)
    fields = read_object(entries, scope, described)
    return Dict(fields["dict"]) if "dict" in fields else tensors.tensor(fields, entries, scope)


def _no_single_source(entries: Entries, sources: list[str], scope: Scope, described: Rule) -> Exception:
    if len(sources) > 1:
        return Problem(entries.keys[sources[1]], f"A value takes only one of {listed(sources, 'and')}.")
    if sources:
        return Problem(entries, "`dict` takes no other key beside it. Indent its entries under it.")
    unknown = [key for key in entries.keys if key not in described.properties]
    if any(closest(key, (*_SOURCES, "size", "dims")) for key in unknown):
        scope.attempt(read_object, entries, scope, described)
        return Reported()
    return Problem(
        entries,
        f"A tensor needs {listed(_SOURCES[:-1])}, as in `{{shape: [3, 4]}}`. "
        "To pass a mapping itself, put it under `dict`:\n{dict: {key: value}}",
    )


def read_expected(node: Node, scope: Scope, rule: Rule) -> Value:
    """A value, where text that works with the test's values or with torch is a formula."""
    if isinstance(node, Items):
        return read_all(rule, node.items, scope)
    if type(node) is Scalar and _is_formula(node, scope):
        return Computed(read_formula(node, scope, rule))
    return read_value(node, scope, rule)


def _is_formula(node: Scalar, scope: Scope) -> bool:
    text = node.text[:MAX_LENGTH]
    if words.number_in(text) is not None or words.dtype_named(text) or scalars.is_arithmetic(node):
        return False
    first_words = re.findall(r"(?<![\w.$])[^\W\d]\w*", text)
    known = [word in _RESULTS or scope.is_named_value(word) for word in first_words]
    if node.plain:
        return any(known) or bool(_CALL.match(text) or _PREDEFINED.search(text))
    # Inside { } a formula with a comma needs quotes. `"x"` and `"x-ray"` are text all the same.
    if re.search(r"\w[(\[]", text):
        return (any(known) or bool(_PREDEFINED.search(text))) and is_well_formed(text)
    return bool(known) and all(known) and not text.isidentifier() and is_well_formed(text)


def read_named_values(node: Node, scope: Scope, rule: Rule) -> dict[str, Value]:
    entries = mapping(node, rule)
    value = rule.language["value"]
    for key, place in entries.keys.items():
        if key.startswith("$"):
            scope.problems.append(Problem(place, f"A variable cannot be a name. Write `name: {key}`."))
    values = complete([read_entry(entries, key, value, scope) for key in entries.keys])
    return dict(zip(map(name_in_formulas, entries.keys), values, strict=True))


def name_in_formulas(key: str) -> str:
    """Python reads some letters as others, such as the micro sign as mu."""
    return unicodedata.normalize("NFKC", key) if key.isidentifier() else key


def read_op(node: Node, scope: Scope, rule: Rule) -> Op:
    if isinstance(node, Items):
        if not node.items:
            raise Problem(node, f"{rule.label} is an empty list. List the layers to apply, or name one op.")
        return Chain(tuple(read_all(rule.language["op"], node.items, scope)))
    if not isinstance(node, Scalar):
        return _call(mapping(node, rule), scope, rule)
    text = scalars.prose_of(node).strip()
    if not text or (node.plain and text in words.NULLS):
        raise rule.mismatch(node, "a name such as `torch.sin`")
    if DOTTED.fullmatch(text) and not scope.is_named_value(name_in_formulas(text.partition(".")[0])):
        return read_dotted_name(node, scope, rule)
    if re.fullmatch(r"[\w./\\-]+\.py\b[\w:.]*|[\w.]+::?[\w.]+", text):
        dotted = re.sub(r"(?:\.py)?:+", ".", re.split(r"[/\\]", text)[-1])
        raise Problem(node, f"An op is named with dots, and its folder goes under `paths`:\n{dotted}")
    formula = read_formula(node, scope, rule)
    if not formula.names and not formula.variables:
        raise rule.mismatch(node, "a name such as `torch.sin`, or a formula over the inputs")
    return formula


def read_dotted_name(node: Node, scope: Scope, rule: Rule) -> Name:
    text = scalars.text_of(node).strip() if isinstance(node, Scalar) else ""
    if not DOTTED.fullmatch(text) or isinstance(node, CaseWord):
        raise rule.mismatch(node, "a dotted name, such as `mylib.ops.swish`")
    if any(part.startswith("__") for part in text.split(".")):
        raise Problem(node, f"No part of {quoted(text)} may start with two underscores.")
    return Name(text)


def read_factory(node: Node, scope: Scope, rule: Rule) -> Name | Call:
    if isinstance(node, Entries):
        return _call(node, scope, rule)
    if not (isinstance(node, Scalar) and DOTTED.fullmatch(node.text)):
        raise rule.mismatch(node, "a dotted name, or one with its arguments, as in `{optim.SGD: {lr: 0.1}}`")
    return read_dotted_name(node, scope, rule)


def _call(entries: Entries, scope: Scope, rule: Rule) -> Call:
    if len(entries.keys) != 1:
        raise Problem(
            entries,
            "A call has one key, the dotted name, with its arguments indented under it. "
            f"Several ops in a row go in a list.\n{_CALL_EXAMPLE}",
        )
    (key,), (arguments,) = entries.keys.values(), entries.values.values()
    name = scope.attempt(read_dotted_name, scope.follow(key), scope, rule.language["dottedName"])
    if name is not FAILED and "." not in name.dotted:
        example = "{optim.SGD: {lr: 0.1}}" if rule.label == "`optimizer`" else _CALL_EXAMPLE
        raise Problem(
            key, f"{shown(key)} does not say where it comes from. Write its dotted name:\n{example}"
        )
    if isinstance(arguments, Scalar) and arguments.is_empty:
        raise Problem(key, f"{no_value(key).message} For no arguments, write:\n{key.text}: []")
    args, kwargs = _arguments(scope.follow(arguments), scope, rule)
    complete([name])
    return Call(name.dotted, args, kwargs)


def _arguments(node: Node, scope: Scope, rule: Rule) -> tuple[tuple[Value, ...], dict[str, Any]]:
    if isinstance(node, Entries):
        kwargs = read_named_values(node, scope, rule.language["arguments"])
        args = kwargs.pop("args", [])
        return tuple(args) if isinstance(args, list | tuple) else (args,), kwargs
    args = read_value(node, scope, rule)
    if isinstance(args, tuple) and args and isinstance(node, Scalar):
        inner = node.text[1:-1]
        raise Problem(
            node, f"Arguments go in square brackets:\n[{inner}] for several, or [[{inner}]] for one"
        )
    return tuple(args) if isinstance(args, list | tuple) else (args,), {}
