"""Readers of a tensor's description: its shape, fill, written values and other keys."""

from __future__ import annotations

import itertools
import re
from typing import Any

from specrunner.core.values import (
    Computed,
    Filled,
    TensorValue,
    Traits,
    Written,
)
from specrunner.spec import expressions
from specrunner.spec.data_files import read_stored
from specrunner.spec.expressions import boolean_in
from specrunner.spec.nodes import Entries, Items, Node, Problem, Scalar
from specrunner.spec.rules import (
    Rule,
    complete,
    items_of,
    read_all,
)
from specrunner.spec.scalar_readers import choice, read_integer, whole
from specrunner.spec.scope import Scope
from specrunner.spec.wording import shown

_TRAITS = frozenset(Traits.__slots__)
_NO_TRAITS = Traits()
_PARAMETERS = ("mean", "std", "low", "high", "p")
_NO_PARAMETERS: dict[str, float] = {}
_TIMES = re.compile(r"(?<=\d) ?[xX×] ?(?=[\d$])| [xX×] ")
_SQUARE_FILLS = ("symmetric", "positive_definite")
_FIXED_FILLS = ("zeros", "ones", "eye", "arange", "linspace")
_FILL_NICKNAMES = {
    "random": "normal",
    "randn": "normal",
    "gaussian": "normal",
    "rand": "uniform",
    "randint": "integers",
    "identity": "eye",
}


def tensor_from(fields: dict[str, Any], entries: Entries, scope: Scope) -> TensorValue:
    """The description of a tensor, from its keys once they are read."""
    written = {key: value for key, value in fields.items() if key in _TRAITS}
    traits = Traits(**written) if written else _NO_TRAITS
    if "seed" in fields and not _may_be_random(fields, entries):
        message = "`seed` has no effect, since nothing in this tensor is random. Remove it."
        scope.case_errors.append(Problem(entries.keys["seed"], message))
    if "values" in fields:
        return Written(fields["values"], traits)
    if "file" in fields:
        return read_stored(fields, traits, entries, scope)
    if "formula" in fields:
        if fields["formula"] is None:
            raise Problem(entries.keys["formula"], "`formula` is null. For no value, write `null` alone.")
        return Computed(fields["formula"], traits)
    parameters = {key: fields[key] for key in _PARAMETERS if key in fields} or _NO_PARAMETERS
    filled = Filled(fields["shape"], fields.get("fill", "normal"), parameters, traits)
    if cause := _why_impossible(filled):
        scope.case_errors.append(Problem(entries, cause))
    return filled


def _may_be_random(fields: dict[str, Any], entries: Entries) -> bool:
    if fields.keys() & {"density", "formula", "pattern"}:
        return True
    fill = fields.get("fill", "normal")
    varies = "fill" in fields and entries.values["fill"].has_dollar
    return "shape" in fields and (varies or (isinstance(fill, str) and fill not in _FIXED_FILLS))


def _why_impossible(filled: Filled) -> str | None:
    fill, shape = filled.fill, filled.shape
    if fill in _SQUARE_FILLS and (len(shape) < 2 or shape[-1] != shape[-2]):
        return f"`fill: {fill}` needs a square matrix on the last two axes, and the shape is {list(shape)}."
    if fill in ("uniform", "integers"):
        low, high = filled.parameters.get("low", 0), filled.parameters.get("high", 1)
        if fill == "integers" and (low % 1 or high % 1):
            return f"`fill: integers` needs whole numbers for `low` and `high`, not {low} and {high}."
        if low >= high:
            return (
                f"`fill: {fill}` has no values from `low` {low} up to `high` {high}. Put `high` above `low`."
            )
    return None


def read_shape(node: Node, scope: Scope, rule: Rule) -> tuple[int, ...]:
    """Reads `[3, 4]`, `(3, 4)`, `3x4` or one size."""
    if isinstance(node, Entries):
        raise rule.mismatch(node, "a list of sizes, such as `[3, 4]`")
    if isinstance(node, Scalar):
        if "(" in node.text and isinstance(sizes := expressions.evaluate(node, scope), tuple):
            return tuple(whole(size, node, rule.item) for size in sizes)
        if re.fullmatch(r"\d+(?: ?\* ?\d+)+", node.text):
            axes = ", ".join(re.findall(r"\d+", node.text))
            raise Problem(
                node, f"{shown(node)} could be several axes or one. Write:\n[{axes}] or [{node.text}]"
            )
        node = node.piece(_TIMES.sub(", ", node.text.strip("[]")))
    return tuple(read_all(rule.item, items_of(node), scope))


def read_fill(node: Node, scope: Scope, rule: Rule) -> Any:
    """Reads a fill's name, or the one value of all entries."""
    if (number := expressions.number_of(node, scope)) is not None:
        return number
    if (flag := boolean_in(node)) is not None:
        return flag
    if isinstance(node, Scalar) and node.text in _FILL_NICKNAMES:
        raise Problem(node, f"`fill` cannot be `{node.text}`. Did you mean `{_FILL_NICKNAMES[node.text]}`?")
    return choice(node, scope, rule, rule.schema["anyOf"][0]["enum"])


def read_axis(node: Node, scope: Scope, rule: Rule) -> int | None:
    """Reads an axis, or `None` for `false`."""
    if boolean_in(node) is False:
        return None
    if expressions.number_of(node, scope) is None:
        raise rule.mismatch(node, "an axis such as `0`, or `false`")
    return read_integer(node, scope, rule)


def read_numbers(node: Node, scope: Scope, rule: Rule) -> Any:
    """Reads a number, or rectangular nested lists of numbers."""
    values = _nested_numbers(node, scope)
    if _shape_of(values) is None:
        raise Problem(
            node, "The rows of `values` differ in length. A tensor's rows must all be equally long."
        )
    return values


def _nested_numbers(node: Node, scope: Scope) -> Any:
    node = scope.follow(node)
    if isinstance(node, Items):
        _warn_of_commas_in_numbers(node, scope)
        return complete([scope.attempt(_nested_numbers, item, scope) for item in node.items])
    return _as_lists(
        expressions.free_value(node.piece(node.text), scope) if isinstance(node, Scalar) else None, node
    )


def _warn_of_commas_in_numbers(node: Items, scope: Scope) -> None:
    """Where only some commas have a space after them, as in `[1,200, 3,150]`, the rest may be in numbers."""
    pairs = [
        (left, right)
        for left, right in itertools.pairwise(node.items)
        if isinstance(left, Scalar) and isinstance(right, Scalar)
    ]
    tight = [
        (left, right)
        for left, right in pairs
        if (right.line, right.column) == (left.line, left.column + left.width + 1)
    ]
    for left, right in tight:
        if len(tight) < len(pairs) and left.text.lstrip("+-").isdigit() and right.text[:1].isdigit():
            scope.warn(
                left,
                f"`{left.text},{right.text}` is two numbers. If you mean that, put a space after the comma. "
                "One number has a decimal point, and no comma.",
            )
            return


def _as_lists(value: Any, node: Node) -> Any:
    if isinstance(value, tuple | list):
        return [_as_lists(each, node) for each in value]
    if not isinstance(value, int | float | complex):
        raise Problem(node, f"`values` holds only numbers, with commas between them, not {shown(node)}.")
    return value


def _shape_of(values: Any) -> tuple[int, ...] | None:
    if not isinstance(values, list):
        return ()
    inner = {_shape_of(each) for each in values} or {()}
    shape = inner.pop()
    return None if inner or shape is None else (len(values), *shape)
