"""What a scalar means: as a value for the op, as a number, or as text."""

from __future__ import annotations

import re
from typing import Any

from specrunner.core.values import DtypeName
from specrunner.spec import arithmetic, words
from specrunner.spec.nodes import Items, Node, Problem, Reported, Scalar
from specrunner.spec.scope import FAILED, REFERENCE, CaseWord, Scope
from specrunner.spec.slips import comma_in_number
from specrunner.spec.syntax import BadExpression
from specrunner.spec.wording import quoted

DIGITS_AND_COMMAS = re.compile(r"[-+]?[0-9]+(?:,[0-9]+)+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")

_BRACED = re.compile(r"\$\{+ *(\w+) *\}+")
_CURLY_QUOTED = re.compile("[“”„‘’]([^“”„]*)[“”‘’]")


def free_value(node: Scalar, scope: Scope) -> Any:
    """What the op receives, where nothing says which type is wanted."""
    text = node.text
    if isinstance(node, CaseWord):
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
    """Text such as `1.2.3` or `50%` is none, but with a variable or a bracket it is broken arithmetic."""
    text = node.text
    if not arithmetic.looks_like_arithmetic(text):
        return False
    return node.has_dollar or "(" in text or arithmetic.is_well_formed(text)


def evaluate(node: Scalar, scope: Scope) -> Any:
    """The value of arithmetic or of a condition."""
    if DIGITS_AND_COMMAS.fullmatch(node.text):
        raise Problem(node, comma_in_number(node.text))
    try:
        return arithmetic.work_out(node.text, lambda name: _operand(scope.lookup(name, node), node, scope))
    except BadExpression as cause:
        raise Problem(node, cannot_be_worked_out(node, cause)) from None


def cannot_be_worked_out(node: Scalar, cause: BadExpression) -> str:
    return f"{quoted(node.text)} cannot be worked out: {cause}" + ("" if str(cause).endswith("?") else ".")


def _operand(node: Node, place: Scalar, scope: Scope) -> Any:
    node = scope.follow(node)
    if isinstance(node, Scalar):
        if not node.has_dollar:
            return free_value(node, scope)
        # Otherwise a chain of variables that each use the last one twice takes exponential time.
        if (value := scope.once(free_value, node)) is FAILED:
            raise Reported
        return value
    if isinstance(node, Items):
        return [_operand(item, place, scope) for item in node.items]
    raise BadExpression("one of its variables is a mapping. Pick a key, as in `$train.lr`")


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
    """Text in which a variable would be a mistake."""
    if node.has_dollar:
        bare = node.text.replace("$$", "")
        if braced := _BRACED.search(bare):
            raise Problem(node, f"A variable takes no braces. Write:\n${braced[1]}")
        if reference := REFERENCE.search(bare):
            raise Problem(
                node,
                f"{quoted(reference[0])} is inside text, and a variable is never pasted into text. Let it "
                "stand for the whole value. Arithmetic takes only numbers and operators, without quotes; for "
                "more, use `formula:`. A dollar sign is written `$$`.",
            )
    return prose_of(node)


def prose_of(node: Scalar) -> str:
    text = str(node.text)
    if not text.isascii() and node.plain and (inner := _CURLY_QUOTED.fullmatch(text)):
        raise Problem(node, f'Curly quotes do not quote anything in YAML. Type straight ones:\n"{inner[1]}"')
    return text.replace("$$", "$")
