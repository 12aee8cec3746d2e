"""Readers of scalars: booleans, numbers, text, choices, dtypes, devices, times, sizes and versions."""

from __future__ import annotations

import math
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

from specrunner.core.diagnostics import UsageError
from specrunner.spec import expressions, words
from specrunner.spec.expressions import boolean_in
from specrunner.spec.nodes import AlreadyReported, Node, Problem, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.scope import Scope
from specrunner.spec.wording import likeliest_or_all, one_of, quoted
from specrunner.spec.yaml_mistakes import comma_in_number

_LIMITS = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "above"),
    "maximum": (operator.le, "at most"),
    "exclusiveMaximum": (operator.lt, "below"),
}


def scalar(node: Node, rule: Rule, wanted: str) -> Scalar:
    """Returns `node` if it is one value, and raises a problem for a list or mapping."""
    if not isinstance(node, Scalar):
        raise rule.mismatch(node, wanted)
    return node


def read_boolean(node: Node, scope: Scope, rule: Rule) -> bool:
    """Reads `true` or `false`, in any of their spellings."""
    if (value := boolean_in(node)) is None:
        raise rule.mismatch(node, "`true` or `false`")
    return value


def read_bound(node: Node, scope: Scope, rule: Rule) -> int | float:
    """Reads a number that may be infinite."""
    number: int | float | None = expressions.number_of(node, scope)
    if number is None or number != number:
        raise _no_number(node, scope, rule, "a number")
    return _within_limits(number, node, rule)


def read_number(node: Node, scope: Scope, rule: Rule) -> int | float:
    """Reads a finite number within the schema's limits."""
    number = read_bound(node, scope, rule)
    if abs(number) > sys.float_info.max:
        raise rule.mismatch(node, "a finite number")
    return number


def read_integer(node: Node, scope: Scope, rule: Rule) -> int:
    """Reads a whole number within the schema's limits."""
    if (number := expressions.number_of(node, scope)) is None:
        raise _no_number(node, scope, rule, "a whole number")
    return whole(number, node, rule)


def _no_number(node: Node, scope: Scope, rule: Rule, wanted: str) -> Problem:
    problem = rule.mismatch(node, wanted)
    text = node.text[:200] if isinstance(node, Scalar) else ""
    if names := [word for word in re.findall(r"(?<![\w$])\w+", text) if word in scope.variables]:
        advice = f"A variable starts with a dollar sign: `${names[0]}`."
    elif re.fullmatch(r"\d+(?:[ ;，]+\d+)+", text):
        advice = "Put commas between numbers, and no spaces inside one."
    elif percent := re.fullmatch(r"(\d+\.?\d*) ?%", text):
        advice = f"Write it as a share: `{float(percent[1]) / 100:g}`."
    elif re.search("[−–]", text):
        advice = "Its minus sign is a typeset one. Type `-`."
    else:
        return problem
    return Problem(node, f"{problem.message} {advice}")


def whole(number: Any, node: Node, rule: Rule) -> int:
    """`number` as an `int`. Raises a problem if it has a fraction or is beyond the schema's limits."""
    if type(number) is float and number.is_integer():
        number = int(number)
    if type(number) is not int:
        if type(number) is float and node.has_dollar and math.isfinite(number):
            message = (
                f"{rule.label} must be a whole number, and this is {number:g}. `//` divides and rounds down."
            )
            raise Problem(node, message)
        raise rule.mismatch(node, "a whole number")
    _within_limits(number, node, rule)
    return number


def _within_limits(number: int | float, node: Node, rule: Rule) -> int | float:
    for keyword, (holds, phrase) in _LIMITS.items():
        if keyword in rule.schema and not holds(number, limit := rule.schema[keyword]):
            # A count stops where specrunner does, and a share or a version where its meaning does.
            is_count = keyword == "maximum" and limit > 1
            wanted = f"within the limit of {limit:,}" if is_count else f"{phrase} {limit}"
            raise Problem(node, f"{rule.label} must be {wanted}, not {quoted(str(number))}.")
    return number


