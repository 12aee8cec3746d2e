"""Decides whether rounding explains a difference that is outside the default tolerance.

There are two questions. Is it the same function? Both sides run in float64, where they must agree. Is it as
accurate as its dtype allows? The op's error against float64 is set beside the noise to be expected: that of
one rounding of the inputs, weights and results (`noise.py`), and the reference's own error.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator

import torch
from torch import Tensor

from specrunner.core import tolerances
from specrunner.core.mismatches import (
    GRADIENT,
    Cause,
    Inaccurate,
    Inconclusive,
    OtherFunction,
    Part,
    ValuesDiffer,
    WithinRounding,
)
from specrunner.core.tolerances import UNWRITTEN, RoundingLimits, epsilon, least_precise
from specrunner.core.wording import listed
from specrunner.runtime.accuracy import Accuracy, measure
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.noise import Noise, NoiseSampler, breaking_ties, keeping_ties, size_of
from specrunner.runtime.reruns import Computation, Rerun, Results, fits
from specrunner.runtime.tensors import is_inexact, name_of, widened
from specrunner.runtime.tf32 import uses_tf32

_THOROUGH_SAMPLES = 8
_MOST_NOISE = 0.05
_FLOAT64 = tolerances.CLOSE.bounds("float64", UNWRITTEN)


def allow_for_rounding(
    comparison: Comparison,
    op: Computation,
    reference: Computation | None,
    *,
    both_under_test: bool = False,
    dtypes: Iterable[str] = (),
) -> None:
    """Clears the comparison's mismatches if rounding explains them, and else gives it their cause.

    `reference` is `None` for numbers that cannot be computed again, such as a snapshot's. `both_under_test`
    says that the reference is the op too. `dtypes` are those that the reference computes in, if others.
    """
    found = [each for each in comparison.mismatches if isinstance(each, ValuesDiffer)]
    if not found or len(found) < len(comparison.mismatches):
        return
    outcome = _explain(_Sides(comparison, op, reference, tuple(dtypes)), both_under_test)
    if outcome is None:
        return
    if any(each.bounds.written != UNWRITTEN for each in found):
        # A written tolerance is taken as it is, so the answer only decides on the advice.
        is_small = isinstance(outcome, WithinRounding)
        comparison.mismatches[:] = [dataclasses.replace(each, is_small=is_small) for each in found]
    elif isinstance(outcome, WithinRounding):
        comparison.mismatches.clear()
        comparison.notes += outcome.notes()
        comparison.data["rounding"] = outcome.to_json()
    else:
        found.sort(key=lambda each: each.part != outcome.part)
        comparison.mismatches[:] = [dataclasses.replace(each, is_small=False) for each in found]
        comparison.cause = outcome


def _explain(sides: _Sides, both_under_test: bool) -> WithinRounding | Cause | None:
    """`None` when the questions cannot be asked."""
    if not all(map(sides.can_be_rounding, sides.differing)):
        return None
    sides.run_in_float64()
    ours, theirs = sides.wide
    not_unique: list[Part] = []
    if ours and theirs and (differing := _differing_in_float64(sides, ours, theirs)):
        not_unique = _not_unique(sides, ours, theirs, differing)
        for part, mismatch in differing.items():
            if part not in not_unique:
                return OtherFunction(part, None if sides.is_float64 else mismatch)
    rerun = theirs or ours or sides.usable((sides.reference or sides.op).in_own_dtype)
    outcome = _AccuracyTest(sides, rerun, both_under_test).outcome() if rerun else None
    if isinstance(outcome, WithinRounding) and not_unique:
        return dataclasses.replace(outcome, not_unique=listed([p.prefix + p.name for p in not_unique]))
    return outcome


class _Sides:
    """What the comparison saw of the op and of the reference, and their runs in float64."""

    def __init__(
        self, comparison: Comparison, op: Computation, reference: Computation | None, dtypes: tuple[str, ...]
    ) -> None:
        self.comparison, self.op, self.reference = comparison, op, reference
        self.differing = [each.part for each in comparison.mismatches]
        parts = (*self.differing, *comparison.pairs)
        self.pairs = {part: comparison.pairs[part] for part in parts if comparison.pairs[part][0].numel()}
        setup = op.subject.setup
        self.dtype = least_precise(setup.dtype, setup.settings.autocast or setup.dtype, *dtypes)
        if self.dtype == "float32" and any(uses_tf32(each) for each in (op, reference) if each):
            self.dtype = "tf32"
        inputs = [name_of(tensor.dtype) for tensor in op.subject.arguments.tensors().values()]
        self.is_float64 = epsilon(least_precise(self.dtype, *inputs)) <= epsilon("float64")
        self.wide: tuple[Rerun | None, Rerun | None] = None, None
        self.has_float32_inside = False

    def can_be_rounding(self, part: Part) -> bool:
        """Rounding never makes a NaN or an infinity. And no limits are known for float8."""
        actual, expected = map(widened, self.pairs[part])
        is_same = (actual == expected) | (actual.isnan() & expected.isnan() & self.comparison.nan_equals_nan)
        return bool((actual.isfinite() | is_same).all()) and self.dtype_of(part) in tolerances.EPSILON

    def dtype_of(self, *parts: Part) -> str:
        """The dtype whose rounding these results are judged by."""
        results = (name_of(each.dtype) for part in parts for each in self.pairs[part])
        return least_precise(self.dtype, *["float32"] * self.has_float32_inside, *results)

    def usable(self, rerun: Rerun | None) -> Rerun | None:
        """The rerun, if it gives all the results that were compared."""
        return (
            rerun if rerun and fits(rerun.results, {p: pair[0] for p, pair in self.pairs.items()}) else None
        )

    def run_in_float64(self) -> None:
        """A compiled kernel may take float64 and compute in float32, which counts as refusing it."""
        ours = self.usable(self.op.in_float64)
        theirs = self.usable(self.reference.in_float64) if self.reference else None
        if ours and theirs and self._is_broken_in_float64(ours, theirs):
            ours = None
        self.wide = ours, theirs
        self.has_float32_inside = any(each and torch.float32 in each.narrow_dtypes for each in self.wide)
        if not ours or not theirs or any(_jumps(ours.results[p], theirs.results[p]) for p in self.differing):
            return
        narrow = [any(_holds_float32(each.results[p]) for p in self.differing) for each in (ours, theirs)]
        if narrow[0] != narrow[1]:
            self.has_float32_inside = True
            self.wide = (None, theirs) if narrow[0] else (ours, None)

    def _is_broken_in_float64(self, ours: Rerun, theirs: Rerun) -> bool:
        """Whether a result is right in the case's dtype, but far off in float64."""
        return not self.is_float64 and any(
            _jumps(theirs.results[part], ours.results[part], 0.25)
            and not _jumps(theirs.results[part], widened(actual), 0.05)
            for part, (actual, _) in self.pairs.items()
            if part not in self.differing
        )

    def compared(self, ours: Results, theirs: Results) -> dict[Part, ValuesDiffer]:
        """Where two runs in float64 are outside its default tolerance."""
        found = Comparison(lambda *_: _FLOAT64, self.comparison.other, nan_equals_nan=True)
        found.add_all({part: ours[part] for part in self.pairs}, theirs)
        return {each.part: each for each in found.mismatches if isinstance(each, ValuesDiffer)}


