"""Checks a case that projections did not settle, and that is too large for the whole Jacobian.

It projects again, with slopes whose errors are known and with noisy outputs weighted down. Where the two
sides still disagree, it searches for the entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from specrunner.gradients.coordinates import Vector, largest, one_hot, peak, typical
from specrunner.gradients.entries import Probe, find_row, search_column, search_plainly, search_row
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance
from specrunner.gradients.kinks import check_on_kinks, points_beside, smooth_piece
from specrunner.gradients.linearization import Linearization, entry_scale, jvps_from_backward
from specrunner.gradients.outcomes import (
    ONLY_JUMPS,
    SMALL_ERRORS,
    Agreement,
    NoVerdict,
    Outcome,
    WrongEntry,
    hidden_by_noise,
    unexplained,
)
from specrunner.gradients.projections import floor_factor

# An entry of the gradient is steep if it is this many times a typical one.
_STEEP = 1e3
_STEEP_COLUMNS = 3
_SEARCHES = 3


@dataclass(frozen=True)
class ProjectionResult:
    """What weighted projections concluded."""

    outcome: Agreement | WrongEntry | NoVerdict
    has_kinks: bool = False
    """Some outputs have no slope here, and were as good as left out."""


def check_large_jacobian(differences: FiniteDifferences, tolerance: EntryTolerance, step: float) -> Outcome:
    """Searches with plain steps, then with extrapolated ones, then beside any kinks."""
    if not differences.is_noisy and (wrong_entry := search_plainly(differences, tolerance, step)):
        return wrong_entry
    report = _best_projections(differences, tolerance)
    if not (report.has_kinks or isinstance(report.outcome, NoVerdict)):
        return report.outcome
    with differences.point.function.budget.refining(required=_floor(report.outcome) == np.inf):
        if points := points_beside(differences):
            beside = _check_beside(differences, tolerance, points)
            if isinstance(beside, WrongEntry) or _floor(beside) < _floor(report.outcome):
                return beside
    return report.outcome


def _best_projections(differences: FiniteDifferences, tolerance: EntryTolerance) -> ProjectionResult:
    best = WeightedProjections(differences, tolerance).run()
    if not _is_final(best, tolerance):
        with differences.point.function.budget.refining(required=isinstance(best.outcome, NoVerdict)):
            return _try_other_steps(differences, tolerance, best)
    return best


def _try_other_steps(
    differences: FiniteDifferences, tolerance: EntryTolerance, best: ProjectionResult
) -> ProjectionResult:
    point = differences.point
    gradient = point.vjp(point.draw_u())
    # Beside a pole no probe fits, but the few entries there can be taken one at a time.
    for column in largest(np.abs(gradient) - _STEEP * typical(gradient), _STEEP_COLUMNS):
        if wrong_entry := search_column(differences.with_kinks(), tolerance, column):
            return ProjectionResult(wrong_entry)
    for units in _other_units(point.x, gradient):
        report = WeightedProjections(
            FiniteDifferences.around(point, differences.evaluate, units), tolerance
        ).run()
        if _is_final(report, tolerance):
            return report
        best = min(best, report, key=lambda candidate: _floor(candidate.outcome))
    return best


def _is_final(report: ProjectionResult, tolerance: EntryTolerance) -> bool:
    return isinstance(report.outcome, WrongEntry) or _floor(report.outcome) <= tolerance.atol


def _other_units(x: Vector, gradient: Vector) -> Iterator[Vector]:
    """Yields other units to step in, for inputs that are far from 1 in size or on a steep slope."""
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


def _check_beside(
    differences: FiniteDifferences, tolerance: EntryTolerance, points: list[Linearization]
) -> Agreement | WrongEntry | NoVerdict:
    """Checks the backward on both sides of the kinks, then compares the point itself with them."""
    floor = 0.0
    for point in points:
        outcome = _best_projections(FiniteDifferences.around(point, smooth_piece(point)), tolerance).outcome
        if not isinstance(outcome, Agreement):
            return replace(outcome, beside=True) if isinstance(outcome, WrongEntry) else outcome
        floor = max(floor, outcome.floor)
    outcome = check_on_kinks(differences.with_kinks(), tolerance, points)
    return Agreement(floor) if isinstance(outcome, Agreement) and outcome.floor < floor else outcome


def _floor(outcome: Outcome) -> float:
    return outcome.floor if isinstance(outcome, Agreement) else np.inf


class WeightedProjections:
    """Random projections of the Jacobian, with each output weighted by how well its slope is known."""

    def __init__(self, differences: FiniteDifferences, tolerance: EntryTolerance) -> None:
        self.differences, self.point, self.tolerance = differences, differences.point, tolerance
        self.probes: list[Probe] = []

    def run(self) -> ProjectionResult:
        """Compares with 4 probes and then with 8, and searches for a wrong entry if they do not agree."""
        if settled := self._settle(4):
            return settled
        budget, early = self.point.function.budget, None
        # More probes lower the floor tenfold, which is worth their time and memory in all but huge cases.
        if self._is_huge:
            return self._report()
        if budget.is_slow and self.residual <= self.noise:
            early = self._report()
        with budget.refining(required=early is None or isinstance(early.outcome, NoVerdict)):
            return self._settle(8) or self._report()
        assert early is not None
        return early

    def _settle(self, count: int) -> ProjectionResult | None:
        self._probe(count)
        self._compare()
        if self.floor <= self.atol:
            return ProjectionResult(Agreement(self.floor))
        # The first search assumes nothing. The second has any common factor out of its way.
        if (count == 4 or self.disagrees) and (wrong_entry := self._search()):
            return ProjectionResult(wrong_entry)
        return None

    def _report(self) -> ProjectionResult:
        return ProjectionResult(self._conclude(), self._has_kinks())

    @property
    def disagrees(self) -> bool:
        """Whether the residual is more than noise would usually leave."""
        return self.residual > self.noise / 3

    @property
    def _is_huge(self) -> bool:
        return self.point.n + self.point.m > 4_000_000

    def _probe(self, count: int) -> None:
        while len(self.probes) < count:
            v = self.point.draw_v()
            v *= self.differences.units
            self.probes.append(
                Probe(v, self.differences.along(v, self.probes[0].slopes if self.probes else None))
            )
        self.error: Vector = np.max([probe.slopes.error for probe in self.probes], axis=0)
        self.size: Vector = np.max([np.abs(probe.slopes.value) for probe in self.probes], axis=0)
        quiet = max(typical(self.error), 1e-300)
        if np.linalg.norm(self.error) * floor_factor(count) < self.tolerance.absolute(typical(self.size)):
            quiet = max(quiet, peak(self.error))
        self.weights: Vector = quiet / np.maximum(self.error, quiet)
        self.noise = 2 * float(np.linalg.norm(np.minimum(self.error, quiet)))

    def _compare(self) -> None:
        """Compares uᵀJv both ways, for as many u as there are v."""
        point, variables = self.point, self.point.function.variables
        shares, numeric = [], []
        for _ in self.probes:
            u = point.draw_u() * self.weights
            gradient = point.vjp(u)
            for probe in self.probes:
                shares.append([gradient[block.span] @ probe.v[block.span] for block in variables])
                numeric.append(u @ probe.slopes.value)
        scales = [entry_scale(gradient[block.span], point.m) for block in variables if block.size]
        scales += [peak(self.size[block.span]) / 2 for block in point.function.outputs if block.size]
        self.atol = self.tolerance.absolute(min(scales))
        residuals = np.sum(shares, axis=1) - np.array(numeric)
        self.correction: Vector | float = 1.0
        self.residual = peak(residuals)
        # Each factor that is fitted to the residuals uses up the evidence of one probe.
        evidence = len(self.probes)
        if self.noise < self.residual < np.inf and (evidence > 4 or self._is_huge):
            evidence -= self._allow_for_factors(np.array(shares), residuals)
        weakest = float(self.weights.min() * self.differences.units.min())
        self.floor = floor_factor(evidence) * self.residual / weakest if weakest > 0 else np.inf
        self.floor += peak(self.error) / float(self.differences.units.min())

    def _allow_for_factors(self, shares: np.ndarray, residuals: Vector) -> int:
        """Divides out a factor inside rtol that a whole gradient is off by, which would hide other errors.

        Returns the number of factors.
        """
        variables = self.point.function.variables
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

    def _search(self) -> WrongEntry | None:
        searched: set[int] = set()
        for row in self._suspect_rows(searched):
            if row not in searched:
                searched.add(row)
                claimed = self.point.vjp(one_hot(self.point.m, row))
                if wrong_entry := search_row(
                    self.differences, self.tolerance, self.probes, row, claimed, self.correction
                ):
                    return wrong_entry
        return None

    def _suspect_rows(self, searched: set[int]) -> Iterator[int]:
        """Yields the rows most likely to hold a wrong entry, those that are cheapest to find first."""
        if self.disagrees:
            yield find_row(self.differences, self.probes, self.point.draw_u() * self.weights, self.correction)
        allowed = self.tolerance.allowed(self.size, peak(self.size)) + 3 * self.error + 1e-300
        if (residuals := self._row_residuals()) is not None:
            excess = np.where(residuals > 2 * self.error, residuals / allowed, 0.0)
            yield from largest(excess, _SEARCHES)
        elif self.disagrees:
            for _ in range(_SEARCHES - 1):
                u = self.point.draw_u() * (allowed.min() / allowed)
                u[list(searched)] = 0.0
                yield find_row(self.differences, self.probes, u, self.correction)

    def _row_residuals(self) -> Vector | None:
        """Returns each row's own residual, free of the others' noise, if the backward can be transposed."""
        claimed = jvps_from_backward(
            self.point, self.tolerance, [probe.v * self.correction for probe in self.probes]
        )
        if claimed is None:
            return None
        residuals = np.zeros(self.point.m)
        for row, probe in zip(claimed, self.probes, strict=True):
            np.maximum(residuals, np.abs(row - probe.slopes.value), out=residuals)
        return residuals

    def _conclude(self) -> Agreement | NoVerdict:
        tolerance, point = self.tolerance, self.point
        visible = self.error <= np.maximum(tolerance.atol, np.maximum(self.size, typical(self.size)) / 10)
        for output in point.function.outputs:
            if output.size and visible[output.span].mean() < 0.5:
                return hidden_by_noise(self.differences, output, self.floor)
        allowed = tolerance.allowed(self.size, peak(self.size)) + tolerance.nondet_tol * point.n**0.5
        explained = 4 * (float(np.linalg.norm(self.weights * allowed)) + self.noise)
        if not self.residual <= explained:
            return unexplained(self.residual, explained)
        floor = self.floor
        if floor > tolerance.atol and (residuals := self._row_residuals()) is not None:
            by_rows = floor_factor(len(self.probes)) * peak(residuals) + peak(self.error)
            floor = min(floor, by_rows / float(self.differences.units.min()))
        if floor == np.inf and not point.vjp(point.draw_u()).any():
            return ONLY_JUMPS
        if self.residual > self.noise:
            return Agreement(floor, SMALL_ERRORS)
        return Agreement(floor)

    def _has_kinks(self) -> bool:
        rounding = self.differences.noise.amplitude * (1e3 if self.differences.is_noisy else 1e8)
        return bool((self.error > np.maximum(rounding, 1e-5 * self.size)).any())