def read_text(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads text that is not empty."""
    node = scalar(node, rule, "text")
    if node.has_dollar and node.plain and expressions.is_arithmetic(node):
        return str(expressions.evaluate(node, scope))
    if not node.text.strip():
        raise Problem(node, f"{rule.label} is empty. Give it some text, or remove it.")
    return expressions.text_of(node)


def read_prose(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads a name, title or reason, in which `$word` is no variable."""
    if type(node) is Node:
        raise AlreadyReported
    return expressions.prose_of(
        scalar(node, rule, "text (in quotes, if it holds brackets or a colon)")
    ).strip()


def read_enum(node: Node, scope: Scope, rule: Rule) -> Any:
    """Reads one of the schema's `enum`."""
    return choice(node, scope, rule, rule.schema["enum"])


def choice(node: Node, scope: Scope, rule: Rule, options: list[Any]) -> Any:
    """The option that `node` spells, whatever its letter case, dashes and underscores."""
    node = scalar(node, rule, f"one of {one_of(options)}")
    typed = bare_word(node.text)
    for option in options:
        if (
            typed == bare_word(option)
            if isinstance(option, str)
            else option == expressions.free_value(node, scope)
        ):
            return option
    text = expressions.text_of(node)
    raise Problem(
        node, f"{rule.label} cannot be {quoted(text)}. {likeliest_or_all(text, list(map(str, options)))}"
    )


def bare_word(word: str) -> str:
    """`dataparallel`, for any of `DataParallel`, `data-parallel` and `data_parallel`."""
    return word.lower().replace("_", "").replace("-", "").replace(" ", "")


def read_dtype(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads a dtype or its alias into torch's name for it."""
    text = expressions.text_of(scalar(node, rule, "one dtype, such as `float32`"))
    if not (name := words.dtype_named(text)):
        raise Problem(node, words.not_a_dtype(text))
    return name


def read_device(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads a device into torch's name for it."""
    text = expressions.text_of(scalar(node, rule, "one device, such as `cpu` or `cuda:1`"))
    if not (name := words.device_named(text)):
        raise Problem(node, words.not_a_device(text))
    return name


def read_duration(node: Node, scope: Scope, rule: Rule) -> float:
    """Reads a time into seconds."""
    seconds = float(_quantity(scalar(node, rule, "a time, such as `90s`"), scope, words.parse_duration))
    return _within_limits(seconds, node, rule)


def read_size(node: Node, scope: Scope, rule: Rule) -> int:
    """Reads a size into bytes."""
    return int(_quantity(scalar(node, rule, "a size, such as `200MB`"), scope, words.parse_size))


def _quantity(node: Scalar, scope: Scope, parse: Callable[[str], float]) -> float:
    number = expressions.number_of(node, scope)
    if digits := expressions.DIGITS_AND_COMMAS.match(node.text):
        raise Problem(node, comma_in_number(digits[0]))
    try:
        return parse(node.text if number is None else str(number))
    except UsageError as error:
        raise Problem(node, str(error)) from None


def read_versions(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads a version specifier. A bare version means that one or any later."""
    # Imported late, since few specs need it and it takes as long as reading a hundred tests.
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    text = read_text(node, scope, rule).strip()
    specifier = f">={text}" if text[0].isdigit() else text
    try:
        if SpecifierSet(specifier):
            return specifier
    except InvalidSpecifier:
        pass
    raise rule.mismatch(node, 'a range of versions, such as `">=2.12"`')


def read_package(node: Node, scope: Scope, rule: Rule) -> str:
    """Reads a package's name, with or without a version specifier."""
    text = read_text(node, scope, rule).strip()
    found = re.fullmatch(r"\w[\w.-]*\s*([<>=!~].*)?", text)
    if not found or not isinstance(node, Scalar):
        raise rule.mismatch(node, "a package's name, such as `kornia` or `kornia>=0.7`")
    if found[1]:
        read_versions(node.piece(found[1]), scope, rule)
    return text
