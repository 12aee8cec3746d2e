"""The one comparison of nested values, which every check that compares uses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from specrunner.core.checks import Check
from specrunner.core.results import Verdict, errored, failed, passed
from specrunner.core.tolerances import VALUE_TOLERANCES, Bounds
from specrunner.runtime.nested import children
from specrunner.runtime.tensors import as_entries, count_of, entry_at, is_inexact, name_of, position, widened


def least_precise(*dtypes: torch.dtype) -> torch.dtype:
    inexact = [dtype for dtype in dtypes if is_inexact(dtype)]
    return max(inexact, key=lambda dtype: torch.finfo(dtype).eps) if inexact else dtypes[0]


def bounds_for(check: Check, case_dtype: str, *dtypes: torch.dtype) -> Bounds:
    """The bounds for comparing tensors of `dtypes`: what the author wrote, over torch's defaults."""
    dtype = least_precise(*dtypes)
    rtol, atol = VALUE_TOLERANCES.get(name_of(dtype), (0.0, 0.0))
    written = check.tolerance(name_of(dtype), case_dtype)
    return Bounds(
        rtol if written.rtol is None else written.rtol, atol if written.atol is None else written.atol
    )


def written_bounds(check: Check, case_dtype: str, *dtypes: torch.dtype) -> Bounds:
    """For checks that want the very same numbers, unless the author allows less."""
    written = check.tolerance(name_of(least_precise(*dtypes)), case_dtype)
    return Bounds(written.rtol or 0.0, written.atol or 0.0)


_MISMATCHES_SHOWN = 8
_SINGLETONS = (type, Enum, FunctionType, torch.dtype, torch.layout)


@dataclass(frozen=True, slots=True)
class Mismatch:
    name: str
    headline: str
    details: tuple[str, ...] = ()
    passing_atol: float = math.inf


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
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, actual: Any, expected: Any, subject: str = "", prefix: str = "") -> None:
        """Compares two values of the same structure.

        `subject` words `name`, as in `The gradient for {}`, and `prefix` leads it in an entry: `grad.x[0]`.
        """
        actual_parts, expected_parts = children(actual, name), children(expected, name)
        if actual_parts is not None and expected_parts is not None:
            self._add_parts(name, actual_parts, expected_parts, subject, prefix)
            return
        actual_entries, expected_entries = as_entries(actual), as_entries(expected)
        if actual_entries is not None and expected_entries is not None:
            self._add_tensors(name, actual_entries, expected_entries, subject, prefix)
        elif actual is not None or expected is not None:
            self._add_objects(name, actual, expected, subject)

    def differ(
        self, name: str, subject: str, problem: str, *details: str, passing_atol: float = math.inf
    ) -> None:
        """Records a difference, which a check may also find by its own means."""
        headline = f"{(subject or '{}').format(f'`{name}`')} {problem}."
        self.mismatches.append(Mismatch(name, headline, details, passing_atol))

    def verdict(self, *advice: str, notes: Iterable[str] = (), **fields: Any) -> Verdict:
        """`advice` closes the details of a failure."""
        fields["notes"] = tuple(dict.fromkeys((*self.notes, *notes)))
        if self.mismatches:
            first = self.mismatches[0]
            return failed(first.headline, *first.details, *self._others(), *advice, kind="Mismatch", **fields)
        if not self.compared:
            headline = "Nothing was compared: there is no number on either side."
            return errored(headline, kind="NothingCompared", notes=fields["notes"])
        return passed(**fields)

    def _others(self) -> Iterator[str]:
        first, *others = self.mismatches
        yield from (other.headline for other in others[:_MISMATCHES_SHOWN])
        if len(others) > _MISMATCHES_SHOWN:
            yield f"And {len(others) - _MISMATCHES_SHOWN} more differ."
        if first.passing_atol < (atol := max(each.passing_atol for each in self.mismatches)) < math.inf:
            yield f"All of them would pass with `atol: {_rounded_up(atol)}`."

    def _add_parts(
        self, name: str, actual: Mapping[str, Any], expected: Mapping[str, Any], subject: str, prefix: str
    ) -> None:
        if missing := [part for part in expected if part not in actual]:
            self.differ(name, subject, f"lacks `{missing[0]}`, which {self.other} has")
        elif extra := [part for part in actual if part not in expected]:
            self.differ(name, subject, f"has `{extra[0]}`, which {self.other} lacks")
        else:
            for part, value in actual.items():
                self.add(part, value, expected[part], subject, prefix)

    def _add_objects(self, name: str, actual: Any, expected: Any, subject: str) -> None:
        comparable = as_entries(actual) is None and as_entries(expected) is None
        equal = _objects_equal(actual, expected) if comparable else False
        if equal is None:
            self.notes.append(f"`{name}` is a {type(actual).__name__}, which cannot be compared.")
            return
        self.compared += 1
        if not equal:
            self.differ(name, subject, f"is {_brief(actual)}, but {self.other} is {_brief(expected)}")

    def _add_tensors(self, name: str, actual: Tensor, expected: Tensor, subject: str, prefix: str) -> None:
        if actual.shape != expected.shape:
            problem = f"has shape {list(actual.shape)}, but {self.other} has shape {list(expected.shape)}"
            self.differ(name, subject, problem)
            return
        self.compared += actual.numel()
        if actual.dtype is expected.dtype and actual.element_size() > 1 and torch.equal(actual, expected):
            return
        bounds = self.bounds(actual.dtype, expected.dtype)
        distance, excess = _distances(actual, expected, bounds, self.nan_equals_nan)
        wrong = excess > 0
        if not (count := int(wrong.sum())):
            return
        worst = int(excess.reshape(-1).argmax())
        got, wanted = entry_at(actual, worst, 12), entry_at(expected, worst, 12)
        if got == wanted:
            got, wanted = entry_at(actual, worst, 17), entry_at(expected, worst, 17)
        entry = prefix + name + position(worst, actual.shape)
        atol, rtol = _passing(distance[wrong], widened(expected)[wrong].abs(), bounds)
        where = count_of(count, actual.numel())
        self.differ(
            name,
            subject,
            f"differs from {self.other} in {where}: both hold NaN, which equals nothing"
            if "nan" in got and "nan" in wanted
            else f"differs from {self.other} in {where}",
            f"Worst entry: {entry} is {got}, and {self.other} is {wanted}.",
            _advice(atol, rtol, bounds),
            passing_atol=atol,
        )


