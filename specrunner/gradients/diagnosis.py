"""Works out from one wrong entry what is wrong with the whole gradient: pattern, extent and error map."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from specrunner.gradients.budget import OutOfTime
from specrunner.gradients.coordinates import Block, Indices, Vector, owner, peak, restricted, typical
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.interface import EntryTolerance, ErrorMap, GradientResult, Pattern
from specrunner.gradients.outcomes import (
    WrongEntry,
    describe_entry,
    entry_at,
    gradient_for,
    quoted_names,
    relation,
    spell_factor,
)
from specrunner.gradients.probed_gradient import ProbedGradient


@dataclass(frozen=True)
class Sample:
    """The backward's gradient for all variables, and the true values of some entries of one of them."""

    variable: Block
    gradient: Vector
    columns: Indices
    truth: Vector

    def fits(self, values: Vector) -> bool:
        """Says whether these values account for nearly all that is wrong."""
        return peak(values - self.truth) <= 0.02 * peak(self.gradient[self.columns] - self.truth)


def diagnose(entry: WrongEntry, tolerance: EntryTolerance) -> GradientResult:
    """Returns the failure with its pattern or, if a slow op has no time for that, with the entry alone."""
    with suppress(OutOfTime):
        return Diagnosis(entry, tolerance).result()
    point = entry.differences.point
    worst = entry_at(point, entry.row, entry.column, entry.analytic, entry.numeric)
    headline = f"{gradient_for(point.function, worst.variable)} is wrong."
    details = (
        describe_entry(point, entry.row, entry.column, _values(entry)),
        "The op is slow, so there was no time to look for a pattern.",
    )
    return GradientResult("failed", headline, details, pattern="entries", worst=(worst,))


def _values(entry: WrongEntry) -> str:
    if not entry.spread:
        return f"backward gives {entry.analytic:.6g}, finite differences give {entry.numeric:.6g}"
    digits = 2 - math.floor(math.log10(entry.spread))
    low, high = (round(entry.numeric + side * entry.spread, digits) + 0.0 for side in (-1, 1))
    return f"backward gives {entry.analytic:.6g}, but the slopes at this kink are {low:g} and {high:g}"


