"""A doubtful case that is too large for the whole Jacobian."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from specrunner.gradients.branches import freeze
from specrunner.gradients.findings import Agreement, Doubt, Fault, Finding
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.kinks import check_on_kinks, sites_beside
from specrunner.gradients.site import Site
from specrunner.gradients.survey import Report, Survey
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Vector, peak


def check_large(site: Site, tolerance: Tolerance) -> Finding:
    gauge = Gauge.around(site, freeze(site))
    report = _best_survey(gauge, tolerance)
    if not report.has_kinks:
        return report.finding
    beside = _check_beside(gauge, tolerance)
    return beside if isinstance(beside, Fault) or _floor(beside) < _floor(report.finding) else report.finding


def _best_survey(gauge: Gauge, tolerance: Tolerance) -> Report:
    best = Survey(gauge, tolerance).run()
    for reach in _other_reaches(gauge.site.x):
        if isinstance(best.finding, Fault) or _floor(best.finding) <= tolerance.atol:
            break
        report = Survey(Gauge.around(gauge.site, gauge.evaluate, reach), tolerance).run()
        if isinstance(report.finding, Fault) or _floor(report.finding) < _floor(best.finding):
            best = report
    return best


def _other_reaches(x: Vector) -> Iterator[Vector]:
    """Yield other units to step in, for inputs that are far from 1 in size."""
    size = np.abs(x)
    if peak(x) > 100:
        yield np.ones(len(x))
    # Sizes near 0 come up by chance in a sample that has both signs. In one that has not, 0 may be a pole.
    smallest = size[size > 0].min(initial=1.0)
    if smallest < 1e-3 and (smallest < 1e-2 / len(x) ** 2 or x[size < 1e-3].min() >= 0):
        yield np.where(size > 0, size, 1.0)


def _check_beside(gauge: Gauge, tolerance: Tolerance) -> Agreement | Fault | Doubt:
    """Check the backward on both sides of the kinks, and then hold the point itself to what it gives there."""
    sites = sites_beside(gauge)
    if not sites:
        return Doubt("")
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