def _objects_equal(actual: Any, expected: Any) -> bool | None:
    """`None` for objects of one type that `==` says nothing about: caches, or holders of tensors."""
    if type(actual) is not type(expected):
        return (actual == expected) is True
    has_equality = any("__eq__" in vars(base) for base in type(actual).__mro__[:-1])
    if isinstance(actual, Tensor) or not (has_equality or isinstance(actual, _SINGLETONS)):
        return None
    try:
        return bool(actual == expected)
    except (RuntimeError, ValueError):
        return None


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


def _passing(distance: Tensor, size: Tensor, bounds: Bounds) -> tuple[float, float]:
    """The least atol, and the least rtol, that would pass with the other left as it is."""
    if not bool(distance.isfinite().all()):
        return math.inf, math.inf
    return float((distance - bounds.rtol * size).max()), float(((distance - bounds.atol) / size).max())


def _advice(atol: float, rtol: float, bounds: Bounds) -> str:
    if atol == math.inf:
        return "No tolerance would pass: some entries are NaN or infinite. NaN equals only a written NaN."
    choices = [f"atol: {_rounded_up(atol)}"] + ([f"rtol: {_rounded_up(rtol)}"] if rtol < 0.5 else [])
    return (
        f"The tolerance is {bounds}. It would pass with {' or '.join(f'`{choice}`' for choice in choices)}."
    )


def _rounded_up(number: float) -> str:
    # Two digits round down by at most 5%.
    return f"{float(f'{number * 1.051:.2g}'):g}"


def _brief(value: Any) -> str:
    if isinstance(value, Tensor) and value.dim():
        return f"a tensor of shape {list(value.shape)}"
    if (parts := children(value, "")) is not None:
        return f"a {type(value).__name__} of {len(parts)}"
    return repr(value.item() if isinstance(value, Tensor) and not value.is_meta else value)[:80]
