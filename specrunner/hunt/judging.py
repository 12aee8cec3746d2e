"""Decides, in a worker, whether a variation on which a check did not pass says anything about the op."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from specrunner.core.checks import AGAINST_FLOAT64
from specrunner.core.findings import NotFinite, WrongGradient
from specrunner.core.hunts import REFUSED
from specrunner.core.mismatches import GRADIENT, Inaccurate, Mismatches, OtherFunction, Part, ValuesDiffer
from specrunner.core.results import INTERNAL_ERROR, Status, Verdict, passed
from specrunner.core.tolerances import UNWRITTEN, epsilon, least_precise
from specrunner.hunt.attempts import not_counted
from specrunner.hunt.costs import LimitCost, loops_over_long_axis, memory_limit
from specrunner.hunt.refusals import is_stated_limit
from specrunner.runtime.backward import Observation, observe
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, describe
from specrunner.runtime.float64 import limits_of
from specrunner.runtime.global_caches import without_global_caches
from specrunner.runtime.nested import leaves
from specrunner.runtime.noise import breaking_ties, size_of
from specrunner.runtime.reruns import Computation
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, dtype_named, is_inexact, widened
from specrunner.runtime.torch_internals import OperatorNames
from specrunner.runtime.trial import Trial, code_of, run_check

_HALVINGS = 16
_FACTORISATIONS = re.compile(r"svd|eig|qr|_lu(_|$)|solve|cholesky|inv(_ex|erse)?$|lstsq|det$|ldl|matrix_exp")
_MOST_LOST_TO_SIZE = 0.1
_STEPS = (1024, -1024, 128)
"""For `breaking_ties`. The first is a millionth of the inputs' size."""


def judge(trial: Trial) -> Verdict:
    """Runs the check on a variation. One that does not count, or that the op refuses, ends as a skip."""
    with memory_limit(trial):
        is_long = bool(trial.case.hunt and trial.case.hunt.is_long)
        if is_long and loops_over_long_axis(trial):
            return not_counted("The op loops over the long axis, which would take too long.")
        with LimitCost() if is_long else contextlib.nullcontext():
            verdict = run_check(trial)
        if verdict.status is Status.PASSED:
            return not_counted("An input is empty.") if _has_empty_input(trial) else verdict
        if verdict.kind == INTERNAL_ERROR:
            return dataclasses.replace(verdict, status=Status.SKIPPED)
        if verdict.status is not Status.FAILED:
            return not_counted(verdict.headline)
        try:
            if isinstance(trial.error, OpRaised):
                return _for_exception(trial, trial.error) or verdict
            return _for_failure(trial, verdict) or verdict
        except (BuildError, OpRaised) as error:
            return not_counted(_cause(error))


def try_reference(trial: Trial) -> Verdict:
    """Passes if the reference takes the variation, and gives results that the case's dtype can hold."""
    try:
        with memory_limit(trial):
            seen = code_of(trial.check).run_reference(trial)
    except (BuildError, OpRaised) as error:
        return not_counted(f"The reference does not take it: {_cause(error)}")
    if _largest(seen, allow_masks=True) < _most_to_compare(trial):
        return passed()
    return not_counted("The reference's results are not finite, or too large for the dtype.")


def _cause(error: BuildError | OpRaised) -> str:
    return describe(error.error) if isinstance(error, OpRaised) else error.headline


def _for_exception(trial: Trial, raised: OpRaised) -> Verdict | None:
    """`None` if it is a failure."""
    answer = try_reference(trial) if trial.check.manifest.has_reference else None
    if answer and answer.status is not Status.PASSED and "op" in trial.settings:
        return answer
    if is_stated_limit(trial, raised):
        return Verdict(Status.SKIPPED, describe(raised.error), kind=REFUSED)
    if answer:
        return None if answer.status is Status.PASSED else answer
    return _unless_finite(trial) if raised.is_in_backward else not_counted(describe(raised.error))


def _for_failure(trial: Trial, verdict: Verdict) -> Verdict | None:
    """`None` if the failure stands."""
    if trial.check.manifest.has_reference and (answer := try_reference(trial)).status is not Status.PASSED:
        return answer
    if isinstance(verdict.finding, Mismatches):
        return _for_mismatches(trial, verdict.finding)
    if _has_empty_input(trial):
        return not_counted("An input is empty.")
    if isinstance(verdict.finding, NotFinite):
        return not_counted("The true result is too large for the dtype.") if _overflows(trial) else None
    if isinstance(verdict.finding, WrongGradient):
        if _is_at_a_kink(trial):
            return not_counted("The op has a kink or a jump there, so no one gradient is right.")
        if _is_only_rounding(trial):
            return not_counted("The gradient is right in float64, and as accurate as its own dtype allows.")
    return None if trial.check.manifest.has_reference else _unless_finite(trial)


