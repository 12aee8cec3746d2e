"""Get Jv out of a backward, which only offers uᵀJ, so that each row can be compared alone."""

from collections.abc import Sequence

import numpy as np

from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector


def transposed(site: Site, tolerance: Tolerance, directions: Sequence[Vector]) -> list[Vector] | None:
    """Return Jv for each v, as the backward has it, or None if it does not give that away."""
    u = site.draw_u()
    gradient = site.pull(u)
    if site.n == site.m:
        diagonal = gradient / u
        other = site.draw_u()
        if np.allclose(site.pull(other), diagonal * other, rtol=max(1e-6, tolerance.rounding), atol=0):
            return [diagonal * v for v in directions]
    try:
        claimed = site.transposed_pulls(directions)
    except Exception:
        return None
    # The backward's own derivative may be missing or wrong, which is not what is being checked.
    mismatch = abs(gradient @ directions[0] - u @ claimed[0])
    return claimed if mismatch <= max(1e-5, tolerance.rounding) * np.linalg.norm(claimed[0]) else None
