"""Parses the expressions in a spec: arithmetic, conditions and formulas share Python's grammar."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache

from specrunner.spec.nodes import MAX_NESTING

MAX_LENGTH = 10_000
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

_SLIPS = [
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
    for pattern, advice in _SLIPS:
        if found := pattern.search(bare):
            return found.expand(advice)
    if bare.count("(") != bare.count(")") or bare.count("[") != bare.count("]"):
        return "its brackets do not pair up"
    if isinstance(error, SyntaxError) and not error.msg.startswith("invalid syntax"):
        return error.msg.partition(" (")[0].rstrip(".?")
    return "an operator, a comma or a value is missing or out of place"
