"""The first look, which is all that a right, smooth, well-scaled op ever gets.

For random u and v, one backward gives uᵀJ and two forwards give Jv, so k of each give uᵀJv both ways for k²
pairs. An error in any one entry of J moves every pair by about its own size, however large J is, while
rounding grows only with the square root of the size. The screen accepts or passes on; it never rejects.
"""

import numpy as np

from specrunner.gradients.findings import Agreement
from specrunner.gradients.randomness import margin
from specrunner.gradients.site import Evaluate, Site, entry_scale
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import EPSILON, Vector, peak

# Balances rounding, about 1e-16 / step, against curvature, about step².
STEP = 3e-6
_MOST_PROBES = 12


def screen(
    site: Site, evaluate: Evaluate, tolerance: Tolerance, step: float, u: Vector, gradient: Vector
) -> Agreement | None:
    """Add probes until they prove every entry right, or until it is plain that they will not."""
    if not site.subject.is_double:
        return None
    stride = step * reach_of(site.x)
    largest_output = peak(site.y)
    resolution = EPSILON * largest_output / step
    scales = [entry_scale(gradient[b.span], site.m) for b in site.subject.variables if b.size]
    us, gradients = [u], [gradient]
    vs: list[Vector] = []
    slopes: list[Vector] = []
    worst = 0.0
    while True:
        v, slope = _difference(site, evaluate, stride, step)
        vs.append(v)
        slopes.append(slope)
        if len(vs) == 1:
            scales += [peak(slope[b.span]) / 2 for b in site.subject.outputs if b.size]
            wanted = tolerance.absolute(min(scales))
        else:
            us.append(site.draw_u())
            gradients.append(site.pull(us[-1]))
        residuals = [gradients[-1] @ v - us[-1] @ slope for v, slope in zip(vs, slopes, strict=True)]
        residuals += [g @ v - u @ slope for u, g in zip(us[:-1], gradients[:-1], strict=True)]
        worst = peak(np.array([worst, *residuals]))
        # A block that is zero, or nearly, shrinks atol to nothing. It is held to what rounding leaves.
        rounding_only = tolerance.shrinks and worst <= resolution * site.m**0.5 and _is_even(site, slope)
        target = tolerance.atol if rounding_only else wanted
        # In a Jacobian of one entry, an error has nothing to cancel against.
        floor = (1.0 if site.n == site.m == 1 else margin(len(vs))) * worst + resolution
        if floor <= target and (len(vs) > 1 or site.n == site.m == 1):
            return Agreement(floor)
        if len(vs) == _MOST_PROBES or not margin(_MOST_PROBES) * worst + resolution <= target:
            return None


def reach_of(x: Vector) -> Vector | float:
    """Return the unit in which each coordinate is stepped: 1, or more where rounding would swallow that."""
    return 1.0 if peak(x) <= 16 else np.maximum(1.0, np.abs(x) / 16)


def _difference(site: Site, evaluate: Evaluate, stride: Vector | float, step: float) -> tuple[Vector, Vector]:
    """Return a random v and Jv, by central differences."""
    shift = site.draw_v()
    shift *= stride
    ahead, behind = site.x + shift, np.subtract(site.x, shift, out=shift)
    slope = evaluate(ahead)
    slope -= evaluate(behind)
    slope /= 2 * step
    # The step as it was really taken, after rounding.
    v = ahead - behind
    v /= 2 * step
    return v, slope


def _is_even(site: Site, slope: Vector) -> bool:
    """Say whether every output moved, and none is so faint that another's rounding could hide it."""
    sizes = [peak(slope[block.span]) for block in site.subject.outputs if block.size]
    return min(sizes) > 1e-3 * max(sizes)
