"""Compare the derivatives at one site with finite differences, by the cheapest means that settles it."""

from dataclasses import dataclass

import torch

from specrunner.gradients.branches import freeze
from specrunner.gradients.contracts import check_additive, check_finite
from specrunner.gradients.findings import SMALL_ERRORS, Agreement, Breach, Doubt, Fault, Finding
from specrunner.gradients.forward_mode import check_forward_mode, refusal_of_forward_mode
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.interface import Settings
from specrunner.gradients.large import check_large
from specrunner.gradients.precision import TwinComparison
from specrunner.gradients.screen import STEP, screen
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.twin import dtypes_of, precise_twin
from specrunner.gradients.vectors import Vector, one_hot
from specrunner.gradients.whole import check_whole, is_affordable, is_small


@dataclass(frozen=True)
class Verifier:
    tolerance: Tolerance
    settings: Settings

    def verify(self, site: Site, u: Vector, gradient: Vector, *, forward_mode: bool = False) -> Finding:
        """Take a first probe u and its gradient, which the caller has at hand."""
        finding: Finding | None = self._screen(site, u, gradient)
        twin, dtype = None, torch.float64
        if finding is None:
            dtypes = dtypes_of(site)
            dtype = dtypes.narrowest
            twin = None if dtype == torch.float64 else precise_twin(site, dtypes)
            finding = self._through_twin(site, twin, dtype, u) if twin else None
        if finding is None:
            twin, finding = None, self._examine(site, u, gradient)
        if forward_mode and isinstance(finding, Agreement):
            return self._forward_mode(site, twin, dtype) or finding
        return finding

    def _screen(self, site: Site, u: Vector, gradient: Vector) -> Agreement | None:
        return screen(site, site.value, self.tolerance, self.settings.eps or STEP, u, gradient)

    def _examine(self, site: Site, u: Vector, gradient: Vector) -> Finding:
        if broken := check_finite(site, gradient):
            return broken
        step, tolerance = self.settings.eps or STEP, self.tolerance
        finding = None if is_small(site) else self._probe(site, step, u, gradient)
        if finding is None or (_is_unsettled(finding) and is_affordable(site)):
            finding = check_whole(site, tolerance, step)
        # Agreement on random probes shows linearity by itself, but agreement on single entries does not.
        if self.settings.linear and not isinstance(finding, Fault):
            return check_additive(site, tolerance, u, gradient) or finding
        return finding

    def _probe(self, site: Site, step: float, u: Vector, gradient: Vector) -> Finding:
        frozen = freeze(site)
        agreement = screen(site, frozen, self.tolerance, step, u, gradient) if frozen else None
        return agreement or check_large(Gauge.around(site, frozen), self.tolerance, step)

    def _through_twin(self, site: Site, twin: Site, dtype: torch.dtype, u: Vector) -> Finding | None:
        """Return None if the twin has a trouble of its own, which says nothing about the real function."""
        gradient = twin.pull(u)
        finding = self._screen(twin, u, gradient) or self._examine(twin, u, gradient)
        if isinstance(finding, Agreement):
            rounded = TwinComparison(site, twin, self.tolerance, dtype).run()
            return rounded if isinstance(rounded, Breach) or rounded.floor > finding.floor else finding
        if isinstance(finding, Fault) and not finding.beside:
            real = site.pull(one_hot(site.m, finding.row))[finding.column]
            off = abs(finding.analytic - finding.numeric) - finding.spread
            return None if abs(real - finding.numeric) - finding.spread < off / 10 else finding
        return None if isinstance(finding, Breach) and finding.pattern in ("nan", "infinite") else finding

    def _forward_mode(self, site: Site, twin: Site | None, dtype: torch.dtype) -> Breach | None:
        if refusal := refusal_of_forward_mode(site):
            return refusal
        if twin is None or refusal_of_forward_mode(twin):
            return check_forward_mode(site, self.tolerance)
        if breach := check_forward_mode(twin, self.tolerance):
            return breach
        rounded = TwinComparison(site, twin, self.tolerance, dtype, forward=True).run()
        return rounded if isinstance(rounded, Breach) else None


def _is_unsettled(finding: Finding) -> bool:
    return isinstance(finding, Doubt) or (isinstance(finding, Agreement) and finding.cause == SMALL_ERRORS)
