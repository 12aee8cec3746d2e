"""Runs the stages of the gradient check in order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from specrunner.gradients import contracts, outcomes
from specrunner.gradients.aligned import AlignedProbes
from specrunner.gradients.budget import Budget, OutOfTime
from specrunner.gradients.coordinates import Vector, one_hot
from specrunner.gradients.diagnosis import diagnose
from specrunner.gradients.error_maps import draw_error_maps
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.forward_mode import check_forward_mode, refusal_of_forward_mode
from specrunner.gradients.full_jacobian import check_full_jacobian, is_affordable, is_small, is_tiny
from specrunner.gradients.function import (
    FlatFunction,
    Forward,
    dense,
    is_variable,
)
from specrunner.gradients.interface import (
    EntryTolerance,
    Function,
    GradientResult,
    Operand,
    Settings,
    Strided,
)
from specrunner.gradients.kinks import on_same_stair, smooth_piece
from specrunner.gradients.large_jacobian import check_large_jacobian
from specrunner.gradients.linearization import Evaluate, Linearization, differentiate, entry_scale
from specrunner.gradients.modules import ModuleFunction
from specrunner.gradients.outcomes import (
    SMALL_ERRORS,
    Agreement,
    Failure,
    HiddenByNoise,
    NoVerdict,
    Outcome,
    Unrepeatable,
    WrongEntry,
    gradient_for,
    quoted_names,
)
from specrunner.gradients.precision import Float64Comparison, dtypes_of, float64_reference
from specrunner.gradients.projections import STEP, check_projections
from specrunner.gradients.strides import copy_with, strides_to_keep
from specrunner.gradients.with_torch import check_with_torch
from specrunner.runtime.tensors import is_inexact

_NOT_TWICE = (
    "A backward can only be differentiated if it is not `once_differentiable`, and works from the inputs and "
    "outputs given to `save_for_backward`."
)
_ALL_ZERO = (
    "The Jacobian is all zero at these inputs, so a backward that returns only zeros would pass too. "
    "If the op has a slope elsewhere, choose inputs there."
)


def check_gradients(function: Function, operands: Sequence[Operand], settings: Settings) -> GradientResult:
    """Checks the function's backward against finite differences.

    An exception from the plain forward or backward at the given point is the caller's to report.
    """
    with _probing():
        if settings.method != "auto" and any(map(is_variable, operands)):
            return check_with_torch(function, operands, settings, second=False)
        return _GradientCheck(function, operands, settings).run()


def check_second_gradients(
    function: Function,
    operands: Sequence[Operand],
    settings: Settings,
    incoming: Sequence[Tensor] | None = None,
) -> GradientResult:
    """Checks the backward's own backward, at random incoming gradients unless some are given."""
    with _probing():
        if settings.method != "auto" and any(map(is_variable, operands)):
            return check_with_torch(function, operands, settings, second=True)
        first = _GradientCheck(function, operands, settings)
        point = first.linearize()
        if not isinstance(point, Linearization):
            return first.report(point)
        if failure := contracts.check_finite(point, point.vjp(point.draw_u())):
            return first.report(failure)
        first.function.random_state.restore()
        result = _GradientCheck(*backward_of(point, incoming), settings, second=True).run()
        details = (*result.details, _NOT_TWICE) if result.pattern == "missing" else result.details
        return replace(result, details=details, notes=tuple(dict.fromkeys((*first.notes, *result.notes))))


@contextmanager
def _probing() -> Iterator[None]:
    # Steps outside the domain are expected, and the NaNs that they give are handled where they arise.
    with torch.enable_grad(), np.errstate(all="ignore"):
        yield


