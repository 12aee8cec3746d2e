"""The statements that `expect` can make about a value."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from specrunner.build.dtypes import is_inexact, name_of
from specrunner.build.errors import BuildError
from specrunner.build.nested import children, leaves
from specrunner.build.values import Values
from specrunner.checks.comparison import Comparison
from specrunner.checks.entries import as_entries, first_of, not_finite, widened
from specrunner.checks.tolerances import Bounds, bounds_for
from specrunner.checks.verdicts import failed, passed
from specrunner.model.checks import Check
from specrunner.model.results import Status, Verdict
from specrunner.model.values import Computed, Dict, Filled, Value, Written


def judge_expectations(
    check: Check, values: Values, scope: Mapping[str, Any], equals_scope: Mapping[str, Any]
) -> Verdict:
    """Tests each statement. `of` is worked out in `scope`, and formulas under `equals` in `equals_scope`."""
    formula = check.settings.get("of")
    name = formula.text if formula else "output"
    actual = values.evaluate(formula, scope) if formula else scope["output"]
    for key, statement in _STATEMENTS.items():
        if key in check.settings and (problem := statement(name, actual, check.settings[key])):
            return failed(problem, kind="Mismatch")
    for key in ("min", "max"):
        if key in check.settings and (problem := _outside(name, actual, key, check, values.setup.dtype)):
            return failed(problem, kind="Mismatch")
    if "equals" in check.settings:
        return _equals(name, actual, check, values, equals_scope)
    return passed()


def _shape(name: str, actual: Any, shape: tuple[int, ...]) -> str | None:
    if children(actual, name) is not None:
        first = next(leaves(actual, name), (name, None))[0]
        raise BuildError(
            f"`{name}` is a {type(actual).__name__}, which has no shape. Pick a part: `of: {first}`."
        )
    found = getattr(actual, "shape", () if as_entries(actual) is not None else None)
    if found is None:
        return f"`{name}` is {actual!r:.60}, not a tensor of shape {list(shape)}."
    return None if tuple(found) == tuple(shape) else f"`{name}` has shape {list(found)}, not {list(shape)}."


def _dtype(name: str, actual: Any, dtype: str) -> str | None:
    found = {part: str(leaf.dtype) for part, leaf in leaves(actual, name) if hasattr(leaf, "dtype")}
    for part, own in found.items():
        if own.removeprefix("torch.") != dtype:
            return f"`{part}` has dtype {own.removeprefix('torch.')}, not {dtype}."
    return None if found else f"`{name}` is {actual!r:.60}, not a tensor of dtype {dtype}."


def _finite(name: str, actual: Any, finite: bool) -> str | None:
    for part, tensor in _numbers(name, actual).items():
        if where := not_finite(part, tensor):
            return f"`{part}` is not finite in {where}." if finite else None
    return (
        None if finite else f"Every entry of `{name}` is finite, but `finite: false` wants one that is not."
    )


_STATEMENTS: dict[str, Callable[[str, Any, Any], str | None]] = {
    "shape": _shape,
    "dtype": _dtype,
    "finite": _finite,
}


def _outside(name: str, actual: Any, key: str, check: Check, case_dtype: str) -> str | None:
    limit, sign = check.settings[key], 1 if key == "max" else -1
    for part, tensor in _numbers(name, actual).items():
        if tensor.is_complex():
            raise BuildError(f"`{part}` is complex, so it has no `{key}`. Try `of: {part}.abs()`.")
        # A bound is exact unless a tolerance is written, but 0.1 in float32 is the number nearest to 0.1.
        written = check.tolerance(name_of(tensor.dtype), case_dtype)
        nearest = torch.tensor(limit, dtype=tensor.dtype).item() if tensor.is_floating_point() else limit
        if nearest == 0 or math.isinf(nearest):
            nearest = limit
        slack = (written.atol or 0) + (written.rtol * abs(limit) if written.rtol else 0)
        inside = sign * widened(tensor) <= max(sign * limit, sign * nearest) + slack
        if not bool(inside.all()):
            bound = "at most" if key == "max" else "at least"
            return f"`{part}` should be {bound} {limit:g}, and is not in {first_of(part, tensor, ~inside)}."
    return None


def _numbers(name: str, actual: Any) -> dict[str, Tensor]:
    entries = {part: as_entries(leaf) for part, leaf in leaves(actual, name)}
    found = {part: tensor for part, tensor in entries.items() if tensor is not None and tensor.numel()}
    if not found:
        raise BuildError(f"Nothing was compared: `{name}` is {actual!r:.60}, which holds no number.")
    return found


def _equals(name: str, actual: Any, check: Check, values: Values, scope: Mapping[str, Any]) -> Verdict:
    described = check.settings["equals"]
    if isinstance(described, Computed) and described.formula.text == name == "output":
        raise BuildError("`equals: output` compares the output with itself. Write the value it should have.")
    # `item()` gives a float64, which is no more precise than the tensor that it came from.
    behind_floats = [values.maker.dtype] * any(type(leaf) is float for _, leaf in leaves(actual, name))

    def bounds(actual_dtype: torch.dtype, expected_dtype: torch.dtype) -> Bounds:
        # Whole numbers are exact, whatever dtype the expected value was written in.
        dtypes = (actual_dtype, expected_dtype) if is_inexact(actual_dtype) else (actual_dtype,)
        return bounds_for(check, values.setup.dtype, *dtypes, *behind_floats * is_inexact(actual_dtype))

    expected = _expected(described, values, scope)
    comparison = Comparison(bounds, nan_equals_nan=spells_nan(described))
    comparison.add(name, *_aligned(actual, expected))
    verdict = comparison.verdict()
    # `equals: null` and `equals: []` are statements too, though they hold no number.
    return passed() if verdict.status is Status.ERROR and described in (None, []) else verdict


def _expected(described: Value, values: Values, scope: Mapping[str, Any]) -> Any:
    """The expected value at full precision: a cast to the case's dtype would round what the author wrote."""
    if isinstance(described, Computed):
        return values.evaluate(described.formula, scope)
    if isinstance(described, list | tuple):
        return [_expected(item, values, scope) for item in described]
    if isinstance(described, Dict):
        return {key: _expected(item, values, scope) for key, item in described.entries.items()}
    if isinstance(described, Written) and described.traits.dtype is None:
        return torch.from_numpy(np.array(described.values))
    if isinstance(described, Filled) and described.traits.dtype is None and described.fill != "integers":
        exact = "complex128" if values.maker.dtype.is_complex else "float64"
        described = dataclasses.replace(described, traits=dataclasses.replace(described.traits, dtype=exact))
    return values.build(described, "equals")


