"""Works out a condition such as `0 < output < 1` entry by entry, as Python itself would refuse to."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from specrunner.core.values import Formula
from specrunner.core.wording import count_of
from specrunner.runtime.errors import BuildError, spec_code
from specrunner.runtime.inputs import Values
from specrunner.runtime.tensors import as_entries, entry_at, position


def where_false(condition: Formula, values: Values, scope: Mapping[str, Any]) -> str | None:
    """Such as `2 of 6 entries (output[3] is -0.5)`, or `None` if it holds in every entry."""

    def evaluate(node: ast.expr) -> Any:
        return values.evaluate(dataclasses.replace(condition, code=ast.unparse(node)), scope)

    tree = ast.parse(condition.code.strip(), mode="eval").body
    with spec_code(f"The condition `{condition.text}`"):
        holds = _truth(tree, evaluate, condition.text)
    if not holds.numel():
        raise BuildError(f"Nothing was compared: `{condition.text}` has no entries.")
    if bool(holds.all()):
        return None
    first = int((~holds).reshape(-1).byte().argmax())
    sides = [side for node in ast.walk(tree) if isinstance(node, ast.Compare) for side in _sides(node)]
    examples = {
        f"{_named(side)}{position(first, holds.shape)} is {entry_at(entries, first)}": None
        for side in sides
        if _uses_only_values(side, condition, scope)
        if (entries := as_entries(evaluate(side))) is not None and entries.shape == holds.shape
    }
    return count_of(int((~holds).sum()), holds.numel()) + f" ({', '.join(examples)})" * bool(examples)


def _truth(node: ast.expr, evaluate: Callable[[ast.expr], Any], text: str) -> Tensor:
    match node:
        case ast.BoolOp(op=joint, values=parts):
            join = operator.and_ if isinstance(joint, ast.And) else operator.or_
            return reduce(join, (_truth(part, evaluate, text) for part in parts))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ~_truth(operand, evaluate, text)
        case ast.Compare(ops=[_, _, *_] as signs):
            links = zip(itertools.pairwise(_sides(node)), signs, strict=True)
            pairs: list[ast.expr] = [ast.Compare(left, [sign], [right]) for (left, right), sign in links]
            return _truth(ast.BoolOp(ast.And(), pairs), evaluate, text)
    result = as_entries(evaluate(node))
    if result is None or result.dtype is not torch.bool:
        raise BuildError(f"`{text}` is not true or false. Compare it with something, as in `output > 0`.")
    return result


def _sides(node: ast.Compare) -> list[ast.expr]:
    return [node.left, *node.comparators]


def _named(node: ast.expr) -> str:
    text = ast.unparse(node)
    return f"({text})" if isinstance(node, ast.BinOp | ast.UnaryOp) else text


def _uses_only_values(node: ast.expr, condition: Formula, scope: Mapping[str, Any]) -> bool:
    """A constant says nothing new, and a variable no longer has the name that the author gave it."""
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return not names.isdisjoint(scope) and names.isdisjoint(condition.variables)