class Diagnosis:
    """Samples the gradient uᵀJ, for one random u on the output that holds the wrong entry."""

    def __init__(self, entry: WrongEntry, tolerance: EntryTolerance) -> None:
        self.entry, self.tolerance = entry, tolerance
        self.differences, self.point = entry.differences, entry.differences.point
        point = self.point
        self.variable = owner(point.function.variables, entry.column)
        self.output = owner(point.function.outputs, entry.row)
        self.huge = point.n + point.m > 500_000
        self.probed = probed = ProbedGradient(self.differences, self.output, point.draw_u())
        self.step, self.u, self.gradient = probed.step, probed.u, probed.gradient
        self.unreached = self.variable in point.unreached

    def result(self) -> GradientResult:
        """Returns the failure, in words and in figures."""
        entry, variable = self.entry, self.variable
        sample, wrong, uniform = self._sample()
        pattern, factor, phrase = self._recognise(sample, wrong) or ("entries", None, "is wrong")
        wrong_others, right_others = self._others()
        headline = f"{gradient_for(self.point.function, variable.name)} {phrase}"
        headline += self._extent(pattern, wrong, uniform)
        headline += f"; {self._worst_in_words(wrong)}." if pattern == "entries" else "."
        if wrong_others and pattern != "swapped":
            headline += f" That for {quoted_names(wrong_others)} is wrong too."
        return GradientResult(
            "failed",
            headline,
            self._details(right_others),
            pattern=pattern,
            factor=factor,
            worst=(entry_at(self.point, entry.row, entry.column, entry.analytic, entry.numeric),),
            error_map=draw_error_map(self.differences, variable, self.output, self.u, self.step),
        )

    def _worst_in_words(self, wrong: Indices) -> str:
        entry = self.entry
        which = "the worst" if len(wrong) > 1 else "one derivative"
        if entry.spread:
            return f"{which} is outside the slopes at a kink"
        return f"{which} {relation(entry.analytic, entry.numeric)[2]}"

    def _details(self, right_others: list[str]) -> tuple[str, ...]:
        entry, variable = self.entry, self.variable
        details = [describe_entry(self.point, entry.row, entry.column, _values(entry))]
        if entry.beside:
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
            details.append(f"No error shows in the gradient for {quoted_names(right_others)}.")
        return tuple(details)

    def _is_undeclared_symmetric(self) -> bool:
        shape = self.variable.shape
        if type(self.variable) is not Block or len(shape) < 2 or not 1 < shape[-1] == shape[-2]:
            return False
        matrix = self.variable.build(self.point.x)
        return matrix.allclose(matrix.mH) and bool(matrix.abs().min() < matrix.abs().max())

    def _sample(self) -> tuple[Sample, Indices, Indices]:
        """Measures some entries. Returns them, those that are wrong, and those that were drawn evenly."""
        variable, generator = self.variable, self.point.function.generator
        count = 48 if not self.huge else 2 if self._is_alone else 6
        # A slow op has a sample measured, even if it is small.
        if variable.size <= 256 and not self.huge and not self.point.function.budget.is_slow:
            uniform = np.arange(variable.size)
        else:
            uniform = generator.choice(variable.size, min(count, variable.size), replace=False)
        # Most entries of a sparse gradient are zero, and say nothing of its pattern.
        live = np.flatnonzero(self.gradient[variable.span])
        live = generator.choice(live, min(count // 3, live.size), replace=False)
        columns = np.union1d(np.union1d(uniform, live) + variable.start, [self.entry.column])
        truth, error = np.array([self.probed.measure(column) for column in columns.tolist()]).T
        allowed = self.tolerance.allowed(truth, max(peak(np.nan_to_num(truth)), abs(self.entry.numeric)))
        off = np.abs(self.gradient[columns] - truth)
        wrong = np.union1d(columns[off > allowed + error], [self.entry.column])
        clear = error <= np.maximum(allowed, 0.01 * peak(np.nan_to_num(off)))
        return Sample(variable, self.gradient, columns[clear], truth[clear]), wrong, uniform + variable.start

    def _recognise(self, sample: Sample, wrong: Indices) -> tuple[Pattern, float | None, str] | None:
        if self.unreached:
            return "missing", None, "is missing (detached from the graph)"
        # One wrong entry among several would follow any pattern at all.
        is_lone = len(wrong) == 1 < self.variable.size and self.gradient[self.variable.span].any()
        if is_lone or self.entry.column not in sample.columns:
            return None
        found = recognise_pattern(sample, self.point.function.variables)
        if found is None and self._lacks_conjugate(sample):
            return "conjugate", None, "lacks a complex conjugate: the backward must multiply by conj(f′)"
        if found is None and self._applies_transpose():
            return "transposed", None, "is transposed: the backward applies the Jacobian, not its transpose"
        return found

    def _lacks_conjugate(self, sample: Sample) -> bool:
        if self.variable.parts == 1 or self.output.parts == 1:
            return False
        gradient = conjugated(self.point.vjp(conjugated(self.u, self.output)), self.variable)
        return sample.fits(gradient[sample.columns])

    def _applies_transpose(self) -> bool:
        variable, output = self.variable, self.output
        if variable.size != output.size:
            return False
        v = np.zeros(self.point.n)
        v[variable.span] = self.u[output.span]
        slope = self.differences.central(v, self.step)[output.span]
        return peak(slope - self.gradient[variable.span]) < 1e-3 * peak(slope) and not self._is_slight()

    def _is_slight(self) -> bool:
        return abs(self.entry.analytic - self.entry.numeric) < 1e-2 * peak(self.gradient[self.variable.span])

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
        if len(wrong) == 1 and self._is_alone:
            return f" in 1 of {total:,} entries"
        if share * len(uniform) > 1:
            return f" in about {share:.0%} of its {total:,} entries"
        return f" in some of its {total:,} entries"

    @cached_property
    def _is_alone(self) -> bool:
        """Whether all other entries of the gradient, moved at once, show little error beside this one's."""
        v = restricted(self.point.draw_v() * self.differences.units, self.variable.span)
        v[self.entry.column] = 0.0
        slope, _ = self.probed.project(v, self.step)
        return bool(abs(self.gradient @ v - slope) < abs(self.entry.analytic - self.entry.numeric) / 10)

    def _others(self) -> tuple[list[str], list[str]]:
        """Returns the other variables whose gradient is clearly wrong, and those where no error shows."""
        others: list[Block] = [b for b in self.point.function.variables if b is not self.variable and b.size]
        if len(others) > (4 if self.huge else 64):
            return [], []
        wrong, right = [], []
        v = self.point.draw_v() * self.differences.units
        for block in others:
            claimed = self.gradient[block.span] @ v[block.span]
            allowed = 4 * self.tolerance.rtol * np.linalg.norm(self.gradient[block.span] * v[block.span])
            allowed += self.tolerance.absolute(typical(self.gradient))
            trials = [
                self.probed.project(restricted(v, block.span), self.step / shrink) for shrink in (1, 10)
            ]
            if all(abs(claimed - slope) > allowed + 4 * error for slope, error in trials):
                wrong.append(block.name)
            elif any(abs(claimed - slope) <= allowed / 100 for slope, _ in trials):
                right.append(block.name)
        return wrong, right


def recognise_pattern(sample: Sample, variables: list[Block]) -> tuple[Pattern, float | None, str] | None:
    """Returns the pattern that the whole gradient follows, its factor, and a phrase for it."""
    claimed, truth = sample.gradient[sample.columns], sample.truth
    if not sample.gradient[sample.variable.span].any():
        return "missing", None, "is missing (zero)"
    if sample.fits(-claimed):
        return "sign", None, "has the wrong sign"
    factor = float(claimed @ truth / (truth @ truth))
    if np.isfinite(factor) and factor and sample.fits(claimed / factor):
        moving = np.abs(truth) > 1e-6 * peak(truth)
        if np.median(np.abs(claimed - factor * truth)[moving] / np.abs(truth[moving])) < abs(factor - 1) / 4:
            return "factor", factor, f"is off by a constant factor of {spell_factor(factor)}"
    for pattern, phrase, gradient in _rearrangements(sample, variables):
        if sample.fits(gradient[sample.columns - sample.variable.start]):
            return pattern, None, phrase
    return None


def conjugated(vector: Vector, block: Block) -> Vector:
    """Returns a copy with the imaginary parts of a complex block negated."""
    result = vector.copy()
    result[block.span][1::2] *= -1
    return result


def _rearrangements(sample: Sample, variables: list[Block]) -> Iterator[tuple[Pattern, str, Vector]]:
    block = sample.variable
    own = sample.gradient[block.span]
    if block.parts == 2:
        yield (
            "conjugate",
            "is the complex conjugate of the right one",
            conjugated(sample.gradient, block)[block.span],
        )
    if len(block.shape) >= 2 and type(block) is Block:
        *batch, rows, columns = block.shape
        # Either a transposed gradient was reshaped to fit, or a right one was transposed and reshaped.
        for shape in ((columns, rows), (rows, columns)):
            swapped = own.reshape(*batch, *shape, block.parts).swapaxes(-2, -3)
            yield "transposed", "is transposed", swapped.reshape(-1)
    for other in variables:
        if other is not block and other.size == block.size:
            yield "swapped", f"is swapped with that for `{other.name}`", sample.gradient[other.span]


def draw_error_map(
    differences: FiniteDifferences, variable: Block, output: Block, u: Vector, step: float
) -> ErrorMap | None:
    """Maps the errors in one block of the Jacobian, at one backward a row and two forwards a column."""
    point = differences.point
    size = point.n + point.m
    cells = 32 if size <= 20_000 else 16 if size <= 500_000 else 8 if size <= 4_000_000 else 4
    row_bands, column_bands = _bands(output, cells), _bands(variable, cells)
    v = point.draw_v() * differences.units
    errors = np.zeros((len(row_bands), len(column_bands)))
    for j, columns in enumerate(column_bands):
        slope = np.nan_to_num(differences.central(restricted(v, columns), step))
        errors[:, j] = [u[rows] @ slope[rows] for rows in row_bands]
    for i, rows in enumerate(row_bands):
        gradient = point.vjp(restricted(u, rows))
        errors[i] -= [gradient[columns] @ v[columns] for columns in column_bands]
    if not 0 < peak(errors) < np.inf:
        return None
    shares = np.round(np.abs(errors) / peak(errors), 2)
    return ErrorMap(
        variable.name,
        output.name,
        f"{output.name}: {output.size:,} entries, flattened",
        f"{variable.name}: {variable.size:,} entries, flattened",
        tuple(map(tuple, shares.tolist())),
    )


def _bands(block: Block, count: int) -> list[slice]:
    edges = np.linspace(block.start, block.span.stop, min(count, block.size) + 1).round().astype(int)
    return [slice(low, high) for low, high in pairwise(edges.tolist())]
