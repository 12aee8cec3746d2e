"""Checks a formula's grammar and binds its variables. Only a worker ever runs one."""

from __future__ import annotations

import ast
import re
from functools import lru_cache

from specrunner.core.values import Formula, Value
from specrunner.spec import scalars
from specrunner.spec.nodes import Entries, Node, Problem, Scalar
from specrunner.spec.rules import Rule
from specrunner.spec.scope import REFERENCE, CaseWord, Scope
from specrunner.spec.syntax import MAX_LENGTH, STRING, BadExpression, parse

DOTTED = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")

_WORDS = {"true": "True", "false": "False", "null": "None", "inf": "math.inf", "nan": "math.nan"}
_TOKEN = re.compile(rf"{STRING}|{REFERENCE.pattern}|(?<![\w.])({'|'.join(_WORDS)})\b(?!\s*=[^=])")
_FORBIDDEN: dict[type, str] = {
    ast.Lambda: "a lambda",
    ast.comprehension: "a comprehension",
    ast.NamedExpr: "an assignment",
    ast.Await: "`await`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
}


def read_formula(node: Node, scope: Scope, rule: Rule) -> Formula:
    if not isinstance(node, Scalar):
        raise rule.mismatch(node, "a formula (in quotes, if it starts with a bracket)")
    if isinstance(node, CaseWord):
        return Formula(str(node.text), "_word", {"_word": node.text}, frozenset())
    text = node.text.strip()
    variables: dict[str, Value] = {}

    def as_python(token: re.Match[str]) -> str:
        if token[1]:
            is_called = text.startswith("(", token.end())
            return _bind(token[1], is_called, variables, node, scope, rule)
        if token[2] and not scope.is_named_value(token[2]):
            return _WORDS[token[2]]
        return token[0].replace("$$", "$")

    try:
        if re.search(r"[\w.]\$", re.sub(STRING, "''", text[:MAX_LENGTH])):
            raise BadExpression("a variable cannot be part of a name. Let it hold the whole name")
        code = _TOKEN.sub(as_python, text) if len(text) <= MAX_LENGTH else text
        code = f"({code}\n)" if "\n" in code else code
        return Formula(text, code, variables, free_names(code).difference(variables))
    except BadExpression as cause:
        raise Problem(node, scalars.cannot_be_worked_out(node, cause)) from None


def _bind(
    reference: str, is_called: bool, variables: dict[str, Value], place: Scalar, scope: Scope, rule: Rule
) -> str:
    """The Python that stands for `$reference`. What follows a mapping's keys is an attribute: `$x.sum`."""
    node, attributes = scope.reach(reference, place)
    node = scope.follow(node)
    if is_called and type(node) is Scalar and DOTTED.fullmatch(node.text) and not attributes:
        return node.text
    if attributes and isinstance(node, Entries) and not _is_value(node, rule):
        scope.lookup(reference, place)
    name = f"_variable_{len(variables)}"
    variables[name] = rule.language["value"].read(node, scope)
    return ".".join([name, *attributes])


def _is_value(node: Entries, rule: Rule) -> bool:
    return all(key in rule.language["described"].properties or "." in key for key in node.keys)


@lru_cache(maxsize=4096)
def free_names(code: str) -> frozenset[str]:
    """The names that `code` uses, once it is known to keep to the formula grammar."""
    names = set()
    for node in ast.walk(parse(code)):
        if type(node) in _FORBIDDEN:
            raise BadExpression(f"a formula cannot hold {_FORBIDDEN[type(node)]}. Move that into a function")
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                if name.startswith("__"):
                    raise BadExpression("a name in a formula cannot start with two underscores")
                if isinstance(node, ast.Name):
                    names.add(name)
    return frozenset(names)
