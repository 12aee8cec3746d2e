"""Random projections of the Jacobian, which is all that a right, smooth, well-scaled op needs.

For random u and v, one backward gives uᵀJ and two forwards give Jv, so k of each give uᵀJv both ways for k²
pairs. An error in any one entry of J moves every pair by about its own size, however large J is, while
rounding grows only with the square root of the size. This stage passes an op or leaves it to the next.
"""

import numpy as np

from specrunner.gradients.coordinates import EPSILON, Vector, peak
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.linearization import Evaluate, Linearization, entry_scale
from specrunner.gradients.outcomes import Agreement

# Balances rounding, about 1e-16 / step, against curvature, about step².
STEP = 3e-6
_MOST_PROBES = 12


def check_projections(
    point: Linearization,
    evaluate: Evaluate,
    tolerance: EntryTolerance,
    step: float,
    u: Vector,
    gradient: Vector,
    *,
    extrapolate: bool = False,
) -> Agreement | None:
    """Adds probes until they prove every entry right, or returns None once they cannot.

    `extrapolate` takes twice the forwards and cancels curvature, of which a deep network has much.
    """
    if not point.function.is_double:
        return None
    step = step / 2 if extrapolate else step
    stride = step * step_units(point.x)
    largest_output = peak(point.y)
    resolution = EPSILON * largest_output / step
    scales = [entry_scale(gradient[b.span], point.m) for b in point.function.variables if b.size]
    us, gradients = [u], [gradient]
    vs: list[Vector] = []
    slopes: list[Vector] = []
    worst = 0.0
    while True:
        shift = point.draw_v()
        shift *= stride
        v, slope = (_fourth_order_difference if extrapolate else _difference)(point, evaluate, shift, step)
        vs.append(v)
        slopes.append(slope)
        if len(vs) == 1:
            scales += [peak(slope[b.span]) / 2 for b in point.function.outputs if b.size]
            wanted = tolerance.absolute(min(scales))
        elif point.m > 1:  # For one output, the first gradient is the whole Jacobian.
            us.append(point.draw_u())
            gradients.append(point.vjp(us[-1]))
        residuals = [gradients[-1] @ v - us[-1] @ slope for v, slope in zip(vs, slopes, strict=True)]
        residuals += [g @ v - u @ slope for u, g in zip(us[:-1], gradients[:-1], strict=True)]
        worst = peak(np.array([worst, *residuals]))
        # A block that is zero, or nearly, shrinks atol to nothing. It is held to what rounding leaves.
        rounding_only = tolerance.shrinks and worst <= resolution * point.m**0.5 and _is_even(point, slope)
        target = tolerance.atol if rounding_only else wanted
        # In a Jacobian of one entry, an error has nothing to cancel against.
        floor = (1.0 if point.n == point.m == 1 else floor_factor(len(vs))) * worst + resolution
        if floor <= target and (len(vs) > 1 or point.n == point.m == 1):
            return Agreement(floor)
        if len(vs) == _MOST_PROBES or not floor_factor(_MOST_PROBES) * worst + resolution <= target:
            return None
        if len(vs) > 1 and point.function.budget.gives_up_refining():
            return Agreement(floor)


def step_units(x: Vector) -> Vector | float:
    """Returns the unit in which each coordinate is stepped: 1, or more where rounding would swallow that."""
    return 1.0 if peak(x) <= 16 else np.maximum(1.0, np.abs(x) / 16)


def _difference(
    point: Linearization, evaluate: Evaluate, shift: Vector, step: float
) -> tuple[Vector, Vector]:
    """Returns v, which is about shift / step, and Jv by central differences. It overwrites the shift."""
    ahead = point.x + shift
    behind = np.subtract(point.x, shift, out=shift)
    slope = evaluate(ahead)
    slope -= evaluate(behind)
    slope /= 2 * step
    # The step as it was really taken, after rounding.
    v = np.subtract(ahead, behind, out=ahead)
    v /= 2 * step
    return v, slope


def _fourth_order_difference(
    point: Linearization, evaluate: Evaluate, shift: Vector, step: float
) -> tuple[Vector, Vector]:
    """Extrapolates from the step and its double, in which curvature leaves four times the error."""
    wide = _difference(point, evaluate, 2 * shift, 2 * step)
    narrow = _difference(point, evaluate, shift, step)
    for estimate, excess in zip(narrow, wide, strict=True):
        excess -= estimate
        excess /= 3
        estimate -= excess
    return narrow


def _is_even(point: Linearization, slope: Vector) -> bool:
    """Says whether every output moved, and none is so faint that another's rounding could hide it."""
    sizes = [peak(slope[block.span]) for block in point.function.outputs if block.size]
    return min(sizes) > 1e-3 * max(sizes)


def floor_factor(probes: int) -> float:
    """Returns how many times larger than every residual an error can be, but for a chance below 2e-7.

    Let E be the Jacobian's error, with an entry of size δ, and take k probes u and k probes v. A probe's
    entries have density 1/2, so whatever the rest of E is, all k² residuals uᵀEv stay below t with a chance
    of at most p·(1 + ln(1/p)), where p = (t/δ)^k. This is δ/t for p = 1e-8.
    """
    return float(1e8 ** (1 / probes))
