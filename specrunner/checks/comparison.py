"""The one comparison of nested values, on which every check that compares stands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from specrunner.build.nested import children
from specrunner.checks.entries import as_entries, count_of, entry_at, position, widened
from specrunner.checks.tolerances import Bounds
from specrunner.checks.verdicts import errored, failed, passed
from specrunner.model.results import Verdict

_MISMATCHES_SHOWN = 8
_SINGLETONS = (type, Enum, FunctionType, torch.dtype, torch.layout)


@dataclass(frozen=True, slots=True)
class Mismatch:
    name: str
    headline: str
    details: tuple[str, ...] = ()


@dataclass(slots=True)
class Comparison:
    """Collects the differences between what an op gave and what it should have."""

    bounds: Callable[[torch.dtype, torch.dtype], Bounds]
    """The tolerance for an actual and an expected tensor of these dtypes."""
    other: str = "the expected value"
    """What messages call the expected side, such as `the reference`."""
    nan_equals_nan: bool = False
    compared: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)

    def add(self, name: str, actual: Any, expected: Any, subject: str = "") -> None:
        """Compares two values of the same structure. `subject` words `name`, as in `The gradient for {}`."""
        actual_parts, expected_parts = children(actual, name), children(expected, name)
        if actual_parts is not None and expected_parts is not None:
            self._add_parts(name, actual_parts, expected_parts, subject)
            return
        actual_entries, expected_entries = as_entries(actual), as_entries(expected)
        if actual_entries is not None and expected_entries is not None:
            self._add_tensors(name, actual_entries, expected_entries, subject)
        elif actual is not None or expected is not None:
            self._add_objects(name, actual, expected, subject)

    def verdict(self, **fields: Any) -> Verdict:
        if self.mismatches:
            first, *others = self.mismatches
            shown = [other.headline for other in others[:_MISMATCHES_SHOWN]]
            hidden = [f"And {len(others) - len(shown)} more differ."] if len(others) > len(shown) else []
            return failed(first.headline, *first.details, *shown, *hidden, kind="Mismatch", **fields)
        if not self.compared:
            return errored("Nothing was compared: there is no number on either side.", kind="NothingCompared")
        return passed(**fields)

    def _differ(self, name: str, subject: str, problem: str, *details: str) -> None:
        self.mismatches.append(Mismatch(name, f"{(subject or '{}').format(f'`{name}`')} {problem}.", details))

    def _add_parts(
        self, name: str, actual: Mapping[str, Any], expected: Mapping[str, Any], subject: str
    ) -> None:
        if missing := [part for part in expected if part not in actual]:
            self._differ(name, subject, f"lacks `{missing[0]}`, which {self.other} has")
        elif extra := [part for part in actual if part not in expected]:
            self._differ(name, subject, f"has `{extra[0]}`, which {self.other} lacks")
        else:
            for part, value in actual.items():
                self.add(part, value, expected[part], subject)

    def _add_objects(self, name: str, actual: Any, expected: Any, subject: str) -> None:
        comparable = as_entries(actual) is None and as_entries(expected) is None
        has_equality = any("__eq__" in vars(base) for base in type(actual).__mro__[:-1])
        if type(actual) is type(expected) and not has_equality and not isinstance(actual, _SINGLETONS):
            # Two such objects, caches for example, are never equal and say nothing about the op.
            return
        self.compared += 1
        if not comparable or (actual == expected) is not True:
            self._differ(name, subject, f"is {_brief(actual)}, but {self.other} is {_brief(expected)}")

    def _add_tensors(self, name: str, actual: Tensor, expected: Tensor, subject: str) -> None:
        if actual.shape != expected.shape:
            problem = f"has shape {list(actual.shape)}, but {self.other} has shape {list(expected.shape)}"
            self._differ(name, subject, problem)
            return
        self.compared += actual.numel()
        if actual.dtype is expected.dtype and actual.element_size() > 1 and torch.equal(actual, expected):
            return
        bounds = self.bounds(actual.dtype, expected.dtype)
        distance, excess = _distances(actual, expected, bounds, self.nan_equals_nan)
        if wrong := int((excess > 0).sum()):
            worst = int(excess.reshape(-1).argmax())
            got, wanted = entry_at(actual, worst, 12), entry_at(expected, worst, 12)
            self._differ(
                name,
                subject,
                f"differs from {self.other} in {count_of(wrong, actual.numel())}",
                f"Worst entry: {name}{position(worst, actual.shape)} is {got}, and {self.other} is {wanted}.",
                _advice(distance[excess > 0], widened(expected).abs()[excess > 0], bounds),
            )


def _distances(
    actual: Tensor, expected: Tensor, bounds: Bounds, nan_equals_nan: bool
) -> tuple[Tensor, Tensor]:
    """How far apart the entries are, and by how much that exceeds the tolerance."""
    wide_actual, wide_expected = widened(actual), widened(expected)
    distance = (wide_actual - wide_expected).abs().nan_to_num(math.inf, math.inf)
    same = wide_actual == wide_expected
    if actual.dtype is expected.dtype is torch.int64:
        # float64 cannot tell large integers apart.
        same = actual == expected
        distance = distance.clamp_min(1)
    if nan_equals_nan:
        same |= wide_actual.isnan() & wide_expected.isnan()
    distance = distance.masked_fill(same, 0)
    return distance, distance - bounds.atol - bounds.rtol * wide_expected.abs().nan_to_num(0, 0)


def _advice(distance: Tensor, size: Tensor, bounds: Bounds) -> str:
    if not bool(distance.isfinite().all()):
        return "No tolerance would pass: some entries are NaN or infinite. NaN equals only a written NaN."
    atol = float((distance - bounds.rtol * size).max())
    rtol = float(((distance - bounds.atol) / size).max())
    choices = [f"atol: {_rounded_up(atol)}"] + ([f"rtol: {_rounded_up(rtol)}"] if rtol < 1 else [])
    return (
        f"The tolerance is {bounds}. It would pass with {' or '.join(f'`{choice}`' for choice in choices)}."
    )


def _rounded_up(number: float) -> str:
    # Two digits round down by at most 5%.
    return f"{number * 1.051:.2g}"


def _brief(value: Any) -> str:
    if isinstance(value, Tensor) and value.dim():
        return f"a tensor of shape {list(value.shape)}"
    if (parts := children(value, "")) is not None:
        return f"a {type(value).__name__} of {len(parts)}"
    return repr(value.item() if isinstance(value, Tensor) and not value.is_meta else value)[:80]
