"""A formula's code, with something in place of each variable."""

from __future__ import annotations

import ast
from collections.abc import Callable

from specrunner.core.values import Formula, Value


def with_variables(formula: Formula, expression: Callable[[str, Value], ast.expr]) -> str:
    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id not in formula.variables:
                return node
            value = formula.variables[node.id]
            if isinstance(value, int | float) and value < 0:
                # As a tree, so that `$n ** 2` gets the brackets that it needs.
                return ast.UnaryOp(ast.USub(), expression(node.id, -value))
            return expression(node.id, value)

    return ast.unparse(Filling().visit(ast.parse(formula.code.strip(), mode="eval")))