def _for_mismatches(trial: Trial, finding: Mismatches) -> Verdict | None:
    """`None` if the failure stands."""
    differing = [each for each in finding.found if isinstance(each, ValuesDiffer)]
    if any(each.largest >= _most_to_compare(trial) for each in differing):
        return not_counted("The expected results are not finite, or too large for the dtype.")
    if len(differing) == len(finding.found) and all(map(_outgrew_tolerance, differing)):
        return not_counted("The written tolerance is too tight for values of this size.")
    cause = finding.cause
    if (
        isinstance(cause, OtherFunction)
        and cause.in_float64
        and all(map(_is_minute, (cause.in_float64, *differing)))
    ):
        return not_counted("It differs no more than a kernel that computes in float32 inside may.")
    if isinstance(cause, Inaccurate) and (
        _is_excused(trial, cause, differing) or not _fails_on_other_draws(trial)
    ):
        return not_counted("It loses some precision, but no more than a right op may on such inputs.")
    if _differs_by_its_epsilon(trial):
        return not_counted("The op takes a constant from `torch.finfo`, which differs between dtypes.")
    return _unless_repeatable(trial)


def _is_at_a_kink(trial: Trial) -> bool:
    """Whether the gradients are finite, and the output's slope depends on the side or the length of a step.

    Where two kinks meet, as `max` and `min` do on a grey pixel, even autograd's own gradient lies outside the
    slopes.
    """
    subject = trial.subject()
    subject.move_off_constants()
    rerun = Computation(subject, lambda each: {Part("output"): each.forward()}).in_float64
    if not rerun or _largest(_observed(subject), allow_masks=True) == math.inf:
        return False
    moved = {size: results for size in _STEPS if (results := rerun.attempt(breaking_ties(size)))}
    for part, start in rerun.results.items() if len(moved) == len(_STEPS) else ():
        first, *others = ((results[part] - start) * (_STEPS[0] / size) for size, results in moved.items())
        floor = 1e-3 * size_of(first) + 1e-9 * (size_of(start) + 1)
        if any(((each - first).abs() > 0.1 * first.abs() + floor).any() for each in others):
            return True
    return False


def _is_only_rounding(trial: Trial) -> bool:
    """Rounding can be all that is left of a gradient that cancels, such as a norm's over one entry."""
    if epsilon(trial.setup.dtype) <= epsilon("float64"):
        return False
    wide = dataclasses.replace(trial, setup=dataclasses.replace(trial.setup, dtype="float64"), subjects=[])
    compared = dataclasses.replace(
        trial, case=dataclasses.replace(trial.case, check=AGAINST_FLOAT64), subjects=[]
    )
    return run_check(wide).status is Status.PASSED and not judge(compared).status.is_bad


def _differs_by_its_epsilon(trial: Trial) -> bool:
    """Whether the op agrees with itself in another dtype, once `torch.finfo` tells both runs the same."""
    if "op" in trial.settings or "dtype" not in trial.settings:
        return False
    with limits_of(dtype_named(least_precise(trial.setup.dtype, trial.settings["dtype"]))) as asked:
        trial.subject().forward()
        return bool(asked) and run_check(dataclasses.replace(trial, subjects=[])).status is Status.PASSED


def _is_minute(mismatch: ValuesDiffer) -> bool:
    return mismatch.passing_atol < 1e-4 * max(mismatch.largest, 1)


def _is_excused(trial: Trial, cause: Inaccurate, differing: Sequence[ValuesDiffer]) -> bool:
    """On extreme inputs, right algorithms lose more digits than the limits for ordinary ones allow.

    float32 and float64 have digits to spare, so there a hunt reports only a large loss that nothing explains.
    """
    if epsilon(cause.dtype) > epsilon("float32") or not cause.is_confirmed or cause.detour:
        return False
    if cause.factor is not None:
        is_slight = abs(cause.factor - 1) < 4 * epsilon(cause.dtype) ** 0.5
    else:
        is_slight = cause.roundings < 16 * cause.limit
    # Among many kinks, rounding puts a few on their other side.
    first = differing[0]
    if is_slight or (first.part.phrase == GRADIENT and first.wrong < first.total / 100) or _factorises(trial):
        return True
    is_only_gradients = all(each.part.phrase == GRADIENT for each in differing)
    return is_only_gradients and (_is_lost_to_size(trial, cause, differing) or _is_at_a_kink(trial))


def _is_lost_to_size(trial: Trial, cause: Inaccurate, differing: Sequence[ValuesDiffer]) -> bool:
    """Whether a gradient's relative error is only in proportion to the size of the op's values.

    A backward may well compute `exp(x - saved_logsumexp)`, and float32 holds 10,000 to three decimals. A
    variance that is taken in one pass loses in proportion to the square of the size, and is still reported.
    """
    subject = trial.subject()
    seen = observe(subject, subject.forward(), backward=True)
    values = Observation((subject.arguments.named, seen.output), {})
    share = min(16 * epsilon(cause.dtype) * _largest(values, allow_masks=True), _MOST_LOST_TO_SIZE)
    # A gradient that cancels to zero is a sum of terms as large as the other gradients.
    overall = _largest(Observation(None, seen.gradients))
    return all(
        each.passing_atol < share * (overall if each.largest < 1e-6 * overall < math.inf else each.largest)
        for each in differing
    )


