"""Expressions in a spec: what a scalar means, and the arithmetic and conditions that may stand in one.

Arithmetic, conditions and formulas share Python's grammar. The first two are evaluated here by walking their
syntax tree, which can call nothing. A formula is only parsed: a worker runs it.
"""

from __future__ import annotations

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from specrunner.core.values import DeviceName, DtypeName
from specrunner.spec import words
from specrunner.spec.nodes import MAX_NESTING, AlreadyReported, Items, Node, Problem, Scalar
from specrunner.spec.scope import FAILED, REFERENCE, DeviceOrDtype, Scope
from specrunner.spec.wording import quoted
from specrunner.spec.yaml_mistakes import comma_in_number

MAX_LENGTH = 10_000
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

_COMMON_MISTAKES = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (r"[“”‘’]", "it has curly quotes. Type straight ones: \" or '"),
        (r"\$\{(\w+)\}", r"a variable takes no braces. Write `$\1`"),
        (r"\$", "a `$` must start a variable's name, as in `$batch`"),
        (r"^\s*=", "it starts with `=`. Leave that out"),
        (r"[×·÷−–²³]", "it has a typeset sign. Type `*`, `/`, `-` or `**`"),
        (r"&&|\|\||!(?!=)|\b(?:AND|OR|NOT)\b", "`and`, `or` and `not` are written as words, in lower case"),
        ("[\u00a0\u2000-\u200b\u202f\u3000]", "it has a no-break space. Type an ordinary one"),
        (r"<>", "`is not equal` is written `!=`"),
        (r"^[^(]*(?<![=<>!])=(?!=)", "a single `=` compares nothing. Write `==`"),
        (r";", "it has a semicolon. Arguments are separated by commas"),
        (r"(?<![\w.])\d+ ?[a-df-z_(]", "a product needs its sign, as in `2 * x`"),
    )
]


class BadExpression(Exception):
    """Its message ends the sentence "... cannot be worked out:", without the full stop."""

    def problem(self, node: Scalar) -> Problem:
        """The problem to report for the expression in `node`."""
        message = f"{quoted(node.text)} cannot be worked out: {self}{'' if str(self).endswith('?') else '.'}"
        return Problem(node, message, in_any_row=_BRACED.search(node.text) is not None)