class _GradientCheck:
    """One run of the check, from the first forward to the result."""

    def __init__(
        self, wrapped: Function, operands: Sequence[Operand], settings: Settings, *, second: bool = False
    ) -> None:
        self.budget = Budget(settings.deadlines)
        self.function = FlatFunction(
            wrapped, operands, settings.seed + second, self.budget, second_order=second
        )
        self.settings = settings
        self.notes: list[str] = []
        self.strided: Strided | None = None
        self.unreached: tuple[str, ...] = ()
        self.largest_entry = 0.0

    def run(self) -> GradientResult:
        try:
            return self.report(self._decide())
        except OutOfTime:
            return self.report(outcomes.out_of_time(self.budget))

    def _decide(self) -> Outcome:
        # A module may set itself up in its first call, and be the same function from then on.
        for _ in range(2):
            self.notes.clear()
            point = self.linearize()
            if not isinstance(point, Linearization):
                return point
            if not isinstance(outcome := self._examine(point), Unrepeatable):
                break
            self.function.adopt(point.forward)
        return outcome

    def linearize(self) -> Linearization | Failure | NoVerdict:
        """Makes the plain forward call, and chooses the outputs to check."""
        function = self.function
        if not function.n:
            return outcomes.NO_VARIABLES
        forward = self._first_forward()
        floating = {name: y for name, y in forward.outputs.items() if is_inexact(y.dtype) and y.numel()}
        if not floating:
            return outcomes.NO_OUTPUTS
        # A gradient that is cut off from the graph claims to be constant, and is held to that.
        cut_off = (
            [] if function.second_order else [name for name, y in floating.items() if not y.requires_grad]
        )
        if len(cut_off) == len(floating):
            return Failure(
                "missing",
                f"{self._all_gradients} is missing: every output is detached from the graph.",
                ("Look for detach(), item(), numpy(), no_grad, or a tensor that is built anew from values.",),
            )
        if cut_off:
            self.notes.append(f"Not checked, being cut off from the graph: {quoted_names(cut_off, 8)}.")
        function.choose_outputs({name: y for name, y in floating.items() if name not in cut_off})
        point = Linearization(function, function.x, forward)
        if function.pinned.size == function.n and not point.is_flat_at_infinity():
            return outcomes.NO_FINITE_INPUTS
        if np.isnan(point.y).any():
            return outcomes.outside_domain(point, np.flatnonzero(np.isnan(point.y)), "NaN")
        if point.infinite.size == point.m:
            return outcomes.outside_domain(point, point.infinite, "an infinite value")
        if point.infinite.size:
            self.notes.append(f"Not checked, being infinite: {point.infinite.size:,} of the output entries.")
        return point

    def _first_forward(self) -> Forward:
        function = self.function
        forward = function.call(function.leaves_at(function.x))
        # Reentrant checkpointing gives its parameters gradients only if an input needs one too.
        if not any(y.requires_grad for y in forward.outputs.values()) and function.track_constants():
            forward = function.call(function.leaves_at(function.x))
        if rewritten := function.rewritten_by(forward):
            function.rewritten = rewritten
            function.adopt(forward)
            forward = function.call(function.leaves_at(function.x))
            names = quoted_names([function.operands[i].name for i in rewritten])
            self.notes.append(f"The op changes {names} in place, so the check is for the changed values.")
        return forward

    def _examine(self, point: Linearization) -> Outcome:
        function, settings = self.function, self.settings
        dtypes = {block.dtype for block in function.variables + function.outputs}
        self.tolerance = tolerance = EntryTolerance.of(settings, dtypes)
        if not settings.linear:
            function.gradient_scale = contracts.scale_under_clipping(point)
        u = point.draw_u()
        gradient = point.vjp(u)
        self.unreached = tuple(block.name for block in function.variables if block in point.unreached)
        self.largest_entry = entry_scale(gradient, point.m)
        contract = contracts.check_scaling if settings.linear else contracts.check_repeatable
        if failure := contracts.check_finite(point, gradient):
            return failure
        if failure := contract(point, tolerance, u, gradient):
            return contracts.check_forward_repeats(point) or failure
        comparison = _Comparison(tolerance, settings)
        outcome = comparison.compare(point, u, gradient, forward_mode=settings.forward_ad)
        if not isinstance(outcome, Agreement):
            return outcome
        strided = contracts.check_strides(
            point, tolerance, u, gradient, lambda other: comparison.compare(other, u, other.vjp(u))
        )
        if strided.refusal:
            self.notes.append(f"Not checked with strided inputs, which the op refuses: {strided.refusal}")
        self.strided = strided.strided
        return strided.failure or outcome

    def report(self, outcome: Outcome) -> GradientResult:
        match outcome:
            case Agreement():
                result = self._passed(outcome)
            case WrongEntry():
                result = diagnose(outcome, self.tolerance)
            case Failure(pattern, headline, details, worst, factor):
                result = GradientResult(
                    "failed", headline, details, pattern=pattern, worst=worst, factor=factor
                )
            case NoVerdict(headline, details):
                result = GradientResult("undecided", headline, details)
        # The calls for the pictures are no part of the check.
        calls = replace(self.budget.calls)
        if isinstance(outcome, WrongEntry) and self.settings.error_maps:
            maps = draw_error_maps(outcome, self.tolerance, self.settings.deadlines.verdict)
            result = replace(result, error_maps=maps)
        return replace(
            result,
            notes=tuple(self.notes),
            calls=calls,
            unreached=self.unreached,
            strided=self.strided,
        )

    def _passed(self, agreement: Agreement) -> GradientResult:
        if agreement.floor == np.inf:
            self.notes.append("Some entries could not be checked, since the op jumps at these inputs.")
        elif agreement.floor > self.tolerance.atol:
            self.notes.append(
                f"An error below {agreement.floor:.2g} could go unseen, which is above "
                f"atol ({self.tolerance.atol:.2g}), because of {agreement.cause}."
            )
        if self.budget.was_cut_short and agreement.floor > self.tolerance.atol:
            self.notes.append(
                "The op is slow, so the check stopped early. A longer `timeout` lets it see more."
            )
        # What rounding leaves of a zero, as in the sum of a softmax, is below the floor.
        all_zero = not self.largest_entry or self.largest_entry <= agreement.floor <= self.tolerance.atol
        # The second derivative of a linear op is zero, and there is nothing odd about that.
        if all_zero and not self.function.second_order:
            self.notes.append(_ALL_ZERO)
        headline = f"{self._all_gradients} is right."
        return GradientResult("passed", headline, floor=float(agreement.floor), all_zero=bool(all_zero))

    @property
    def _all_gradients(self) -> str:
        return gradient_for(self.function, *(block.name for block in self.function.variables))


