"""Decides, in a worker, whether a variation on which a check did not pass says anything about the op."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import math
import re
import resource
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

import psutil
import torch
from torch import Tensor

from specrunner.core.checks import AGAINST_FLOAT64
from specrunner.core.findings import NotFinite, WrongGradient
from specrunner.core.hunts import MOST_ENTRIES, REFUSED
from specrunner.core.mismatches import GRADIENT, Inaccurate, Mismatches, OtherFunction, ValuesDiffer
from specrunner.core.results import Status, Verdict, passed
from specrunner.core.tolerances import UNWRITTEN, epsilon, least_precise
from specrunner.hunt.attempts import not_counted
from specrunner.runtime.backward import Observation, observe
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, OpRaised, describe, is_plumbing, message_of
from specrunner.runtime.nested import leaves
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, dtype_named, is_inexact, widened
from specrunner.runtime.torch_internals import Interceptor, OperatorNames
from specrunner.runtime.trial import Trial, code_of, run_check

MEMORY_ALLOWANCE = 2**31
"""How many bytes a variation on a CPU may allocate, beyond the most that its worker had used before."""
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_HALVINGS = 16
_FACTORISATIONS = re.compile(r"svd|eig|qr|_lu(_|$)|solve|cholesky|inv(_ex|erse)?$|lstsq|det$|ldl|matrix_exp")
_MOST_OPERATORS = 6000


def judge(trial: Trial) -> Verdict:
    """Runs the check on a variation. One that does not count, or that the op refuses, ends as a skip."""
    with _memory_limit(trial):
        is_long = bool(trial.case.hunt and trial.case.hunt.is_long)
        if is_long and _loops_over_it(trial):
            return not_counted("The op loops over the long axis, which would take too long.")
        with _LimitCost() if is_long else contextlib.nullcontext():
            verdict = run_check(trial)
        if verdict.status is Status.PASSED:
            return not_counted("An input is empty.") if _has_empty_input(trial) else verdict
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
        with _memory_limit(trial):
            seen = code_of(trial.check).run_reference(trial)
    except (BuildError, OpRaised) as error:
        return not_counted(f"The reference does not take it: {_cause(error)}")
    return (
        passed() if _largest(seen) < _most(trial) else not_counted("The reference's results are not finite.")
    )


def _cause(error: BuildError | OpRaised) -> str:
    return describe(error.error) if isinstance(error, OpRaised) else error.headline


def _for_exception(trial: Trial, raised: OpRaised) -> Verdict | None:
    """`None` if it is a failure."""
    assert trial.case.hunt
    is_backward, has_reference = raised.stage.startswith("backward"), trial.check.manifest.has_reference
    answer = try_reference(trial) if has_reference else None
    if answer and answer.status is not Status.PASSED and "op" in trial.settings:
        return answer
    is_listed = any(
        words.casefold() in message_of(raised.error).casefold() for words in trial.case.hunt.refuses
    )
    if is_listed or (not is_backward and _is_stated_limit(raised.error)):
        return Verdict(Status.SKIPPED, describe(raised.error), kind=REFUSED)
    if answer:
        return None if answer.status is Status.PASSED else answer
    return _unless_finite(trial) if is_backward else not_counted(describe(raised.error))


def _is_stated_limit(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the op's own code, or in a helper of it, made the exception."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False
    frames = [
        each for each, _ in traceback.walk_tb(error.__traceback__) if not is_plumbing(each.f_code.co_filename)
    ]
    if not frames:
        return False
    # What a library raises when the op misuses it is no limit of the op's, unless the op is that library's.
    in_library = (
        frames[-1].f_code.co_filename.startswith(_LIBRARY_FOLDERS) or _package(frames[-1]) == "triton"
    )
    own = next((each for each in frames if _package(each) != "torch"), frames[0])
    return _package(frames[-1]) == _package(own) or not in_library


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _for_failure(trial: Trial, verdict: Verdict) -> Verdict | None:
    """`None` if the failure stands."""
    if trial.check.manifest.has_reference and (answer := try_reference(trial)).status is not Status.PASSED:
        return answer
    if isinstance(verdict.finding, Mismatches):
        differing = [each for each in verdict.finding.found if isinstance(each, ValuesDiffer)]
        if any(each.largest >= _most(trial) for each in differing):
            return not_counted("The expected results are not finite.")
        if len(differing) == len(verdict.finding.found) and all(map(_outgrew_tolerance, differing)):
            return not_counted("The written tolerance is too tight for values of this size.")
        cause = verdict.finding.cause
        if (
            isinstance(cause, OtherFunction)
            and cause.in_float64
            and all(map(_is_minute, (cause.in_float64, *differing)))
        ):
            return not_counted("It differs no more than a kernel that computes in float32 inside may.")
        if isinstance(cause, Inaccurate) and (
            _is_excused(trial, cause, differing[0]) or not _fails_on_other_draws(trial)
        ):
            return not_counted("It loses some precision, but no more than a right op may on such inputs.")
        return _unless_repeatable(trial)
    if _has_empty_input(trial):
        return not_counted("An input is empty.")
    if isinstance(verdict.finding, NotFinite):
        return not_counted("The true result is too large for the dtype.") if _overflows(trial) else None
    if isinstance(verdict.finding, WrongGradient) and _is_only_rounding(trial):
        return not_counted("The gradient is right in float64, and as accurate as its own dtype allows.")
    return None if trial.check.manifest.has_reference else _unless_finite(trial)


def _is_only_rounding(trial: Trial) -> bool:
    """Where a gradient nearly cancels, as that of a norm over one entry does, rounding can be all that is
    left.
    """
    if epsilon(trial.setup.dtype) <= epsilon("float64"):
        return False
    wide = dataclasses.replace(trial, setup=dataclasses.replace(trial.setup, dtype="float64"), subjects=[])
    compared = dataclasses.replace(
        trial, case=dataclasses.replace(trial.case, check=AGAINST_FLOAT64), subjects=[]
    )
    return run_check(wide).status is Status.PASSED and not judge(compared).status.is_bad


def _is_minute(mismatch: ValuesDiffer) -> bool:
    return mismatch.passing_atol < 1e-4 * max(mismatch.largest, 1)


def _is_excused(trial: Trial, cause: Inaccurate, first: ValuesDiffer) -> bool:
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
    is_at_kinks = first.part.phrase == GRADIENT and first.wrong < first.total / 100
    return is_slight or is_at_kinks or _factorises(trial)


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
    return None if _largest(seen) < math.inf else not_counted("The output is not finite.")


def _unless_repeatable(trial: Trial) -> Verdict | None:
    """Another layout draws other random numbers, and an op may be meant to remember its earlier calls."""
    stress = trial.settings.get("stress", {})
    has_layouts = "layout" in trial.settings
    if not has_layouts and not stress.keys() & {"after", "two_forwards"}:
        return None
    subject = trial.subject()
    with subject.restoring_state():
        first = observe(subject, subject.forward(), backward=False)
    if subject.has_drawn() and has_layouts:
        return not_counted("The op draws random numbers, which depend on the layout.")
    comparison = Comparison(trial.bounds, nan_equals_nan=True)
    if not has_layouts:
        comparison.add("output", subject.forward(), first.output)
    return not_counted("The op gives another result at each call.") if comparison.mismatches else None


def _overflows(trial: Trial) -> bool:
    """Whether results are not finite because the true ones are huge or infinite, and not through the op's
    fault.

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