@lru_cache(maxsize=4096)
def parse(code: str) -> ast.expr:
    """One expression, of a length and depth that are safe to walk. Nothing is run."""
    if len(code) > MAX_LENGTH:
        raise BadExpression(f"it is over the limit of {MAX_LENGTH:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, mode="eval")
            _check_tree(tree)
            # Some mistakes, such as an argument that is named twice, show only when compiling.
            compile(tree, "<formula>", "eval")
    except (SyntaxError, ValueError) as error:
        raise _too_deep() if "too many nested" in str(error) else BadExpression(_cause(code, error)) from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    return tree.body


def _check_tree(tree: ast.AST) -> None:
    level = [tree]
    for _ in range(MAX_NESTING):
        if any(map(_is_meant_as_power, level)):
            raise BadExpression("`^` is not a power here. Write `**`, as in `2 ** 8`")
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise _too_deep()


def _is_meant_as_power(node: ast.AST) -> bool:
    """Only beside a comparison, as in `(x > 0) ^ mask`, is `^` sure to mean "one or the other"."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor)):
        return False
    return not any(isinstance(side, ast.Compare) for side in (node.left, node.right))


def _too_deep() -> BadExpression:
    return BadExpression(f"it is nested beyond the limit of {MAX_NESTING} levels")


def _cause(code: str, error: Exception) -> str:
    bare = re.sub(STRING, "''", code)
    for pattern, advice in _COMMON_MISTAKES:
        if found := pattern.search(bare):
            return found.expand(advice)
    if bare.count("(") != bare.count(")") or bare.count("[") != bare.count("]"):
        return "its brackets do not pair up"
    if isinstance(error, SyntaxError) and not error.msg.startswith("invalid syntax"):
        return error.msg.partition(" (")[0].rstrip(".?")
    return "an operator, a comma or a value is missing or out of place"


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


def _looks_like_arithmetic(text: str) -> bool:
    """Whether `text` holds only numbers, variables, operators and round brackets."""
    if "$" in text:
        text = _COMPARISON.sub("+", text)
    return _ARITHMETIC.fullmatch(text[:MAX_LENGTH]) is not None and not _DATE.fullmatch(text)


def is_well_formed(text: str) -> bool:
    """Whether `text` parses as one expression."""
    try:
        _prepared(text.replace("^", "**"))
    except BadExpression:
        return False
    return True


def _evaluate_text(text: str, lookup: Callable[[str], Any]) -> Any:
    """The value of `text`. `lookup` gives the value of each `$reference`, even one that `and` cuts off."""
    tree, references = _prepared(text)
    variables = {f"{_VARIABLE}{index}": lookup(each) for index, each in enumerate(references)}
    return _Evaluator(variables).value(tree)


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


DIGITS_AND_COMMAS = re.compile(r"[-+]?[0-9]+(?:,[0-9]+)+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")

_BRACED = re.compile(r"\$\{+ *(\w+) *\}+")
_CURLY_QUOTED = re.compile("[“”„‘’]([^“”„]*)[“”‘’]")


def free_value(node: Scalar, scope: Scope) -> Any:
    """The number, boolean, dtype or text that a scalar means where any type is allowed."""
    text = node.text
    if isinstance(node, DeviceOrDtype):
        return text
    if not node.plain:
        return text_of(node)
    if (number := words.number_in(text)) is not None:
        return number
    if text in words.BOOLEANS:
        return words.BOOLEANS[text]
    if text in words.NULLS:
        return None
    if not text:
        raise Problem(node, "A value is missing here. For no value, write `null`.")
    if text.startswith("torch.") and (dtype := words.dtype_named(text)):
        return DtypeName(dtype)
    if not is_arithmetic(node):
        return text_of(node)
    value = evaluate(node, scope)
    if isinstance(value, tuple) and not text.startswith("("):
        raise Problem(node, f"Several values need brackets, and text needs quotes:\n[{text}]")
    return value


def is_arithmetic(node: Scalar) -> bool:
    """Whether to evaluate the text. `1.2.3` is plain text, but `$n +` is broken arithmetic."""
    text = node.text
    if not _looks_like_arithmetic(text):
        return False
    return node.has_dollar or "(" in text or is_well_formed(text)


def evaluate(node: Scalar, scope: Scope) -> Any:
    """The value of arithmetic or of a condition."""
    if DIGITS_AND_COMMAS.fullmatch(node.text):
        raise Problem(node, comma_in_number(node.text))
    try:
        return _evaluate_text(node.text, lambda name: _operand(scope.lookup(name, node), node, scope))
    except BadExpression as cause:
        raise cause.problem(node) from None


def _operand(node: Node, place: Scalar, scope: Scope) -> Any:
    node = scope.follow(node)
    if isinstance(node, Scalar):
        if not node.has_dollar:
            return free_value(node, scope)
        # Otherwise a chain of variables that each use the last one twice takes exponential time.
        if (value := scope.once(free_value, node)) is FAILED:
            raise AlreadyReported
        return value
    if isinstance(node, Items):
        return [_operand(item, place, scope) for item in node.items]
    raise BadExpression("one of its variables is a mapping. Pick a key, as in `$train.lr`")


def boolean_in(node: Node) -> bool | None:
    """The boolean that `node` spells, quoted or not; otherwise `None`."""
    return words.BOOLEANS.get(node.text.lower()) if isinstance(node, Scalar) else None


def number_of(node: Node, scope: Scope) -> Any:
    """The number that `node` spells or works out to, quoted or not; otherwise `None`."""
    if not isinstance(node, Scalar):
        return None
    if (number := words.number_in(node.text.strip())) is not None:
        return number
    if is_arithmetic(node):
        value = evaluate(node, scope)
        return value if type(value) in (int, float) else None
    text_of(node)
    return None


def text_of(node: Scalar) -> str:
    """The node's text. Raises a problem if a variable stands inside it."""
    if node.has_dollar:
        bare = node.text.replace("$$", "")
        if braced := _BRACED.search(bare):
            raise Problem(node, f"A variable takes no braces. Write:\n${braced[1]}", in_any_row=True)
        if reference := REFERENCE.search(bare):
            raise Problem(
                node,
                f"{quoted(reference[0])} is inside text, and a variable is never pasted into text. Let it "
                "be the whole value (`size: $n`), or part of arithmetic without quotes (`size: $n * 2`). "
                "For anything more, use `formula:`. A dollar sign is written `$$`.",
                in_any_row=True,
            )
    return prose_of(node)


def prose_of(node: Scalar) -> str:
    """The text with `$$` as a dollar sign, and any `$word` left as it is."""
    text = str(node.text)
    if not text.isascii() and node.plain and (inner := _CURLY_QUOTED.fullmatch(text)):
        raise Problem(node, f'Curly quotes do not quote anything in YAML. Type straight ones:\n"{inner[1]}"')
    return text.replace("$$", "$")
