"""Formulas to functions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from specrunner.build.errors import FORMULA_FILE
from specrunner.build.names import resolve
from specrunner.model.values import Formula


def as_function(formula: Formula, names: Collection[str], variables: Mapping[str, Any]) -> Callable[..., Any]:
    """A function whose parameters are those of `names` that the formula uses.

    Every other name is looked up now, so that a misspelt one is never taken for an exception of the op.
    It is a true function, where `eval` would do, so that `torch.compile` can trace it.
    """
    parameters = tuple(name for name in names if name in formula.names)
    code, paths = _compile(formula.code, parameters, frozenset(variables))
    found = {placeholder: resolve(path, names) for path, placeholder in paths.items()}
    function: Callable[..., Any] = eval(code, {"__builtins__": __builtins__, **variables, **found})
    return function


def used_by(formula: Formula, scope: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for the formula's function."""
    return {name: value for name, value in scope.items() if name in formula.names}


class _LiftPaths(ast.NodeTransformer):
    """Replaces each dotted path that starts outside the formula's own values with one placeholder."""

    def __init__(self, bound: Collection[str]) -> None:
        self.bound = bound
        self.paths: dict[str, str] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.bound:
            return self.generic_visit(node)
        placeholder = self.paths.setdefault(ast.unparse(node), f"__path{len(self.paths)}")
        return ast.Name(placeholder, ast.Load())


@lru_cache(maxsize=1024)
def _compile(
    source: str, parameters: tuple[str, ...], variables: frozenset[str]
) -> tuple[CodeType, dict[str, str]]:
    lifter = _LiftPaths({*parameters, *variables})
    body = lifter.visit(ast.parse(source.strip(), mode="eval").body)
    function = f"lambda {', '.join(parameters)}: ({ast.unparse(body)})"
    return compile(function, FORMULA_FILE, "eval"), lifter.paths
