"""What must hold for any input, whether it comes from atheris or from hypothesis."""

import ast
import json
from pathlib import Path
from unittest import mock

from specrunner.core.cases import Plan
from specrunner.core.values import Computed
from specrunner.plan import make_plan, rows
from specrunner.report.diagnostics import format_diagnostic

_VARIABLES = (
    "vars: {n: 3, half: 0.5, word: mean, sizes: [2, 3], train: {lr: 0.1}, t: {shape: [2]}, f: torch.sin}"
)


def any_file(data: bytes, folder: Path) -> Plan:
    """Any bytes give cases with ids of their own, or diagnostics that point into the file."""
    file = folder / "spec.yaml"
    file.write_bytes(data)
    # A valid range of a million rows would only cost time.
    with mock.patch.object(rows, "MAX_CASES", 300):
        plan = make_plan([str(file)])
    assert bool(plan.jobs) != bool(plan.invalid)
    ids = [case.info.id for case in plan.cases()]
    assert len(set(ids)) == len(ids)
    problems = [case.problem for case in plan.cases() if case.problem]
    for diagnostic in [*problems, *(each for invalid in plan.invalid for each in invalid.diagnostics)]:
        assert min(diagnostic.line, diagnostic.column, diagnostic.width) >= 1
        assert diagnostic.message
        format_diagnostic(diagnostic)
    return plan


def any_arithmetic(text: str, folder: Path) -> None:
    """As a condition, a value for the op, a shape and an axis."""
    line = " ".join(text.splitlines())
    keys = [
        f"skip: {{when: {_in_quotes(text)}}}",
        f"options:\n      value: {line}",
        f"inputs:\n      x:\n        shape: {line}",
        f"matrix:\n      axis: {line}",
    ]
    any_file(_spec("op: torch.sin", *keys), folder)


def any_formula(text: str, folder: Path) -> None:
    """A formula that is accepted is one expression, and keeps to the grammar."""
    inputs = f"inputs: {{x: {{shape: [2]}}, y: {{formula: {_in_quotes(text)}}}}}"
    for job in any_file(_spec("op: torch.add", inputs), folder).jobs:
        value = job.setup.inputs["y"]
        assert isinstance(value, Computed)
        for node in ast.walk(ast.parse(value.formula.code, mode="eval")):
            assert not isinstance(node, ast.Lambda | ast.comprehension | ast.NamedExpr)
            assert not getattr(node, "id", getattr(node, "attr", "")).startswith("__")
    line = " ".join(text.splitlines())
    any_file(
        _spec(f"op: {line}", "inputs: {x: 1}", f"checks:\n      expect:\n        equals: {line}"), folder
    )


def _in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _spec(*keys: str) -> bytes:
    return "\n    ".join([f"{_VARIABLES}\ntests:\n  - name: t", *keys]).encode(errors="replace")
