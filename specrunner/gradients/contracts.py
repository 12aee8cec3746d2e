"""What autograd expects of every backward, whatever its values.

It is finite, repeatable and linear in the incoming gradient. It stays right for tensors that are not
contiguous.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from specrunner.core.tolerances import GRADIENT_RTOL
from specrunner.gradients.coordinates import Block, Vector, owner, peak
from specrunner.gradients.interface import (
    EntryTolerance,
    Strided,
    rounding_of,
)
from specrunner.gradients.linearization import Linearization
from specrunner.gradients.outcomes import (
    Failure,
    NoVerdict,
    Outcome,
    WrongEntry,
    describe_error,
    gradient_for,
    opening,
    outside_domain,
    unrepeatable,
)
from specrunner.gradients.precision import dtypes_of
from specrunner.gradients.strides import Layout, can_permute

_MOST_NOISE = 1e-6


def check_finite(point: Linearization, gradient: Vector) -> Failure | NoVerdict | None:
    """Fails a gradient with NaN or infinite entries, unless an infinite output explains them."""
    if np.isfinite(gradient).all():
        return None
    if point.infinite.size:
        return outside_domain(point, point.infinite, "an infinite value")
    nan = np.isnan(gradient)
    bad = nan if nan.any() else np.isinf(gradient)
    column = int(np.argmax(bad))
    block = owner(point.function.variables, column)
    count = f"{np.count_nonzero(bad[block.span]):,} of {block.size:,} entries"
    where = f"The first is at {block.label(column)} = {point.x[column]:.6g}."
    if nan.any():
        cause = "A usual cause is sqrt, log or a division at 0, even in the unused branch of a `where`."
        headline = (
            f"{gradient_for(point.function, block.name)} is NaN in {count}, though the output is finite."
        )
        return Failure("nan", headline, (where, cause))
    cause = "Either it overflows, or the op is infinitely steep here, as sqrt is at 0."
    headline = (
        f"{gradient_for(point.function, block.name)} is infinite in {count}, though the output is finite."
    )
    return Failure("infinite", headline, (where, cause))


def check_scaling(
    point: Linearization, tolerance: EntryTolerance, u: Vector, gradient: Vector
) -> Failure | None:
    """Scales the incoming gradient by powers of two, which scales a linear backward exactly."""
    up, down = (-(2.0**5), 2.0**-3) if _has_short_range(point) else (-(2.0**20), 2.0**-12)
    for scale in (up, down):
        scaled = point.vjp(u * scale)
        scaled /= scale
        if np.array_equal(scaled, gradient):
            continue
        again = point.vjp(u)
        if failure := _compare_runs(point, tolerance, gradient, again):
            return failure
        if tolerance.rounding < GRADIENT_RTOL and _is_rounded_to_half(point, u, gradient):
            # Half precision inside would overflow and underflow at these scales.
            scale = -(2.0**5) if scale == up else 2.0**-3
            scaled = point.vjp(u * scale) / scale
        slack = 4 * peak(again - gradient) + 4 * tolerance.nondet_tol / min(1.0, abs(scale))
        scaled = np.where(np.isfinite(scaled), scaled, gradient)
        if (column := differing(point, tolerance, gradient, scaled, slack)) is not None:
            block = owner(point.function.variables, column)
            seen = (
                f"With the incoming gradient multiplied by {scale:,.7g}, the gradient for "
                f"{block.label(column)} went from {gradient[column]:.6g} to {scaled[column] * scale:.6g}."
            )
            return _nonlinear(point, block, seen)
    return None


def check_repeatable(
    point: Linearization, tolerance: EntryTolerance, u: Vector, gradient: Vector
) -> Failure | None:
    """Runs the same backward again, and fails it if the gradient changes."""
    return _compare_runs(point, tolerance, gradient, point.vjp(u))


def check_forward_repeats(point: Linearization) -> NoVerdict | None:
    """Finds a forward that remembers earlier calls. One at other inputs gives it something to remember."""
    point.value(point.x * (point.draw_v() / 64 + 1))
    again = point.value(point.x)
    if np.array_equal(again, point.y):
        return None
    # Sums on a GPU come in any order, and a solver may start from its last result. That is mere noise.
    share = max(_MOST_NOISE, rounding_of(dtypes_of(point).narrowest))
    excess = np.nan_to_num(np.abs(again - point.y), nan=np.inf)
    for block in point.function.outputs:
        excess[block.span] -= share * max(peak(point.y[block.span]), share * peak(point.y))
    row = int(np.argmax(excess))
    return unrepeatable(point, row, again[row]) if excess[row] > 0 else None


def check_additive(
    point: Linearization, tolerance: EntryTolerance, u: Vector, gradient: Vector
) -> Failure | None:
    """Checks that the gradient for a sum of incoming gradients is the sum of their gradients."""
    other = point.draw_u()
    expected = gradient + point.vjp(other)
    summed = point.vjp(u + other)
    slack = 4 * tolerance.nondet_tol * point.m**0.5 + tolerance.atol + 0.05 * peak(gradient)
    if (column := differing(point, tolerance, expected, summed, slack)) is None:
        return None
    block = owner(point.function.variables, column)
    seen = (
        f"For the sum of two incoming gradients, {block.label(column)} gets {summed[column]:.6g}, "
        f"but for the two apart it gets {expected[column]:.6g} in all."
    )
    return _nonlinear(point, block, seen)


def scale_under_clipping(point: Linearization) -> float:
    """Returns a scale for incoming gradients at which a backward that clips them is still linear."""
    small = 2.0**-6 if _has_short_range(point) else 2.0**-30
    u = point.draw_u() * small
    gradient = point.vjp(u)
    return small if peak(point.vjp(u / 2) * 2 - gradient) < 0.05 * peak(gradient) else 1.0


def differing(
    point: Linearization, tolerance: EntryTolerance, expected: Vector, got: Vector, slack: float
) -> int | None:
    """Returns the column where two gradients differ most, if by more than the tolerance and rounding."""
    if np.array_equal(expected, got):
        return None
    difference = got - expected
    slack += tolerance.rounding * peak(expected) / 10
    if peak(difference) <= slack < np.inf:
        return None
    rtol = max(tolerance.rtol, GRADIENT_RTOL / 10, 2 * tolerance.rounding)
    excess = np.nan_to_num(np.abs(difference), nan=np.inf) - slack - rtol * np.abs(expected)
    for block in point.function.variables:
        if block.size:
            excess[block.span] -= rtol * np.abs(expected[block.span]).mean()
    column = int(np.argmax(excess))
    return column if excess[column] > 0 else None


def _compare_runs(
    point: Linearization, tolerance: EntryTolerance, first: Vector, second: Vector
) -> Failure | None:
    # nondet_tol is for an entry of the Jacobian, and an entry of the gradient is a weighted sum of those.
    # Rounding is always allowed, since sums on a GPU come in any order.
    allowed = 2 * tolerance.nondet_tol * max(1.0, point.m / point.n) ** 0.5 + tolerance.rounding * peak(first)
    change = np.abs(first - second)
    column = int(np.argmax(change))
    if change[column] <= allowed:
        return None
    block = owner(point.function.variables, column)
    return Failure(
        "nondeterministic",
        f"{gradient_for(point.function, block.name)} changes each time the same backward runs.",
        (
            f"{block.label(column)} got {first[column]:.9g}, then {second[column]:.9g}.",
            "The backward draws random numbers, or overwrites what the forward saved. "
            f"If a change of {change[column]:.2g} is harmless, allow it with `nondet_tol`.",
        ),
    )


def _nonlinear(point: Linearization, block: Block, seen: str) -> Failure:
    return Failure(
        "nonlinear",
        f"{gradient_for(point.function, block.name)} is not linear in the incoming gradient.",
        (seen, "The backward must multiply by that gradient. If it clips on purpose, set `linear: false`."),
    )


def _has_short_range(point: Linearization) -> bool:
    blocks = point.function.variables + point.function.outputs
    return any(torch.finfo(block.dtype).max < 1e30 for block in blocks)


def _is_rounded_to_half(point: Linearization, u: Vector, gradient: Vector) -> bool:
    roughness = peak(point.vjp(u * 1.003) / 1.003 - gradient)
    return 1e-5 * peak(gradient) < roughness < 2e-3 * peak(gradient)


@dataclass(frozen=True)
class StrideResult:
    """What other memory layouts showed."""

    failure: WrongEntry | Failure | None = None
    strided: Strided | None = None
    """What must be strided for the failure to show."""
    refusal: str | None = None
    """What the op raised when it was handed a strided input."""


def check_strides(
    point: Linearization,
    tolerance: EntryTolerance,
    u: Vector,
    gradient: Vector,
    compare: Callable[[Linearization], Outcome],
) -> StrideResult:
    """Compares gradients across memory layouts, and runs the whole comparison in one that changes them.

    A change alone proves nothing: dropout draws another mask in another layout.
    """
    function = point.function

    def rerun(inputs: Layout, gradients: Layout) -> Linearization | Exception | None:
        """Returns the linearization in these layouts if its gradient differs, or what it raised."""
        try:
            other = Linearization.at(function.with_layouts(inputs, gradients), point.x)
            same = differing(point, tolerance, gradient, other.vjp(u), 4 * tolerance.nondet_tol) is None
        except Exception as error:
            return error
        return None if same else other

    shapes = [operand.tensor.shape for operand in function.operands] + [b.shape for b in function.outputs]
    if all(math.prod(shape) <= 1 for shape in shapes):
        return StrideResult()
    # The two differ, since a kernel that walks both through memory is right when their layouts agree.
    pairs: list[tuple[Layout, Layout]] = [("gapped", "permuted"), ("permuted", "gapped")]
    if not any(map(can_permute, shapes)):
        pairs = [("gapped", "gapped")]
    refusal = crash = None
    for inputs, gradients in pairs:
        if rerun(inputs, gradients) is None:
            continue
        by_input, by_gradient = rerun(inputs, "given"), rerun("given", gradients)
        refusal = describe_error(by_input) if isinstance(by_input, Exception) else refusal
        crash = describe_error(by_gradient) if isinstance(by_gradient, Exception) else crash
        for other in (by_input, by_gradient):
            if isinstance(other, Linearization) and isinstance(
                outcome := compare(other), WrongEntry | Failure
            ):
                return StrideResult(outcome, other.function.strided)
    if crash and not refusal:
        # Callers can make an input contiguous, but have no say in the gradient that comes back.
        advice = "A transpose, slice or sum after the op sends one. Call `.contiguous()` on it first."
        headline = opening(function.with_layouts("given", "gapped"), "backward raises.")
        return StrideResult(Failure("raises", headline, (crash, advice)), "gradient")
    return StrideResult(refusal=refusal)
