"""Joins the shards of a run into the run that one machine would have given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from specrunner.core.cases import Shard
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Baseline, FailOn, Run, differing_versions, joined, joined_properties
from specrunner.core.wording import joined_with
from specrunner.report.outcomes import group_by


def merge_runs(runs: Mapping[str, Run]) -> Run:
    """Joins shards, given by the names of their files. Raises `UsageError` unless they make one whole run."""
    if not runs:
        raise UsageError("There is nothing to merge. Name the JSON results of each shard.")
    if len(runs) == 1 and (whole := next(iter(runs.values()))).shard is None:
        return whole
    shards = _in_order(runs)
    _refuse_shared_cases(runs)
    timed = [run for run in shards if run.started] or shards
    started = min(run.started for run in timed)
    return Run(
        results=tuple(
            sorted(
                (replace(result, host=result.host or run.host) for run in shards for result in run.results),
                key=lambda result: result.case.order,
            )
        ),
        invalid=tuple({file.path: file for run in shards for file in run.invalid}.values()),
        started=started,
        # A shard that CI queued for an hour did not make the tests slower.
        duration=max(run.duration for run in shards),
        seed=shards[0].seed,
        host=joined(run.host for run in shards),
        properties=joined_properties([run.properties for run in shards]),
        sources={path: text for run in shards for path, text in run.sources.items()},
        titles={path: title for run in shards for path, title in run.titles.items()},
        warnings=(
            *dict.fromkeys(each for run in shards for each in run.warnings),
            *_version_warnings(shards),
        ),
        fatal="\n".join(f"Shard {n}: {run.fatal}" for n, run in enumerate(shards, 1) if run.fatal) or None,
        signal=next((run.signal for run in shards if run.signal is not None), None),
        allow_empty=all(run.allow_empty for run in shards),
        shard_durations=tuple(run.duration for run in shards),
        baseline=_joined_baseline(shards),
        fail_on=FailOn.NEW if all(run.fail_on is FailOn.NEW for run in shards) else FailOn.ANY,
        fail_on_flaky=any(run.fail_on_flaky for run in shards),
    )


def _joined_baseline(shards: list[Run]) -> Baseline | None:
    if not (baselines := [run.baseline for run in shards if run.baseline]):
        return None
    return Baseline(
        joined(each.name for each in baselines),
        tuple(dict.fromkeys(case_id for each in baselines for case_id in each.gone)),
        {name: values for each in baselines for name, values in each.changed.items()},
    )


def _in_order(runs: Mapping[str, Run]) -> list[Run]:
    """Shards 1 to N, once each is known to be there, once, and of the same run."""
    shards = {name: _shard_of(name, run) for name, run in runs.items()}
    # The odd one out is the one to name, wherever it stands on the command line.
    alike = group_by(runs, lambda name: (shards[name].count, runs[name].seed, shards[name].fingerprint))
    usual = max(alike.values(), key=len)[0]
    names: dict[int, str] = {}
    for name, shard in shards.items():
        if difference := _difference(shard, runs[name].seed, shards[usual], runs[usual].seed):
            raise UsageError(f"Shard {shard.number} ({name}) does not belong with {usual}: {difference}.")
        if shard.number in names:
            raise UsageError(f"Shard {shard.number} is there twice: in {names[shard.number]} and in {name}.")
        names[shard.number] = name
    count = shards[usual].count
    if len(names) < count:
        raise UsageError(_missing(set(names), count))
    return [runs[names[number]] for number in sorted(names)]


def _refuse_shared_cases(runs: Mapping[str, Run]) -> None:
    owners: dict[int, str] = {}
    for name, run in runs.items():
        for result in run.results:
            if (owner := owners.setdefault(result.case.order, name)) != name:
                raise UsageError(
                    f"{result.case.id} is in both {owner} and {name}, but shards never share a case. "
                    "Run those two shards again."
                )


def _shard_of(name: str, run: Run) -> Shard:
    if run.shard is None:
        raise UsageError(f"{name} is a whole run, not a shard. Merge only the results of `run --shard`.")
    if not 1 <= run.shard.number <= run.shard.count:
        raise UsageError(f"{name} is damaged: there is no shard {run.shard.number} of {run.shard.count}.")
    return run.shard


def _difference(shard: Shard, seed: int, usual: Shard, usual_seed: int) -> str | None:
    if shard.count != usual.count:
        return f"it is one of {shard.count} shards, not of {usual.count}"
    if seed != usual_seed:
        return f"it ran with seed {seed}, not {usual_seed}"
    if shard.fingerprint != usual.fingerprint:
        return "it was split from other cases. Give every shard the same specs, filters and timings"
    return None


def _missing(present: set[int], count: int) -> str:
    numbers = [str(n) for n in range(1, min(count, len(present) + 10) + 1) if n not in present]
    if unnamed := count - len(present) - len(numbers):
        numbers.append(f"{unnamed:,} more")
    subject = (
        f"Shard {numbers[0]} of {count} is"
        if len(numbers) == 1
        else f"Shards {joined_with('and', numbers)} of {count} are"
    )
    return f"{subject} missing. Name the JSON results of every shard."


def _version_warnings(shards: list[Run]) -> Iterator[str]:
    for package, places in differing_versions({str(n): run.properties for n, run in enumerate(shards, 1)}):
        where = "; ".join(
            f"{version} in shard {joined_with('and', numbers)}" for version, numbers in places.items()
        )
        yield f"The shards ran different versions of {package}: {where}."