def spells_nan(described: Value) -> bool:
    """Whether a NaN in the expected value is the author's own, and not a formula's accident."""
    if isinstance(described, Computed):
        return bool(re.search(r"\bnan\b", described.formula.code, re.IGNORECASE))
    if isinstance(described, Dict):
        described = list(described.entries.values())
    if isinstance(described, list | tuple):
        return all(map(spells_nan, described))
    return True


def _aligned(actual: Any, expected: Any) -> tuple[Any, Any]:
    """Brings what an author can write (numbers, lists, words) to the form of the actual value."""
    if isinstance(actual, torch.dtype | torch.device) and isinstance(expected, str):
        names = (str(actual), str(actual).removeprefix("torch."), getattr(actual, "type", None))
        is_named = expected in names or vars(torch).get(expected) is actual
        return (expected if is_named else names[1]), expected
    is_one_number = (number := as_entries(expected)) is not None and number.dim() == 0
    if (tensor := as_entries(actual)) is not None:
        if number is not None:
            return tensor, number.expand(tensor.shape) if is_one_number else number
        return tensor, _stacked(expected)
    parts = children(actual, "")
    if parts is not None and is_one_number:
        return _parts_aligned(actual, [expected] * len(parts))
    if isinstance(actual, Mapping) and isinstance(expected, Mapping) and set(actual) == set(expected):
        return _parts_aligned(actual, [expected[key] for key in actual])
    if (
        isinstance(actual, list | tuple)
        and isinstance(expected, list | tuple)
        and len(actual) == len(expected)
    ):
        return _parts_aligned(actual, list(expected))
    return actual, expected


def _parts_aligned(actual: Any, expected: list[Any]) -> tuple[Any, Any]:
    parts = children(actual, "") or {}
    keys = list(actual) if isinstance(actual, Mapping) else range(len(parts))
    pairs = dict(zip(keys, map(_aligned, parts.values(), expected), strict=True))
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}


def _stacked(expected: Any) -> Any:
    """Nested lists of numbers as one array; anything else as it is."""
    if not isinstance(expected, list | tuple):
        return expected
    rows = [as_entries(_stacked(item)) for item in expected]
    if any(row is None or row.shape != rows[0].shape for row in rows):  # type: ignore[union-attr]
        return expected
    return np.array([row.tolist() for row in rows if row is not None])
