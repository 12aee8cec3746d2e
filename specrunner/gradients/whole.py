"""The whole Jacobian, for a doubtful case that is small enough."""

import numpy as np

from specrunner.gradients.doubts import drowned
from specrunner.gradients.findings import Agreement, Finding
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.judge import judge
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, finite, one_hot, peak, typical


def is_small(site: Site) -> bool:
    return site.n <= 512 and site.n + site.m <= 1200


def is_affordable(site: Site) -> bool:
    """Say whether the whole Jacobian is worth its seconds once probes have failed to settle the matter."""
    return site.n + site.m <= 5000 and site.n * site.m <= 2_500_000


def check_whole(site: Site, tolerance: Tolerance, step: float) -> Finding:
    """Compare every entry at one plain step, and send those in doubt to the judge, worst first."""
    gauge = Gauge.around(site)
    analytic = np.stack([site.pull(one_hot(site.m, row)) for row in range(site.m)])
    steps = step * gauge.reach
    numeric = np.stack([_central(site, column, steps[column]) for column in range(site.n)], axis=1)
    allowed = np.empty_like(analytic)
    for output in site.subject.outputs:
        for variable in site.subject.variables:
            block = output.span, variable.span
            allowed[block] = tolerance.allowed(finite(numeric[block]), peak(analytic[block]))
    floor = np.outer(gauge.noise.amplitude, 1 / steps)
    error = np.nan_to_num(np.abs(analytic - numeric), nan=np.inf)
    excess = np.where(error > allowed, error, 0.0)
    # A zero that both sides agree on needs no second look, unless noise may have swallowed the whole step.
    unclear = floor > np.where(error == 0, np.maximum(allowed, tolerance.atol), allowed)
    if gauge.is_noisy:
        unclear |= floor > tolerance.atol
    doubtful = (excess > 0) | unclear
    for column in np.argsort(-excess.max(axis=0), kind="stable"):
        rows = np.flatnonzero(doubtful[:, column])
        if rows.size:
            ruling = judge(gauge, tolerance, int(column), rows, analytic[rows, column])
            if ruling.fault:
                return ruling.fault
            floor[rows, column] = ruling.floor
    size = np.abs(analytic)
    visible = floor <= np.maximum(tolerance.atol, np.maximum(size, typical(analytic)) / 2)
    for output in site.subject.outputs:
        seen, matters = visible[output.span], size[output.span] > 0
        if output.size and (seen[matters] if matters.any() else seen).mean() < 0.5:
            return drowned(gauge, output)
    return Agreement(peak(floor))


def _central(site: Site, column: int, step: float) -> Vector:
    ahead, behind = site.x.copy(), site.x.copy()
    ahead[column] += step
    behind[column] -= step
    slope: Vector = (site.value(ahead) - site.value(behind)) / (ahead[column] - behind[column])
    return slope