def _holds_float32(result: Tensor) -> bool:
    """Whether it uses all the digits of float32 and no more. Round numbers use none of the last."""
    entries = torch.real(result).nan_to_num(0, 0, 0)
    uses_last_digits = (entries.frexp().mantissa * 2**16).frac() != 0
    return bool((entries.float().double() == entries).all()) and int(uses_last_digits.sum()) >= 4


def _jumps(before: Tensor, after: Tensor, share: float = 1e-4) -> bool:
    """Whether some entry moved by more than this share of the largest."""
    change = (after - before).abs().nan_to_num(0, 0)
    return float(change.max()) > share * float(before.abs().nan_to_num(0, 0).max()) + _FLOAT64.atol


def _differing_in_float64(sides: _Sides, ours: Rerun, theirs: Rerun) -> dict[Part, ValuesDiffer]:
    if not (differing := sides.compared(ours.results, theirs.results)):
        return {}
    if not sides.is_float64 and theirs.has_structured_inputs:
        # Two formulas may agree only for a true rotation, say, which a rounded one is not.
        first, second = (each.attempt(unrounded=True) for each in (ours, theirs))
        if first and second and not sides.compared(first, second):
            return {}
    # Constants such as a table of frequencies are made in float32, before they can be widened.
    dtype = "float64" if sides.is_float64 and not sides.has_float32_inside else "float32"
    limits = tolerances.limits_for_same_function(dtype)
    noise = NoiseSampler(theirs, differing, dtype).take(3)

    def is_noise(part: Part) -> bool:
        exact = theirs.results[part]
        found = measure(ours.results[part], exact, None, noise[part], limits, _FLOAT64.atol)
        # At a tie, a perturbation's jump can look like noise that is large enough to hide anything.
        is_small = found.could_miss < _MOST_NOISE or size_of(exact) < _FLOAT64.atol
        return differing[part].passing_atol < math.inf and found.passes and is_small

    return {part: mismatch for part, mismatch in differing.items() if not is_noise(part)}


