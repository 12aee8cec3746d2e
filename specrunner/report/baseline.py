"""Compares a run with an earlier one, and says what has changed in the words that all reports use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from specrunner.core.findings import Timeout
from specrunner.core.results import KNOWN_FAILURE, Baseline, Change, Result, Run, Status, Verdict
from specrunner.core.wording import joined_with
from specrunner.report.outcomes import outcome_of, without_numbers

_DIFFERS_IN_EVERY_RUN = {"cluster"}


def compared(run: Run, old: Run, name: str, is_gone: Callable[[Result], bool]) -> Run:
    """The run with its changes since `old`.

    `is_gone` is asked about each of that run's results that this one lacks, since it may only be left out.
    """
    earlier = {result.case.id: result for result in old.results}
    results = tuple(marked(run, result, earlier.pop(result.case.id, None)) for result in run.results)
    then, now = ({**each.properties, "seed": str(each.seed)} for each in (old, run))
    changed = {
        key: (then[key], value)
        for key, value in now.items()
        if then.get(key, value) != value and key not in _DIFFERS_IN_EVERY_RUN
    }
    gone = tuple(case_id for case_id, result in earlier.items() if is_gone(result))
    warnings = run.warnings
    if results and earlier and len(earlier) == len(old.results):
        warnings += (
            f"The baseline {name} has none of these cases. "
            f"Its ids, such as {next(iter(earlier))}, start at the folder in which it ran. Run from there.",
        )
    return replace(run, results=results, baseline=Baseline(name, gone, changed), warnings=warnings)


def marked(run: Run, now: Result, then: Result | None) -> Result:
    """One result of `run`, with how it has changed since `then`, the same case's result in the baseline."""
    change = _change(run, now, then)
    before = ""
    if change and then:
        before = (
            f"{outcome_of(then)}: {then.verdict.headline}" if _went_wrong(then) else str(outcome_of(then))
        )
    return replace(now, change=change, before=before)


def _went_wrong(result: Result) -> bool:
    return result.verdict.status.is_bad


def _change(run: Run, now: Result, then: Result | None) -> Change | None:
    if run.is_bad(now):
        # A case that used to pass on a retry, and now never does, has got worse.
        was_as_bad = then is not None and (_went_wrong(then) or (then.flaky and now.flaky))
        is_old = then is not None and was_as_bad and _has_same_cause(_failure(now), _failure(then))
        return Change.STILL_FAILING if is_old else Change.NEWLY_FAILING
    if then is None:
        return Change.NEW
    if not run.is_bad(then) or now.flaky or now.verdict.kind == KNOWN_FAILURE:
        return None
    is_unhunted = "hunt" in _failure(then).data and "hunt" not in now.verdict.data
    return Change.NOT_RETESTED if now.verdict.status is Status.SKIPPED or is_unhunted else Change.FIXED


def _failure(result: Result) -> Verdict:
    return result.earlier_attempts[-1] if result.flaky else result.verdict


def _has_same_cause(now: Verdict, then: Verdict) -> bool:
    def cause(verdict: Verdict) -> Hashable:
        # Where a case was when its time ran out is chance.
        words = "" if verdict.kind == Timeout.kind else without_numbers(verdict.headline)
        return verdict.status, verdict.kind, words

    # A headline names only the first part that differs, and another may have gone wrong behind it.
    parts, old_parts = (each.data.get("mismatch", {}).get("parts") for each in (now, then))
    return cause(now) == cause(then) and not (parts and old_parts and set(parts) - set(old_parts))


def change_tallies(run: Run) -> dict[str, str]:
    """A phrase such as `2 fixed` for each change that occurred, and for the cases that are gone."""
    counts = Counter(result.change for result in run.results)
    tallies = {change.value: f"{counts[change]:,} {change}" for change in Change if counts[change]}
    if run.baseline and run.baseline.gone:
        tallies["gone"] = f"{len(run.baseline.gone):,} gone"
    return tallies


def comparison_lines(run: Run) -> Iterator[str]:
    """Sentences that sum up the comparison. There are none without a baseline."""
    if baseline := run.baseline:
        yield f"Against {baseline.name}: {', '.join(change_tallies(run).values()) or 'no case has changed'}."
        if changed := [f"{key} from {' to '.join(values)}" for key, values in baseline.changed.items()]:
            yield f"Changed since then: {joined_with('and', changed)}."
