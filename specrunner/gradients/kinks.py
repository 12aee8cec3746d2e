"""A large case that lies exactly on kinks: zeros into a ReLU, ties in a maximum.

Along a random direction the kinks of one output blur together, so the backward is verified just beside the
point instead. What remains is a fault at the point alone. For that the backward is compared with itself: each
entry of the gradient must lie among the values that it takes nearby. The few that do not go to the judge.
"""

from collections.abc import Sequence

import numpy as np

from specrunner.gradients.findings import Agreement, Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.search import search_column
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, largest, peak

_ROUNDS = 24
_JUDGED = 8


def sites_beside(gauge: Gauge) -> list[Site]:
    """Return two opposite points nearby or, on the edge of the domain, one that lies inside it."""
    site = gauge.site
    shift = _unit(gauge) * site.draw_v()
    opposite = [_site_at(site, site.x + shift), _site_at(site, site.x - shift)]
    if opposite[0] and opposite[1]:
        return [opposite[0], opposite[1]]
    inward = np.zeros(site.n)
    for block in site.subject.variables:
        x = site.x[block.span]
        inward[block.span] = np.where(x <= x.mean(), 1.0, -1.0)
    inside = _site_at(site, site.x + np.abs(shift) * inward)
    return [inside] if inside else []


def check_on_kinks(gauge: Gauge, tolerance: Tolerance, beside: Sequence[Site]) -> Agreement | Fault:
    site = gauge.site
    u = site.draw_u()
    gradient = site.pull(u)
    allowed = tolerance.allowed(gradient, peak(gradient))
    nearby = [other.pull(u) for other in beside]
    low, high = np.min(nearby, axis=0), np.max(nearby, axis=0)

    def outside() -> Vector:
        distance = np.maximum(low - gradient, gradient - high)
        return np.where(distance > allowed, distance, 0.0)

    for round_number in range(_ROUNDS):
        suspects = outside() > 0
        if np.count_nonzero(suspects) <= _JUDGED:
            break
        # The suspects move farthest, up and down in turn, so that each gets to win its ties.
        lead = (-1) ** round_number * suspects * site.subject.generator.uniform(3, 9, site.n)
        if other := _site_at(site, site.x + _unit(gauge) * (site.draw_v() + lead)):
            pulled = other.pull(u)
            low, high = np.fmin(low, pulled), np.fmax(high, pulled)
    distance = outside()
    for column in largest(distance, _JUDGED):
        if fault := search_column(gauge, tolerance, column):
            return fault
        distance[column] = 0.0
    return Agreement(peak(distance), "more ties among the inputs than can be examined one by one")


def _unit(gauge: Gauge) -> Vector:
    size = np.abs(gauge.site.x)
    return (1e-2 if gauge.is_noisy else 1e-5) * np.where(size > 0, size, 1.0)


def _site_at(site: Site, x: Vector) -> Site | None:
    """Return the function at another point, or None if that is outside its domain."""
    try:
        other = Site.at(site.subject, x)
        usable = other.m == site.m and np.isfinite(other.pull(other.draw_u())).all()
    except Exception:
        return None
    return other if usable and not np.isnan(other.y).any() else None
