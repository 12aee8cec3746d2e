"""Compares forward-mode differentiation with the backward, once that is known to be right."""

from collections.abc import Iterator

import numpy as np

from specrunner.gradients.coordinates import Vector, one_hot, owner, peak, restricted
from specrunner.gradients.entries import bisect, compare_entries
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance, rounding_of
from specrunner.gradients.linearization import Linearization, entry_scale
from specrunner.gradients.outcomes import (
    Failure,
    WrongEntry,
    describe_entry,
    describe_error,
    entry_at,
    relation,
)

_PROBES = 4
_MOST_CONFIRMED = 8
_ONE_BY_ONE = 64


def refusal_of_forward_mode(point: Linearization) -> Failure | None:
    """Fails a function that raises in forward mode."""
    try:
        point.jvp(point.draw_v())
    except Exception as error:
        advice = "A custom Function needs a `jvp` method. Without forward mode, leave out `forward_ad`."
        return Failure(
            "raises", "Forward-mode differentiation of the op raises.", (describe_error(error), advice)
        )
    return None


def check_forward_mode(point: Linearization, tolerance: EntryTolerance) -> Failure | None:
    """Compares uᵀJv from both modes, and searches for a wrong entry where they differ."""
    function = point.function
    rounding = max(rounding_of(block.dtype) for block in function.variables + function.outputs)
    for _ in range(_PROBES):
        u, v = point.draw_u(), point.draw_v()
        gradient, slopes = point.vjp(u), point.jvp(v)
        scales = [entry_scale(gradient[b.span], point.m) for b in function.variables if b.size]
        scales += [peak(slopes[b.span]) / 2 for b in function.outputs if b.size]
        allowed = tolerance.absolute(min(scales)) + rounding * float(np.linalg.norm(gradient))
        if not abs(u @ slopes - gradient @ v) <= allowed / 100:
            return _search(point, tolerance, u, v, gradient) or _check_linear(point, tolerance, v, slopes)
    return None


def _search(
    point: Linearization, tolerance: EntryTolerance, u: Vector, v: Vector, gradient: Vector
) -> Failure | None:
    """Lets finite differences decide, since at a kink the two modes may differ and both be right."""
    differences = FiniteDifferences.around(point)
    for column in _suspects(point, u, v.copy(), gradient):
        claimed = point.jvp(one_hot(point.n, column))
        if wrong_entry := compare_entries(
            differences, tolerance, column, np.arange(point.m), claimed
        ).wrong_entry:
            return _explain(point, wrong_entry)
    return None


def _suspects(point: Linearization, u: Vector, v: Vector, gradient: Vector) -> Iterator[int]:
    def residual(columns: slice) -> Vector:
        difference = u @ point.jvp(restricted(v, columns)) - gradient[columns] @ v[columns]
        return np.array([np.nan_to_num(difference, nan=1e100)])

    if point.n <= _ONE_BY_ONE:
        yield from range(point.n)
        return
    for _ in range(_MOST_CONFIRMED):
        yield (column := bisect(point.n, residual))
        v[column] = 0.0


def _check_linear(
    point: Linearization, tolerance: EntryTolerance, v: Vector, slopes: Vector
) -> Failure | None:
    """A jvp can be right for each tangent of a single 1, and for no other."""
    other = point.draw_v()
    summed, apart = point.jvp(v - 4 * other), slopes - 4 * point.jvp(other)
    slack = tolerance.atol + 20 * tolerance.nondet_tol
    if peak(summed - apart) <= max(0.01, 4 * tolerance.rounding) * peak(apart) + slack:
        return None
    return Failure("nonlinear", "The forward-mode derivative (jvp) is not linear in the tangent.")


def _explain(point: Linearization, wrong_entry: WrongEntry) -> Failure:
    name = owner(point.function.variables, wrong_entry.column).name
    pattern, factor, phrase = relation(wrong_entry.analytic, wrong_entry.numeric)
    values = (
        f"forward mode gives {wrong_entry.analytic:.6g}, finite differences give {wrong_entry.numeric:.6g}"
    )
    return Failure(
        pattern,
        f"The forward-mode derivative (jvp) for `{name}` is wrong: an entry {phrase}.",
        (describe_entry(point, wrong_entry.row, wrong_entry.column, values), "The backward is right."),
        (entry_at(point, wrong_entry.row, wrong_entry.column, wrong_entry.analytic, wrong_entry.numeric),),
        factor,
    )