def _not_unique(sides: _Sides, ours: Rerun, theirs: Rerun, parts: Collection[Part]) -> list[Part]:
    """Those that have several right answers here: at a tie, at a kink, or for a singular matrix.

    The reference's result then jumps when random inputs move by next to nothing. Inputs that the author
    wrote stay as they are, since they may be there to test just that point.
    """
    exact = theirs.results
    up, down = (theirs.attempt(breaking_ties(size)) or exact for size in (1, -1))
    jumping = [
        part
        for part in parts
        if _jumps(exact[part], up[part]) or _jumps(exact[part], down[part])
        if bool((ours.results[part].isfinite() | ~exact[part].isfinite()).all())
    ]
    if not jumping or not (moved := ours.attempt(breaking_ties(1))):
        return []
    if _miscounts_ties(ours, theirs, jumping):
        return []
    still, further = sides.compared(moved, up), theirs.attempt(breaking_ties(2)) or up
    return [part for part in jumping if part not in still or _jumps(up[part], further[part])]


def _miscounts_ties(ours: Rerun, theirs: Rerun, parts: Collection[Part]) -> bool:
    """Tied entries may share a gradient in any way, but their shares must add up.

    Scaling the inputs keeps every tie, so all right gradients give the same derivative in that direction.
    """
    inputs = {
        part: tensor
        for part in parts
        if part.phrase == GRADIENT and (tensor := ours.drawn(part.name)) is not None
    }
    if not inputs or len(inputs) < len(parts):
        return False
    for size in (1, -1):
        scaled = theirs.attempt(keeping_ties(size))
        if not scaled or any(_jumps(theirs.results[part], scaled[part]) for part in parts):
            return False
    terms = [((ours.results[part] - theirs.results[part]).conj() * x).real for part, x in inputs.items()]
    return (
        abs(sum(float(each.sum()) for each in terms))
        > 1e-3 * sum(float(each.abs().sum()) for each in terms) + _FLOAT64.atol
    )


