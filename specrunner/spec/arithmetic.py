"""Works out arithmetic and conditions, by walking their syntax tree. It can call nothing."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from specrunner.core.values import DeviceName, DtypeName
from specrunner.spec import words
from specrunner.spec.scope import REFERENCE
from specrunner.spec.syntax import MAX_LENGTH, STRING, BadExpression, parse
from specrunner.spec.wording import quoted

_CONSTANTS = {"inf": math.inf, "nan": math.nan} | dict.fromkeys(words.NULLS) | words.BOOLEANS
_TOKEN = re.compile(rf"{STRING}|{REFERENCE.pattern}|(?<![\w.])0+(?=[0-9])")
_ARITHMETIC = re.compile(
    rf"(?:[-+*/%^(),\s]|(?>{REFERENCE.pattern})|(?>{words.UNSIGNED}j?)|\b(?:inf|nan|None|null|[Tt]rue|[Ff]alse)\b)++"
)
_COMPARISON = re.compile(r"[=!<>]=|[<>]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_VARIABLE = "_variable_"
_MAX_BITS = 1024

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_ORDERINGS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def looks_like_arithmetic(text: str) -> bool:
    """Whether `text` holds only numbers, variables, operators and round brackets."""
    if "$" in text:
        text = _COMPARISON.sub("+", text)
    return _ARITHMETIC.fullmatch(text[:MAX_LENGTH]) is not None and not _DATE.fullmatch(text)


def is_well_formed(text: str) -> bool:
    try:
        _prepared(text.replace("^", "**"))
    except BadExpression:
        return False
    return True


def work_out(text: str, lookup: Callable[[str], Any]) -> Any:
    """The value of `text`. `lookup` gives the value of each `$reference`, even one that `and` cuts off."""
    tree, references = _prepared(text)
    return _Evaluator({f"{_VARIABLE}{index}": lookup(each) for index, each in enumerate(references)}).value(
        tree
    )


@lru_cache(maxsize=4096)
def _prepared(text: str) -> tuple[ast.expr, list[str]]:
    references: list[str] = []

    def as_python(token: re.Match[str]) -> str:
        if token[1]:
            references.append(token[1])
            return f" {_VARIABLE}{len(references) - 1} "
        # Python refuses the leading zeros that YAML 1.2 allows.
        return token[0].lstrip("0").replace("$$", "$")

    return parse(_TOKEN.sub(as_python, text[: MAX_LENGTH + 1]).replace("\n", " ").strip()), references


class _Evaluator:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() | complex() | str() | None as constant):
                return constant
            case ast.Name(id=name):
                return self.variables[name] if name in self.variables else _word(name)
            case ast.Attribute(value=ast.Name(id="torch"), attr=name) if words.dtype_named(name):
                return name
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(self.value(item) for item in items)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not self.value(operand)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return _calculate(sign, self.value(operand))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return _calculate(sign, self.value(left), self.value(right))
            case ast.BoolOp(op=joint, values=parts):
                return (all if isinstance(joint, ast.And) else any)(self.part(each) for each in parts)
            case ast.Compare(left=left, ops=signs, comparators=others):
                values = [self.value(each) for each in (left, *others)]
                return all(map(_compare, signs, values, values[1:]))
        raise BadExpression("only numbers, text, variables, operators and comparisons can be used here")

    def part(self, node: ast.expr) -> Any:
        """One side of an `and` or `or`."""
        if isinstance(value := self.value(node), str):
            raise BadExpression(
                f"{quoted(value)} is compared with nothing. For a choice, write `$x in [a, b]`"
            )
        return value


def _word(name: str) -> Any:
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if words.device_named(name) or words.dtype_named(name):
        return name
    raise BadExpression(
        f'{quoted(name)} means nothing here. Write `${name}` for a variable, or `"{name}"` for text'
    )


def _calculate(sign: ast.AST, *operands: Any) -> Any:
    for operand in operands:
        if not isinstance(operand, int | float | complex):
            raise BadExpression(f"{quoted(str(operand))} is not a number")
    try:
        if isinstance(sign, ast.Pow):
            # Floats overflow at once, where whole numbers would grow for hours.
            complex(operands[0]) ** operands[1]
        result = _OPERATORS[type(sign)](*operands)
        if isinstance(result, int) and result.bit_length() > _MAX_BITS:
            raise OverflowError
    except ZeroDivisionError:
        raise BadExpression("it divides by zero") from None
    except OverflowError:
        raise BadExpression("the result is too large") from None
    except TypeError:
        raise BadExpression("complex numbers have no `//` or `%`") from None
    return result


def _compare(sign: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(sign, ast.Eq | ast.Is | ast.NotEq | ast.IsNot):
        return _equal(left, right) == isinstance(sign, ast.Eq | ast.Is)
    try:
        if isinstance(sign, ast.In | ast.NotIn):
            found = left in right if isinstance(right, str) else any([_equal(left, each) for each in right])  # noqa: C419
            return found == isinstance(sign, ast.In)
        return _ORDERINGS[type(sign)](left, right)
    except TypeError:
        raise BadExpression(f"{quoted(str(left))} cannot be compared with {quoted(str(right))}") from None


def _equal(left: Any, right: Any) -> bool:
    if isinstance(right, DeviceName | DtypeName):
        left, right = right, left
    if isinstance(left, DeviceName):
        if not (device := words.device_named(str(right))):
            raise BadExpression(words.not_a_device(str(right)).rstrip("."))
        return device in (left, left.partition(":")[0])
    if isinstance(left, DtypeName):
        if not (dtype := words.dtype_named(str(right))):
            raise BadExpression(words.not_a_dtype(str(right)).rstrip("."))
        return dtype == left
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_equal, left, right))
    return bool(left == right)