def _largest(seen: Observation) -> float:
    return max(
        (float(each.abs().nan_to_num(math.inf, math.inf).max()) for each in _entries(seen)), default=0.0
    )


def _most(trial: Trial) -> float:
    """Half the largest number of the case's dtype, since rounding may carry a result that is near it over."""
    setup = trial.setup
    names = (setup.dtype, setup.settings.autocast, trial.settings.get("dtype"))
    dtype = dtype_named(least_precise(*filter(None, names)))
    return float(torch.finfo(dtype).max) / 2 if is_inexact(dtype) else math.inf


def _has_empty_input(trial: Trial) -> bool:
    return any(
        not each.numel() for subject in trial.subjects[:1] for each in subject.arguments.tensors().values()
    )


def _loops_over_it(trial: Trial) -> bool:
    """Operators are counted, and not seconds, so that every run tries the same variations."""
    limit = _LimitCost(_MOST_OPERATORS)
    with contextlib.suppress(BuildError, OpRaised):
        subject = Subject(trial.setup, trial.device, trial.draw)
        with limit:
            subject.forward()
    return limit.operators_left < 0


class _LimitCost(Interceptor):
    """Stops after a number of operators, or at a result that is huge and much larger than its operands."""

    def __init__(self, operators: float = math.inf) -> None:
        super().__init__()
        self.operators_left = operators

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        self.operators_left -= not op.is_view
        if self.operators_left < 0:
            raise MemoryError("too many operators")
        result = op(*args, **kwargs)
        first = result[0] if type(result) is tuple and result else result
        if isinstance(first, Tensor) and not first.is_nested and first.numel() > MOST_ENTRIES:
            given = [each.numel() for each in args if isinstance(each, Tensor)]
            if given and first.numel() > 2 * max(given):
                raise MemoryError(f"a result has more than {MOST_ENTRIES:,} entries")
        return result


@contextlib.contextmanager
def _memory_limit(trial: Trial) -> Iterator[None]:
    """An allocation beyond the limit raises, where it might otherwise have the system kill something."""
    before: Any = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform != "linux" or trial.device.type != "cpu" or before[0] != resource.RLIM_INFINITY:
        yield
        return
    resource.setrlimit(resource.RLIMIT_DATA, (_limit_for(trial.case.info.order), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@lru_cache(maxsize=1)
def _limit_for(case: int) -> int:
    """The same for all variations of a case, or each could raise the limit for the next."""
    peak = min(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, psutil.virtual_memory().total // 4)
    return int(psutil.Process().memory_info().data + peak + MEMORY_ALLOWANCE)
