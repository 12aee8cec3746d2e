"""Hold derivatives that were worked out in a narrow dtype to those of the float64 twin."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from specrunner.gradients.coordinates import owner
from specrunner.gradients.findings import Agreement, Breach
from specrunner.gradients.gauge import Gauge
from specrunner.gradients.search import bisect
from specrunner.gradients.site import Site
from specrunner.gradients.tolerance import Tolerance, rounding_of
from specrunner.gradients.vectors import Vector, finite, largest, one_hot, only, peak, typical
from specrunner.gradients.wording import describe_entry, entry_at, relation

_ONE_BY_ONE = 32
_NEIGHBOURS = 6
_JUDGED = 4


class TwinComparison:
    """Sends the same probes through both, backward or in forward mode, and compares entry by entry."""

    def __init__(
        self, site: Site, twin: Site, tolerance: Tolerance, dtype: torch.dtype, *, forward: bool = False
    ) -> None:
        self.site, self.twin, self.tolerance, self.forward = site, twin, tolerance, forward
        self.dtype, self.rounding = dtype, rounding_of(dtype)
        self.apply = Site.push if forward else Site.pull
        self.blocks = site.subject.outputs if forward else site.subject.variables
        self.probe_size, self.result_size = (site.n, site.m) if forward else (site.m, site.n)

    def run(self) -> Agreement | Breach:
        probes = list(self._probes())
        error, size = np.zeros((2, self.result_size))
        excess = np.full(self.result_size, -np.inf)
        telling = np.zeros(self.result_size, dtype=np.int8)  # The probe that shows each largest excess.
        for number, probe in enumerate(probes):
            expected = self.apply(self.twin, probe)
            difference = np.nan_to_num(np.abs(self.apply(self.site, probe) - expected), nan=np.inf)
            beyond = difference - self.rounding * np.abs(expected)
            telling[beyond > excess] = number
            excess, size = np.maximum(excess, beyond), np.maximum(size, np.abs(expected))
            error = np.maximum(error, difference)
        slack, leeway = self._slack(size)
        suspects = excess > leeway
        if suspects.any() and len(self._neighbours) >= _NEIGHBOURS / 2:
            steady = self._steady_error(self._random_probe())
            ranking = np.where(suspects, 1 + np.maximum(steady, 0.0) / (leeway + 1e-300), 0.0)
            for target in largest(ranking, _JUDGED):
                if breach := self._confirm(probes[telling[target]], target, leeway[target]):
                    return breach
        return Agreement(max(peak(slack), peak(error[excess > slack])), f"rounding in {self._dtype_name}")

    def _probes(self) -> Iterator[Vector]:
        if self.probe_size <= _ONE_BY_ONE:
            return (one_hot(self.probe_size, index) for index in range(self.probe_size))
        return (self._random_probe() for _ in range(3))

    def _random_probe(self) -> Vector:
        """Return a probe of values that every dtype holds exactly."""
        return np.round((self.site.draw_v() if self.forward else self.site.draw_u()) * 64) / 64

    def _slack(self, size: Vector) -> tuple[Vector, Vector]:
        """Return the error that rounding usually leaves in an entry of any size, and the most that it may.

        A small entry can be the difference of large ones, as 1 − tanh² is, and then has their rounding.
        """
        slack, leeway = np.empty((2, self.result_size))
        least = 0.0 if self.tolerance.shrinks else self.tolerance.atol
        # A gradient that is zero but for rounding, as for a bias before a norm, has no scale of its own.
        overall = self.rounding * typical(size)
        for block in self.blocks:
            own = size[block.span]
            slack[block.span] = usual = max(self.rounding * max(typical(own), overall), least)
            leeway[block.span] = max(usual, torch.finfo(self.dtype).eps * peak(own))
        return slack, leeway

    def _confirm(self, probe: Vector, target: int, leeway: float) -> Breach | None:
        """Find the entry behind one wrong result, and make sure that it is the derivative that is wrong."""

        def residual(span: slice) -> Vector:
            part = only(probe, span)
            return np.nan_to_num(
                (self.apply(self.site, part) - self.apply(self.twin, part))[[target]], nan=1e100
            )

        source = bisect(self.probe_size, residual)
        unit = one_hot(self.probe_size, source)
        got, expected = (float(self.apply(site, unit)[target]) for site in (self.site, self.twin))
        if self.probe_size > _ONE_BY_ONE:
            leeway /= max(1.0, self.probe_size / self.result_size) ** 0.5
        allowed = max(self.tolerance.rtol, self.rounding) * abs(expected) + leeway + self.tolerance.nondet_tol
        if abs(got - expected) <= allowed or self._steady_error(unit)[target] <= allowed:
            return None
        row, column = (target, source) if self.forward else (source, target)
        # The function itself may depend on the dtype, through an epsilon for one.
        slopes = Gauge.around(self.site).column(column, np.array([row]))
        if abs(got - slopes.value[0]) - slopes.spread[0] + 3 * slopes.error[0] < abs(got - expected) / 2:
            return None
        name = owner(self.site.subject.variables, column).name
        what, who = (
            ("forward-mode derivative (jvp)", "forward mode") if self.forward else ("gradient", "backward")
        )
        pattern, factor, phrase = relation(got, expected)
        return Breach(
            pattern,
            f"The {what} for `{name}` is wrong in {self._dtype_name}, though right in float64: "
            f"an entry {phrase}.",
            (
                describe_entry(
                    self.site, row, column, f"{who} gives {got:.6g}, and {expected:.6g} in float64"
                ),
            ),
            (entry_at(self.site, row, column, got, expected),),
            factor,
        )

    def _steady_error(self, probe: Vector) -> Vector:
        """Return how much of each error persists nearby, which rounding and flipped kinks do not."""
        errors = []
        for number, (low, precise) in enumerate(self._neighbours):
            scale = 1 + 5 * number / 32
            errors.append((self.apply(low, probe * scale) - self.apply(precise, probe * scale)) / scale)
        steady = finite(np.abs(np.mean(errors, axis=0)) - 3 * np.std(errors, axis=0))
        return np.where(np.isfinite(errors).any(axis=0), steady, np.inf)

    @cached_property
    def _neighbours(self) -> list[tuple[Site, Site]]:
        site, pairs = self.site, []
        for _ in range(_NEIGHBOURS):
            x = site.x * (1 + 2 * torch.finfo(self.dtype).eps * site.draw_v())
            x = np.concatenate([block.read(block.build(x)) for block in site.subject.variables])
            try:
                pairs.append((Site.at(site.subject, x), Site.at(self.twin.subject, x)))
            except Exception:
                continue
        return pairs

    @property
    def _dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")
