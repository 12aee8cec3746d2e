"""From one confirmed entry to an account of what is wrong with the gradient as a whole."""

import math

import numpy as np

from specrunner.gradients.coordinates import Block, owner
from specrunner.gradients.error_map import draw_error_map
from specrunner.gradients.findings import Fault
from specrunner.gradients.patterns import Sample, conjugated, recognise
from specrunner.gradients.result import GradientResult, Pattern
from specrunner.gradients.tolerance import Tolerance
from specrunner.gradients.vectors import Indices, Vector, one_hot, only, peak, typical
from specrunner.gradients.wording import describe_entry, entry_at, listed, relation


class Diagnosis:
    """Every entry here is one of the gradient uᵀJ, for one random u on the output that is at fault."""

    def __init__(self, fault: Fault, tolerance: Tolerance) -> None:
        self.fault, self.tolerance = fault, tolerance
        self.gauge, self.site = fault.gauge, fault.gauge.site
        site = self.site
        self.variable = owner(site.subject.variables, fault.column)
        self.output = owner(site.subject.outputs, fault.row)
        self.huge = site.n + site.m > 500_000
        self.step = 3e-3 if self.gauge.is_noisy else 1e-6
        self.u = only(site.draw_u(), self.output.span)
        self.gradient = site.pull(self.u)
        self.unreached = self.variable in site.unreached

    def result(self) -> GradientResult:
        fault, variable = self.fault, self.variable
        sample, wrong, uniform = self._sample()
        pattern, factor, phrase = self._recognise(sample, wrong) or ("entries", None, "is wrong")
        wrong_others, right_others = self._others()
        headline = f"The gradient for `{variable.name}` {phrase}{self._extent(pattern, wrong, uniform)}"
        headline += f"; {self._worst_in_words(wrong)}." if pattern == "entries" else "."
        if wrong_others and pattern != "swapped":
            headline += f" That for {listed(wrong_others)} is wrong too."
        return GradientResult(
            "failed",
            headline,
            self._details(right_others),
            pattern=pattern,
            factor=factor,
            worst=(entry_at(self.site, fault.row, fault.column, fault.analytic, fault.numeric),),
            error_map=draw_error_map(self.gauge, variable, self.output, self.u, self.step),
        )

    def _worst_in_words(self, wrong: Indices) -> str:
        fault = self.fault
        which = "the worst" if len(wrong) > 1 else "one derivative"
        if fault.spread:
            return f"{which} is outside the slopes at a kink"
        return f"{which} {relation(fault.analytic, fault.numeric)[2]}"

    def _details(self, right_others: list[str]) -> tuple[str, ...]:
        fault, variable = self.fault, self.variable
        details = [describe_entry(self.site, fault.row, fault.column, self._values())]
        if fault.beside:
            details.append("That is a small step away from the given inputs, which lie on a kink.")
        if self.unreached:
            details.append(
                f"`{variable.name}` moves {self.output.name}, but no gradient reaches it. "
                "Look for detach(), item(), numpy(), no_grad, or a backward that returns None."
            )
        if self._is_undeclared_symmetric():
            details.append(
                f"`{variable.name}` is symmetric, and was moved one entry at a time. If the op is only for "
                "such matrices, use `fill: symmetric` or `positive_definite`, or pass it `(a + a.mH) / 2`."
            )
        if right_others:
            details.append(f"No error shows in the gradient for {listed(right_others)}.")
        return tuple(details)

    def _is_undeclared_symmetric(self) -> bool:
        shape = self.variable.shape
        if type(self.variable) is not Block or len(shape) < 2 or not 1 < shape[-1] == shape[-2]:
            return False
        matrix = self.variable.build(self.site.x)
        return matrix.allclose(matrix.mH) and bool(matrix.abs().min() < matrix.abs().max())

    def _values(self) -> str:
        fault = self.fault
        if not fault.spread:
            return f"backward gives {fault.analytic:.6g}, finite differences give {fault.numeric:.6g}"
        digits = 2 - math.floor(math.log10(fault.spread))
        low, high = (round(fault.numeric + side * fault.spread, digits) + 0.0 for side in (-1, 1))
        return f"backward gives {fault.analytic:.6g}, but the slopes at this kink are {low:g} and {high:g}"

    def _sample(self) -> tuple[Sample, Indices, Indices]:
        """Measure some entries. Return them, those that are wrong, and those that were drawn evenly."""
        variable, generator = self.variable, self.site.subject.generator
        count = 6 if self.huge else 48
        if variable.size <= 256 and not self.huge:
            uniform = np.arange(variable.size)
        else:
            uniform = generator.choice(variable.size, min(count, variable.size), replace=False)
        # Most entries of a sparse gradient are zero, and say nothing of its pattern.
        live = np.flatnonzero(self.gradient[variable.span])
        live = generator.choice(live, min(count // 3, live.size), replace=False)
        columns = np.union1d(np.union1d(uniform, live) + variable.start, [self.fault.column])
        truth, error = np.array([self._measure(column) for column in columns.tolist()]).T
        allowed = self.tolerance.allowed(truth, max(peak(np.nan_to_num(truth)), abs(self.fault.numeric)))
        off = np.abs(self.gradient[columns] - truth)
        wrong = np.union1d(columns[off > allowed + error], [self.fault.column])
        clear = error <= np.maximum(allowed, 0.01 * peak(np.nan_to_num(off)))
        return Sample(variable, self.gradient, columns[clear], truth[clear]), wrong, uniform + variable.start

    def _measure(self, column: int) -> tuple[float, float]:
        size = abs(self.site.x[column])
        unit = float(self.gauge.reach[column]) if self.gauge.is_noisy or not 0 < size < 1e-2 else 100 * size
        return self._project(one_hot(self.site.n, column), self.step * unit)

    def _project(self, direction: Vector, step: float) -> tuple[float, float]:
        """Return uᵀJv from one step, and how far a kink or rounding may have put it off."""
        right, left = self.gauge.sides(direction, step)
        noise = np.linalg.norm(self.gauge.noise.amplitude * self.u * (right != 0)) / step
        gap = np.abs(self.u) @ np.abs(right - left) if direction.size < 64 else 0.0
        return float(self.u @ (right + left) / 2), float(
            max(gap, abs(self.u @ (right - left))) / 2 + 3 * noise
        )

    def _recognise(self, sample: Sample, wrong: Indices) -> tuple[Pattern, float | None, str] | None:
        if self.unreached:
            return "missing", None, "is missing (detached from the graph)"
        # One wrong entry among several would follow any pattern at all.
        is_lone = len(wrong) == 1 < self.variable.size and self.gradient[self.variable.span].any()
        if is_lone or self.fault.column not in sample.columns:
            return None
        found = recognise(sample, self.site.subject.variables)
        if found is None and self._lacks_conjugate(sample):
            return "conjugate", None, "lacks a complex conjugate: the backward must multiply by conj(f′)"
        if found is None and self._applies_transpose():
            return "transposed", None, "is transposed: the backward applies the Jacobian, not its transpose"
        return found

    def _lacks_conjugate(self, sample: Sample) -> bool:
        if self.variable.parts == 1 or self.output.parts == 1:
            return False
        gradient = conjugated(self.site.pull(conjugated(self.u, self.output)), self.variable)
        return sample.fits(gradient[sample.columns])

    def _applies_transpose(self) -> bool:
        variable, output = self.variable, self.output
        if variable.size != output.size:
            return False
        v = np.zeros(self.site.n)
        v[variable.span] = self.u[output.span]
        slope = self.gauge.central(v, self.step)[output.span]
        return peak(slope - self.gradient[variable.span]) < 1e-3 * peak(slope) and not self._is_slight()

    def _is_slight(self) -> bool:
        return abs(self.fault.analytic - self.fault.numeric) < 1e-2 * peak(self.gradient[self.variable.span])

    def _extent(self, pattern: Pattern, wrong: Indices, uniform: Indices) -> str:
        total = self.variable.size
        if total == 1 or pattern in ("transposed", "conjugate", "swapped"):
            return ""
        share = np.isin(uniform, wrong).mean()
        # A pattern holds for small entries too, even if it leaves them inside the tolerance.
        if share > 0.9 if pattern != "entries" else share == 1 and len(uniform) == total:
            return f" in all {total:,} entries"
        if len(uniform) == total:
            return f" in {len(wrong):,} of {total:,} entries"
        if len(wrong) == 1 and self._is_alone():
            return f" in 1 of {total:,} entries"
        if share * len(uniform) > 1:
            return f" in about {share:.0%} of its {total:,} entries"
        return f" in some of its {total:,} entries"

    def _is_alone(self) -> bool:
        v = only(self.site.draw_v() * self.gauge.reach, self.variable.span)
        v[self.fault.column] = 0.0
        slope, _ = self._project(v, self.step)
        return bool(abs(self.gradient @ v - slope) < abs(self.fault.analytic - self.fault.numeric) / 10)

    def _others(self) -> tuple[list[str], list[str]]:
        """Return the other variables whose gradient is clearly wrong, and those where no error shows."""
        others: list[Block] = [b for b in self.site.subject.variables if b is not self.variable and b.size]
        if len(others) > (4 if self.huge else 64):
            return [], []
        wrong, right = [], []
        v = self.site.draw_v() * self.gauge.reach
        for block in others:
            claimed = self.gradient[block.span] @ v[block.span]
            allowed = 4 * self.tolerance.rtol * np.linalg.norm(self.gradient[block.span] * v[block.span])
            allowed += self.tolerance.absolute(typical(self.gradient))
            trials = [self._project(only(v, block.span), self.step / shrink) for shrink in (1, 10)]
            if all(abs(claimed - slope) > allowed + 4 * error for slope, error in trials):
                wrong.append(block.name)
            elif any(abs(claimed - slope) <= allowed / 100 for slope, _ in trials):
                right.append(block.name)
        return wrong, right
