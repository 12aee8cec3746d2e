"""What a backward owes to autograd whatever its values: to be finite, repeatable and linear."""

import numpy as np
import torch

from specrunner.gradients.coordinates import Block, owner
from specrunner.gradients.doubts import outside_domain
from specrunner.gradients.findings import Breach, Doubt
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import RTOL, Tolerance
from specrunner.gradients.vectors import Vector, peak


def check_finite(site: Site, gradient: Vector) -> Breach | Doubt | None:
    if np.isfinite(gradient).all():
        return None
    if site.infinite.size:
        return outside_domain(site, site.infinite, "an infinite value")
    nan = np.isnan(gradient)
    bad = nan if nan.any() else np.isinf(gradient)
    column = int(np.argmax(bad))
    block = owner(site.subject.variables, column)
    count = f"{np.count_nonzero(bad[block.span]):,} of {block.size:,} entries"
    where = f"The first is at {block.label(column)} = {site.x[column]:.6g}."
    if nan.any():
        cause = "A usual cause is sqrt, log or a division at 0, even in the unused branch of a `where`."
        headline = f"The gradient for `{block.name}` is NaN in {count}, though the output is finite."
        return Breach("nan", headline, (where, cause))
    cause = "Either it overflows, or the op is infinitely steep here, as sqrt is at 0."
    headline = f"The gradient for `{block.name}` is infinite in {count}, though the output is finite."
    return Breach("infinite", headline, (where, cause))


def check_scaling(site: Site, tolerance: Tolerance, u: Vector, gradient: Vector) -> Breach | None:
    """Scale the incoming gradient by powers of two, which changes no bit of a linear backward's digits."""
    up, down = (-(2.0**5), 2.0**-3) if _has_short_range(site) else (-(2.0**20), 2.0**-12)
    for scale in (up, down):
        scaled = site.pull(u * scale) / scale
        if np.array_equal(scaled, gradient):
            continue
        again = site.pull(u)
        if breach := _compare_runs(site, tolerance, gradient, again):
            return breach
        if tolerance.rounding < RTOL and _is_rounded_to_half(site, u, gradient):
            # Half precision inside would overflow and underflow at these scales.
            scale = -(2.0**5) if scale == up else 2.0**-3
            scaled = site.pull(u * scale) / scale
        slack = 4 * peak(again - gradient) + 4 * tolerance.nondet_tol / min(1.0, abs(scale))
        scaled = np.where(np.isfinite(scaled), scaled, gradient)
        if (column := differing(site, tolerance, gradient, scaled, slack)) is not None:
            block = owner(site.subject.variables, column)
            seen = (
                f"With the incoming gradient multiplied by {scale:,.7g}, the gradient for "
                f"{block.label(column)} went from {gradient[column]:.6g} to {scaled[column] * scale:.6g}."
            )
            return _nonlinear(block, seen)
    return None


def check_repeatable(site: Site, tolerance: Tolerance, u: Vector, gradient: Vector) -> Breach | None:
    return _compare_runs(site, tolerance, gradient, site.pull(u))


def check_additive(site: Site, tolerance: Tolerance, u: Vector, gradient: Vector) -> Breach | None:
    other = site.draw_u()
    expected = gradient + site.pull(other)
    summed = site.pull(u + other)
    slack = 4 * tolerance.nondet_tol * site.m**0.5 + tolerance.atol + 0.05 * peak(gradient)
    if (column := differing(site, tolerance, expected, summed, slack)) is None:
        return None
    block = owner(site.subject.variables, column)
    seen = (
        f"For the sum of two incoming gradients, {block.label(column)} gets {summed[column]:.6g}, "
        f"but for the two apart it gets {expected[column]:.6g} in all."
    )
    return _nonlinear(block, seen)


def scale_under_clipping(site: Site) -> float:
    """Return a scale for incoming gradients at which a backward that clips them is still linear."""
    small = 2.0**-6 if _has_short_range(site) else 2.0**-30
    u = site.draw_u() * small
    gradient = site.pull(u)
    return small if peak(site.pull(u / 2) * 2 - gradient) < 0.05 * peak(gradient) else 1.0


def differing(site: Site, tolerance: Tolerance, expected: Vector, got: Vector, slack: float) -> int | None:
    """Return the column where two gradients differ most, if by more than the tolerance and rounding."""
    if np.array_equal(expected, got):
        return None
    rtol = max(tolerance.rtol, RTOL / 10, 2 * tolerance.rounding)
    slack += tolerance.rounding * peak(expected) / 10
    excess = np.nan_to_num(np.abs(got - expected), nan=np.inf) - slack - rtol * np.abs(expected)
    for block in site.subject.variables:
        if block.size:
            excess[block.span] -= rtol * np.abs(expected[block.span]).mean()
    column = int(np.argmax(excess))
    return column if excess[column] > 0 else None


def _compare_runs(site: Site, tolerance: Tolerance, first: Vector, second: Vector) -> Breach | None:
    # nondet_tol is for an entry of the Jacobian, and an entry of the gradient is a weighted sum of those.
    # Rounding is always allowed, since sums on a GPU come in any order.
    allowed = 2 * tolerance.nondet_tol * max(1.0, site.m / site.n) ** 0.5 + tolerance.rounding * peak(first)
    change = np.abs(first - second)
    column = int(np.argmax(change))
    if change[column] <= allowed:
        return None
    block = owner(site.subject.variables, column)
    return Breach(
        "nondeterministic",
        f"The gradient for `{block.name}` changes each time the same backward runs.",
        (
            f"{block.label(column)} got {first[column]:.9g}, then {second[column]:.9g}.",
            "The backward draws random numbers, or overwrites what the forward saved. "
            f"If a change of {change[column]:.2g} is harmless, allow it with `nondet_tol`.",
        ),
    )


def _nonlinear(block: Block, seen: str) -> Breach:
    return Breach(
        "nonlinear",
        f"The gradient for `{block.name}` is not linear in the incoming gradient.",
        (seen, "The backward must multiply by that gradient. If it clips on purpose, set `linear: false`."),
    )


def _has_short_range(site: Site) -> bool:
    blocks = site.subject.variables + site.subject.outputs
    return any(torch.finfo(block.dtype).max < 1e30 for block in blocks)


def _is_rounded_to_half(site: Site, u: Vector, gradient: Vector) -> bool:
    roughness = peak(site.pull(u * 1.003) / 1.003 - gradient)
    return 1e-5 * peak(gradient) < roughness < 2e-3 * peak(gradient)
