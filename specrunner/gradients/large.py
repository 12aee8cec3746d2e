"""A doubtful case that is too large for the whole Jacobian."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from specrunner.gradients.branches import freeze
from specrunner.gradients.findings import Agreement, Doubt, Fault, Finding
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.kinks import check_on_kinks, sites_beside
from specrunner.gradients.search import search_column, search_plainly
from specrunner.gradients.site import Site
from specrunner.gradients.survey import Report, Survey
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, largest, peak, typical

# An entry of the gradient is steep if it is this many times a typical one.
_STEEP = 1e3
_STEEP_COLUMNS = 3


def check_large(gauge: Gauge, tolerance: Tolerance, step: float) -> Finding:
    if not gauge.is_noisy and (fault := search_plainly(gauge, tolerance, step)):
        return fault
    report = _best_survey(gauge, tolerance)
    if not (report.has_kinks or isinstance(report.finding, Doubt)):
        return report.finding
    if not (sites := sites_beside(gauge)):
        return report.finding
    beside = _check_beside(gauge, tolerance, sites)
    return beside if isinstance(beside, Fault) or _floor(beside) < _floor(report.finding) else report.finding


def _best_survey(gauge: Gauge, tolerance: Tolerance) -> Report:
    site = gauge.site
    best = Survey(gauge, tolerance).run()
    if _is_final(best, tolerance):
        return best
    gradient = site.pull(site.draw_u())
    # Beside a pole no probe fits, but the few entries there can be taken one at a time.
    for column in largest(np.abs(gradient) - _STEEP * typical(gradient), _STEEP_COLUMNS):
        if fault := search_column(gauge.unfrozen(), tolerance, column):
            return Report(fault)
    for reach in _other_reaches(site.x, gradient):
        report = Survey(Gauge.around(site, gauge.evaluate, reach), tolerance).run()
        if _is_final(report, tolerance):
            return report
        best = min(best, report, key=lambda candidate: _floor(candidate.finding))
    return best


def _is_final(report: Report, tolerance: Tolerance) -> bool:
    return isinstance(report.finding, Fault) or _floor(report.finding) <= tolerance.atol


def _other_reaches(x: Vector, gradient: Vector) -> Iterator[Vector]:
    """Yield other units to step in, for inputs that are far from 1 in size or on a steep slope."""
    size = np.abs(x)
    if peak(x) > 100:
        yield np.ones(len(x))
    # Sizes near 0 come up by chance in a sample that has both signs. In one that has not, 0 may be a pole.
    smallest = size[size > 0].min(initial=1.0)
    if smallest < 1e-3 and (smallest < 1e-2 / len(x) ** 2 or x[size < 1e-3].min() >= 0):
        yield np.where(size > 0, size, 1.0)
    usual = typical(gradient)
    if 0 < _STEEP * usual < peak(gradient):
        yield np.clip(usual / np.abs(gradient), 1e-30, 1.0)


def _check_beside(gauge: Gauge, tolerance: Tolerance, sites: list[Site]) -> Agreement | Fault | Doubt:
    """Check the backward on both sides of the kinks, then hold the point itself to what it gives there."""
    floor = 0.0
    for site in sites:
        finding = _best_survey(Gauge.around(site, freeze(site)), tolerance).finding
        if not isinstance(finding, Agreement):
            return replace(finding, beside=True) if isinstance(finding, Fault) else finding
        floor = max(floor, finding.floor)
    finding = check_on_kinks(gauge.unfrozen(), tolerance, sites)
    return Agreement(floor) if isinstance(finding, Agreement) and finding.floor < floor else finding


def _floor(finding: Finding) -> float:
    return finding.floor if isinstance(finding, Agreement) else np.inf