@dataclass(frozen=True)
class _Comparison:
    """Compares the derivatives at a point with finite differences, by the cheapest stage that decides."""

    tolerance: EntryTolerance
    settings: Settings

    def compare(
        self, point: Linearization, u: Vector, gradient: Vector, *, forward_mode: bool = False
    ) -> Outcome:
        """Starts from a probe u and its gradient, which the caller already has."""
        outcome: Outcome | None = self._project(point, u, gradient)
        reference, dtype = None, torch.float64
        if outcome is None:
            if unrepeatable := contracts.check_forward_repeats(point):
                return unrepeatable
            dtypes = dtypes_of(point)
            dtype = dtypes.narrowest
            reference = None if dtype == torch.float64 else float64_reference(point, dtypes)
            outcome = self._through_float64(point, reference, dtype, u) if reference else None
        if outcome is None:
            reference, outcome = None, self._examine(point, u, gradient)
        if forward_mode and isinstance(outcome, Agreement):
            return self._forward_mode(point, reference, dtype) or outcome
        return outcome

    @property
    def _step(self) -> float:
        return self.settings.eps or STEP

    def _project(self, point: Linearization, u: Vector, gradient: Vector) -> Agreement | None:
        return check_projections(point, point.value, self.tolerance, self._step, u, gradient)

    def _examine(self, point: Linearization, u: Vector, gradient: Vector) -> Outcome:
        if failure := contracts.check_finite(point, gradient):
            return failure
        # Projections give a slow op some floor early, whereas the whole Jacobian gives none until it ends.
        is_whole = is_small(point) and (is_tiny(point) or not point.function.budget.is_slow)
        smooth = None if is_whole else smooth_piece(point)
        if not is_whole and (agreement := self._project_again(point, smooth, u, gradient)):
            return agreement
        compare = self._compare_whole if is_whole else self._compare_weighted
        outcome = compare(FiniteDifferences.around(point, smooth))
        if isinstance(outcome, WrongEntry) and point.function.is_double and (stair := on_same_stair(point)):
            again = compare(FiniteDifferences.around(stair))
            outcome = outcome if isinstance(again, NoVerdict) or self._is_coarse(again) else again
        # Agreement on random probes shows linearity by itself, but agreement on single entries does not.
        if self.settings.linear and not isinstance(outcome, WrongEntry):
            return contracts.check_additive(point, self.tolerance, u, gradient) or outcome
        return outcome

    def _project_again(
        self, point: Linearization, smooth: Evaluate | None, u: Vector, gradient: Vector
    ) -> Agreement | None:
        """Projects without the kinks, and then without the curvature too."""
        tolerance, step = self.tolerance, self._step
        if smooth and (agreement := check_projections(point, smooth, tolerance, step, u, gradient)):
            return agreement
        return check_projections(point, smooth or point.value, tolerance, step, u, gradient, extrapolate=True)

    def _compare_whole(self, differences: FiniteDifferences) -> Outcome:
        return self._with_sums(differences, check_full_jacobian(differences, self.tolerance, self._step))

    def _compare_weighted(self, differences: FiniteDifferences) -> Outcome:
        point = differences.point
        by_entries = check_large_jacobian(differences, self.tolerance, self._step)
        outcome = self._with_sums(differences, by_entries)
        if isinstance(outcome, Failure):
            return outcome
        if (_is_unsettled(by_entries) and is_affordable(point)) or (
            self._is_coarse(outcome) and is_small(point)
        ):
            with point.function.budget.refining(required=isinstance(outcome, NoVerdict)):
                is_real = differences.evaluate == point.value
                return self._compare_whole(differences if is_real else FiniteDifferences.around(point))
        return outcome

    def _with_sums(self, differences: FiniteDifferences, outcome: Outcome) -> Outcome:
        """Adds what aligned probes show, where a narrow dtype has kept single entries from being seen."""
        is_open = isinstance(outcome, NoVerdict) or self._is_coarse(outcome)
        if differences.point.function.is_double or not is_open:
            return outcome
        probes = AlignedProbes(differences, self.tolerance)
        if failure := probes.run():
            return failure
        if isinstance(outcome, HiddenByNoise) and probes.saw_everything and outcome.floor < np.inf:
            return Agreement(outcome.floor, "rounding in the op, which left only sums of entries to compare")
        return outcome

    def _is_coarse(self, outcome: Outcome) -> bool:
        return isinstance(outcome, Agreement) and outcome.floor > self.tolerance.atol

    def _through_float64(
        self, point: Linearization, reference: Linearization, dtype: torch.dtype, u: Vector
    ) -> Outcome | None:
        """Returns None if only the reference goes wrong, which says nothing about the real function."""
        gradient = reference.vjp(u)
        outcome = self._project(reference, u, gradient) or self._examine(reference, u, gradient)
        if isinstance(outcome, Agreement):
            rounded = Float64Comparison(point, reference, self.tolerance, dtype).run()
            return rounded if isinstance(rounded, Failure) or rounded.floor > outcome.floor else outcome
        if isinstance(outcome, WrongEntry) and not outcome.beside:
            real = point.vjp(one_hot(point.m, outcome.row))[outcome.column]
            off = abs(outcome.analytic - outcome.numeric) - outcome.spread
            return None if abs(real - outcome.numeric) - outcome.spread < off / 10 else outcome
        return None if isinstance(outcome, Failure) and outcome.pattern in ("nan", "infinite") else outcome

    def _forward_mode(
        self, point: Linearization, reference: Linearization | None, dtype: torch.dtype
    ) -> Failure | None:
        if refusal := refusal_of_forward_mode(point):
            return refusal
        if reference is None or refusal_of_forward_mode(reference):
            return check_forward_mode(point, self.tolerance)
        if failure := check_forward_mode(reference, self.tolerance):
            return failure
        rounded = Float64Comparison(point, reference, self.tolerance, dtype, forward=True).run()
        return rounded if isinstance(rounded, Failure) else None