def _factorises(trial: Trial) -> bool:
    """The signs of singular vectors are arbitrary, and a varied matrix is often nearly singular."""
    subject = trial.subject()
    with OperatorNames() as operators:
        subject.forward()
    return any(map(_FACTORISATIONS.search, operators.names))


def _fails_on_other_draws(trial: Trial) -> bool:
    """The test of accuracy is statistical, and among many variations one may fail it by chance."""
    others = (dataclasses.replace(trial, draw=trial.draw + step, subjects=[]) for step in (1, 2))
    return all(run_check(each).status is Status.FAILED for each in others)


def _outgrew_tolerance(mismatch: ValuesDiffer) -> bool:
    """A tolerance was written for the written inputs. Larger results and longer sums round more."""
    bounds = mismatch.bounds
    is_scaled = mismatch.passing_atol <= bounds.atol * mismatch.largest
    return bounds.written != UNWRITTEN and (mismatch.is_small or is_scaled)


def _unless_finite(trial: Trial) -> Verdict | None:
    subject = trial.subject()
    seen = observe(subject, subject.forward(), backward=False)
    return None if _largest(seen, allow_masks=True) < math.inf else not_counted("The output is not finite.")


def _unless_repeatable(trial: Trial) -> Verdict | None:
    """Another layout draws other random numbers, and an op may be meant to remember its earlier calls."""
    stress = trial.settings.get("stress", {})
    has_layouts = "layout" in trial.settings
    if not has_layouts and not stress.keys() & {"after", "two_forwards"}:
        return None
    if "after" in stress and _draws_only_at_first(trial):
        return not_counted("The op draws random numbers at its first call, and keeps them.")
    subject = trial.subject()
    with subject.restoring_state():
        first = observe(subject, subject.forward(), backward=False)
    if subject.has_drawn() and has_layouts:
        return not_counted("The op draws random numbers, which depend on the layout.")
    comparison = Comparison(trial.bounds, nan_equals_nan=True)
    if not has_layouts:
        comparison.add("output", subject.forward(), first.output)
    return not_counted("The op gives another result at each call.") if comparison.mismatches else None


def _draws_only_at_first(trial: Trial) -> bool:
    subject, drawn = trial.subject(), []
    with without_global_caches():
        for _ in range(2):
            subject.forward()
            drawn.append(subject.has_drawn())
    return drawn == [True, False]


def _overflows(trial: Trial) -> bool:
    """Whether results are not finite because the true ones are huge or infinite.

    Where even float64 overflows, the inputs are halved until it does not. `exp` is then still huge, while a
    softmax that forgot to subtract its maximum is not.
    """
    subject = trial.subject()
    with contextlib.suppress(BuildError, OpRaised):
        wide = subject.rebuilt(wide=True)
        wide.forward()
        subject = wide
    first = _observed(subject)
    if (largest := _largest(first)) < math.inf:
        return largest >= _most(trial)
    for _ in range(_HALVINGS):
        for tensor in subject.arguments.tensors().values():
            if is_inexact(tensor.dtype):
                tensor.detach().mul_(0.5)
        if (largest := _largest(_observed(subject))) < math.inf:
            return bool(largest > torch.finfo(dtype_named(subject.setup.dtype)).max ** 0.2)
    # At a pole, such as that of 1 / x, the true result is infinite. It is never NaN.
    return not next(each for each in _entries(first) if not each.isfinite().all()).isnan().any()


def _observed(subject: Subject) -> Observation:
    seen = observe(subject, subject.forward(), backward=False)
    if _largest(seen) == math.inf:
        return seen
    try:
        return observe(subject, subject.forward(), backward=True)
    except OpRaised:
        return seen


def _entries(seen: Observation) -> Iterator[Tensor]:
    found = (as_entries(leaf) for part, value in seen.parts().items() for _, leaf in leaves(value, part.name))
    return (widened(each) for each in found if each is not None and each.numel() and is_inexact(each.dtype))


def _largest(seen: Observation, *, allow_masks: bool = False) -> float:
    """Infinite if an entry is not finite. With `allow_masks`, -inf is left out, as in masked logits."""
    entries = (each.masked_fill(each == -math.inf, 0) if allow_masks else each for each in _entries(seen))
    return max((float(each.abs().nan_to_num(math.inf, math.inf).max()) for each in entries), default=0.0)


def _most(trial: Trial) -> float:
    """Half the largest number of the case's dtype, since rounding may carry a result that is near it over."""
    setup = trial.setup
    names = (setup.dtype, setup.settings.autocast, trial.settings.get("dtype"))
    dtype = dtype_named(least_precise(*filter(None, names)))
    return float(torch.finfo(dtype).max) / 2 if is_inexact(dtype) else math.inf


def _most_to_compare(trial: Trial) -> float:
    """No op is expected to guard against results of 1e19, whose squares overflow in float32."""
    most = _most(trial)
    return most if most < torch.finfo(torch.float16).max else math.sqrt(most)


def _has_empty_input(trial: Trial) -> bool:
    return any(
        not each.numel() for subject in trial.subjects[:1] for each in subject.arguments.tensors().values()
    )
