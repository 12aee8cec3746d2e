"""The careful look at a large case: the screen's comparison, with slopes from the ladder, then a search."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.doubts import drowned, unexplained
from specrunner.gradients.findings import SMALL_ERRORS, Agreement, Doubt, Fault
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.randomness import margin
from specrunner.gradients.search import Probe, find_row, search_row
from specrunner.gradients.site import entry_scale
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.transposition import transposed
from specrunner.gradients.vectors import Vector, largest, one_hot, peak, typical

_SEARCHES = 3


@dataclass(frozen=True)
class Report:
    finding: Agreement | Fault | Doubt
    has_kinks: bool = False
    """Some outputs have no slope here, and were as good as left out."""


class Survey:
    """Probes of the Jacobian from both sides, each output weighted by how well its slope is known."""

    def __init__(self, gauge: Gauge, tolerance: Tolerance) -> None:
        self.gauge, self.site, self.tolerance = gauge, gauge.site, tolerance
        self.probes: list[Probe] = []

    def run(self) -> Report:
        # More probes lower the floor tenfold, which is worth their time and memory in all but huge cases.
        for count in (4,) if self._is_huge else (4, 8):
            self._probe(count)
            self._compare()
            if self.floor <= self.atol:
                return Report(Agreement(self.floor))
            # The first search assumes nothing. The second has any common factor out of its way.
            if (count == 4 or self.disagrees) and (fault := self._search()):
                return Report(fault)
        return Report(self._conclude(), self._has_kinks())

    @property
    def disagrees(self) -> bool:
        return self.residual > self.noise / 3

    @property
    def _is_huge(self) -> bool:
        return self.site.n + self.site.m > 4_000_000

    def _probe(self, count: int) -> None:
        while len(self.probes) < count:
            v = self.site.draw_v()
            v *= self.gauge.reach
            self.probes.append(Probe(v, self.gauge.along(v, self.probes[0].slopes if self.probes else None)))
        self.error: Vector = np.max([probe.slopes.error for probe in self.probes], axis=0)
        self.size: Vector = np.max([np.abs(probe.slopes.value) for probe in self.probes], axis=0)
        quiet = max(typical(self.error), 1e-300)
        if np.linalg.norm(self.error) * margin(count) < self.tolerance.absolute(typical(self.size)):
            quiet = max(quiet, peak(self.error))
        self.weights: Vector = quiet / np.maximum(self.error, quiet)
        self.noise = 2 * float(np.linalg.norm(np.minimum(self.error, quiet)))

    def _compare(self) -> None:
        """Compare uᵀJv both ways, for as many u as there are v."""
        site, variables = self.site, self.site.subject.variables
        shares, numeric = [], []
        for _ in self.probes:
            u = site.draw_u() * self.weights
            gradient = site.pull(u)
            for probe in self.probes:
                shares.append([gradient[block.span] @ probe.v[block.span] for block in variables])
                numeric.append(u @ probe.slopes.value)
        scales = [entry_scale(gradient[block.span], site.m) for block in variables if block.size]
        scales += [peak(self.size[block.span]) / 2 for block in site.subject.outputs if block.size]
        self.atol = self.tolerance.absolute(min(scales))
        residuals = np.sum(shares, axis=1) - np.array(numeric)
        self.correction: Vector | float = 1.0
        self.residual = peak(residuals)
        # Each factor that is fitted to the residuals uses up the evidence of one probe.
        evidence = len(self.probes)
        if self.noise < self.residual < np.inf and (evidence > 4 or self._is_huge):
            evidence -= self._allow_for_factors(np.array(shares), residuals)
        weakest = float(self.weights.min() * self.gauge.reach.min())
        self.floor = margin(evidence) * self.residual / weakest if weakest > 0 else np.inf
        self.floor += peak(self.error) / float(self.gauge.reach.min())

    def _allow_for_factors(self, shares: np.ndarray, residuals: Vector) -> int:
        """Divide out a factor inside rtol that a whole gradient is off by, which would hide other errors.

        Return the number of factors.
        """
        variables = self.site.subject.variables
        if 2 * len(variables) > len(self.probes):
            shares = shares.sum(axis=1, keepdims=True)
        excess = np.linalg.lstsq(shares, residuals, rcond=1e-6)[0]
        excess = np.clip(excess, -self.tolerance.rtol, self.tolerance.rtol)
        remaining = peak(residuals - shares @ excess)
        if not remaining < self.residual / 8:
            return 0
        self.residual = remaining
        factors = np.broadcast_to(1 - excess, len(variables))
        self.correction = np.repeat(factors, [block.size for block in variables])
        return len(excess)

    def _search(self) -> Fault | None:
        searched: set[int] = set()
        for row in self._suspect_rows(searched):
            if row not in searched:
                searched.add(row)
                claimed = self.site.pull(one_hot(self.site.m, row))
                if fault := search_row(
                    self.gauge, self.tolerance, self.probes, row, claimed, self.correction
                ):
                    return fault
        return None

    def _suspect_rows(self, searched: set[int]) -> Iterator[int]:
        """Yield the rows most likely to hold a fault, those that are cheapest to find first."""
        if self.disagrees:
            yield find_row(self.gauge, self.probes, self.site.draw_u() * self.weights, self.correction)
        allowed = self.tolerance.allowed(self.size, peak(self.size)) + 3 * self.error + 1e-300
        if (residuals := self._row_residuals()) is not None:
            excess = np.where(residuals > 2 * self.error, residuals / allowed, 0.0)
            yield from largest(excess, _SEARCHES)
        elif self.disagrees:
            for _ in range(_SEARCHES - 1):
                u = self.site.draw_u() * (allowed.min() / allowed)
                u[list(searched)] = 0.0
                yield find_row(self.gauge, self.probes, u, self.correction)

    def _row_residuals(self) -> Vector | None:
        """Return each row's own residual, free of the others' noise, if the backward can be transposed."""
        claimed = transposed(self.site, self.tolerance, [probe.v * self.correction for probe in self.probes])
        if claimed is None:
            return None
        residuals = np.zeros(self.site.m)
        for row, probe in zip(claimed, self.probes, strict=True):
            np.maximum(residuals, np.abs(row - probe.slopes.value), out=residuals)
        return residuals

    def _conclude(self) -> Agreement | Doubt:
        tolerance, site = self.tolerance, self.site
        visible = self.error <= np.maximum(tolerance.atol, np.maximum(self.size, typical(self.size)) / 10)
        for output in site.subject.outputs:
            if output.size and visible[output.span].mean() < 0.5:
                return drowned(self.gauge, output)
        allowed = tolerance.allowed(self.size, peak(self.size)) + tolerance.nondet_tol * site.n**0.5
        explained = 4 * (float(np.linalg.norm(self.weights * allowed)) + self.noise)
        if not self.residual <= explained:
            return unexplained(self.residual, explained)
        floor = self.floor
        if floor > tolerance.atol and (residuals := self._row_residuals()) is not None:
            by_rows = margin(len(self.probes)) * peak(residuals) + peak(self.error)
            floor = min(floor, by_rows / float(self.gauge.reach.min()))
        if self.residual > self.noise:
            return Agreement(floor, SMALL_ERRORS)
        return Agreement(floor)

    def _has_kinks(self) -> bool:
        rounding = self.gauge.noise.amplitude * (1e3 if self.gauge.is_noisy else 1e8)
        return bool((self.error > np.maximum(rounding, 1e-5 * self.size)).any())