def _is_unsettled(outcome: Outcome) -> bool:
    return isinstance(outcome, NoVerdict) or (
        isinstance(outcome, Agreement) and outcome.cause == SMALL_ERRORS
    )


def backward_of(
    point: Linearization, incoming: Sequence[Tensor] | None = None
) -> tuple[Function, list[Operand]]:
    """Returns the backward as a function of the operands and incoming gradients, with its operands."""
    function = point.function
    count = len(function.operands)
    names = [block.name for block in function.outputs]
    positions = [i for i, operand in enumerate(function.operands) if is_variable(operand)]

    def backward(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        inputs = [tensors[i] for i in positions]
        # An op that works in place gets copies, so that the gradient is taken for what went in.
        pairs = zip(function.operands, tensors, strict=False)
        outputs = function.wrapped.bare([x if o.held else copy_with(x, strides_to_keep(x)) for o, x in pairs])
        roots = [dense(outputs[name]) for name in names]
        seeds = [u.to(y.dtype) for u, y in zip(tensors[count:], roots, strict=True)]
        gradients = differentiate(roots, inputs, seeds, graph=True)
        return {
            f"grad({function.operands[i].name})": torch.zeros_like(x) if gradient is None else gradient
            for i, x, gradient in zip(positions, inputs, gradients, strict=True)
        }

    if incoming is None:
        u = point.draw_u() / 2
        incoming = [block.build(u).requires_grad_() for block in function.outputs]
    extra = [Operand(f"incoming({n})", u, u.requires_grad) for n, u in zip(names, incoming, strict=True)]
    return ModuleFunction(backward, function.wrapped.slots), [*function.operands, *extra]