class _AccuracyTest:
    """Sets each side's error beside the noise that `rerun` shows."""

    def __init__(self, sides: _Sides, rerun: Rerun, both_under_test: bool) -> None:
        self.sides, self.rerun = sides, rerun
        ours, theirs = sides.wide
        self.is_confirmed = bool(ours and theirs)
        self.dtype = sides.dtype_of(*sides.differing)
        casts = set(ours.narrow_dtypes if ours else ())
        casts -= theirs.narrow_dtypes if theirs and not both_under_test else set()
        narrowest = least_precise(self.dtype, *map(name_of, casts))
        self.detour = None if narrowest == self.dtype else narrowest
        # A side that ran in float64 is measured against itself, so only its accuracy is in question.
        self.limits = [
            tolerances.limits_for_accuracy(self.dtype, is_lenient=is_lenient)
            for is_lenient in (bool(ours and not self.detour), bool(theirs))
        ]
        # Without float64, the reference may be the kernel that is wrong.
        self.judges_both = both_under_test or not theirs
        self.results = [{part: widened(pair[side]) for part, pair in sides.pairs.items()} for side in (0, 1)]
        self.exact = [(each or rerun).results if rerun.is_wide else self.results[1] for each in sides.wide]

    def outcome(self) -> WithinRounding | Cause | None:
        """Takes more samples of the noise before it gives a failure, so that a pass costs few runs."""
        sides = self.sides
        sampler = NoiseSampler(self.rerun, sides.pairs, self.dtype)
        # Inputs that the author wrote may be there to test just such a point as the half that `round` gets.
        may_jump = self.rerun.has_random_values
        is_large = min(self.results[0][part].numel() for part in sides.differing) >= 256
        outcome = self._judged(sampler.take(1 if is_large else 3), allow_jumps=False)
        if not isinstance(outcome, WithinRounding):
            if self.is_confirmed:
                sampler.allow_for_saved_tensors()
            if self.is_confirmed and epsilon(self.dtype) <= epsilon("float32"):
                sampler.allow_for_normwise_rounding()
            if self.judges_both and (ours := sides.wide[0]) and ours is not self.rerun:
                sampler.allow_for(NoiseSampler(ours, sides.pairs, self.dtype).take(3))
            outcome = self._judged(sampler.take(_THOROUGH_SAMPLES), allow_jumps=may_jump)
        if isinstance(outcome, Inaccurate) and outcome.place and (own := sides.wide[bool(outcome.side)]):
            sampler.allow_for_intermediates(own)
            outcome = self._judged(sampler.noise, allow_jumps=may_jump)
        if not isinstance(outcome, WithinRounding):
            return outcome
        # An op whose results change from call to call would have had that counted as noise.
        again, share = (
            self.rerun.attempt(),
            1e-4 if self.rerun.is_wide else max(8 * epsilon(self.dtype), 1e-4),
        )
        if not again or any(_jumps(self.rerun.results[part], again[part], share) for part in sides.pairs):
            return None
        if not self.is_confirmed and outcome.could_miss > tolerances.MOST_THAT_MAY_BE_MISSED:
            return Inconclusive(outcome.least_certain, self.dtype, outcome.could_miss)
        return outcome

    def _judged(self, noise: dict[Part, Noise], *, allow_jumps: bool) -> WithinRounding | Cause:
        measured = dict(self._measured(0, self.limits[0], noise, allow_jumps))
        limits = self.limits[1] if self.judges_both else self.limits[1].for_reference()
        for side, results in enumerate((measured.items(), self._measured(1, limits, noise, allow_jumps))):
            for part, found in results:
                if found.passes:
                    continue
                if side and not self.judges_both:
                    return Inconclusive(part, self.dtype, None)
                figures = (found.roundings, found.limit, found.place, found.factor)
                other = self.sides.comparison.other if side else None
                return Inaccurate(part, self.dtype, *figures, other, self.detour, self.is_confirmed)
        worst = max(measured, key=lambda part: measured[part].roundings)
        blurred = max(measured, key=lambda part: measured[part].could_miss)
        is_inside = self.sides.has_float32_inside and self.dtype == "float32" != self.sides.dtype
        missed = (blurred, measured[blurred].could_miss, self.is_confirmed)
        return WithinRounding(
            worst, self.dtype, measured[worst].roundings, *missed, "float32" if is_inside else None
        )

    def _measured(
        self, side: int, limits: RoundingLimits, noise: dict[Part, Noise], allow_jumps: bool
    ) -> Iterator[tuple[Part, Accuracy]]:
        for part, pair in self.sides.pairs.items():
            result, exact = self.results[side][part], self.exact[side][part]
            is_differing = part in self.sides.differing
            if not is_inexact(pair[side].dtype):
                is_right = (result == exact) | ((noise[part].jumps > 0) & allow_jumps)
                if is_differing:
                    yield part, Accuracy(0.0 if bool(is_right.all()) else math.inf, 0.0, 0.0)
            elif not torch.equal(result.isfinite(), exact.isfinite()):
                if is_differing:
                    yield part, Accuracy(math.inf, 0.0, 0.0)
            elif is_differing or not side:
                baseline = self.results[1 - side][part] - self.exact[1 - side][part]
                bounds = self.sides.comparison.bounds(*(each.dtype for each in pair))
                floor = bounds.atol if bounds.written == UNWRITTEN else 0.0
                found = measure(result, exact, baseline, noise[part], limits, floor, allow_jumps=allow_jumps)
                # The default tolerance has accepted the size of its error, but is blind to a small factor.
                if is_differing or found.factor is not None:
                    yield part, found
