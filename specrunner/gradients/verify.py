"""Compare the backward with finite differences, by the cheapest means that settles it."""

from specrunner.gradients.contracts import check_additive, check_finite
from specrunner.gradients.findings import Fault, Finding
from specrunner.gradients.interface import Settings
from specrunner.gradients.large import check_large
from specrunner.gradients.screen import STEP, screen
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector
from specrunner.gradients.whole import check_whole, is_small


def verify(site: Site, tolerance: Tolerance, settings: Settings, u: Vector, gradient: Vector) -> Finding:
    """Take a first probe u and its gradient, which the caller has at hand."""
    step = settings.eps or STEP
    if site.subject.is_double and (agreement := screen(site, tolerance, step, u, gradient)):
        return agreement
    if finding := check_finite(site, gradient):
        return finding
    finding = check_whole(site, tolerance, step) if is_small(site) else check_large(site, tolerance)
    # Agreement on random probes shows linearity by itself, but agreement on single entries does not.
    if settings.linear and not isinstance(finding, Fault):
        return check_additive(site, tolerance, u, gradient) or finding
    return finding
