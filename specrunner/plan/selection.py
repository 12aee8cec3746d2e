"""Which cases run: the files and ids that a command names, its filters, and its shard."""

from __future__ import annotations

import dataclasses
import hashlib
import heapq
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from specrunner.core.cases import CaseInfo, Job, Plan, Selection, Shard
from specrunner.core.diagnostics import UsageError
from specrunner.spec.wording import closest, nearest_path, quoted, suggestion
from specrunner.spec.words import device_named, not_a_device

_SUFFIXES = (".yaml", ".yml")
_LEFT_OUT = ("_", ".")


@dataclass(slots=True)
class Target:
    """One spec file, however often it was named."""

    file: Path
    shown_path: str
    whole: bool = False
    names: list[str] = field(default_factory=list)
    """Case ids, or their beginnings, without the file."""


def find_targets(arguments: Sequence[str]) -> list[Target]:
    """The spec files that paths and case ids name, each once. Raises `UsageError` for a missing path."""
    targets: dict[str, Target] = {}
    for argument in arguments:
        path, name = _split(argument)
        for file in _spec_files(path) if path.is_dir() else [path]:
            target = targets.setdefault(os.path.realpath(file), Target(file, shown_path(file)))
            if name is None:
                target.whole = True
            else:
                target.names.append(name)
    return list(targets.values())


def names_of(case: CaseInfo) -> tuple[str, ...]:
    """Each way to name `case` after `FILE::`."""
    return case.test, f"{case.test}[{case.variant}]", f"{case.test}::{case.check}", case.name


def check_names(target: Target, cases: list[CaseInfo]) -> None:
    """Raises `UsageError` if the target names a test or case that its file lacks."""
    known = {name for case in cases for name in names_of(case)}
    for name in target.names:
        if name in known:
            continue
        tests = dict.fromkeys(case.test for case in cases)
        test = max(
            (each for each in tests if name.startswith((f"{each}[", f"{each}::"))), key=len, default=None
        )
        candidates = [each for case in cases if case.test == test for each in names_of(case)[1:]]
        match = closest(name, candidates[:2000] or tests) or next(
            (each for each in tests if name in each), None
        )
        advice = f"Did you mean `{target.shown_path}::{match}`? " if match else ""
        raise UsageError(
            f"{target.shown_path} has no test or case `{name}`. "
            f"{advice}`specrunner list {target.shown_path}` shows its cases."
        )


def _split(argument: str) -> tuple[Path, str | None]:
    """A path may hold `::` as well as a test's name may, so the first part that is a file decides."""
    if os.path.exists(argument):  # noqa: PTH110
        return Path(argument), None
    parts = argument.split("::")
    for count in range(1, len(parts)):
        if os.path.isfile(path := "::".join(parts[:count])):  # noqa: PTH113
            return Path(path), "::".join(parts[count:])
    if os.path.isdir(parts[0]):  # noqa: PTH112
        raise UsageError(f"`{parts[0]}` is a folder, and a case id starts with a file: `FILE::TEST`.")
    match = nearest_path(Path(parts[0]))
    advice = f"Did you mean `{match.as_posix()}`?" if match else "Name a spec file, or a folder of them."
    raise UsageError(f"There is no file or folder `{parts[0]}`. {advice}")


def searched_folders(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder and those inside it in which specs are looked for, each with the names of its files."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"The folder `{error.filename}` cannot be read: {error.strerror}.")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(_LEFT_OUT) and os.path.realpath(Path(parent, name)) not in seen
        ]
        yield Path(parent), files


def _spec_files(folder: Path) -> Iterator[Path]:
    for parent, files in searched_folders(folder):
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith(_LEFT_OUT):
                yield parent / name


def shown_path(file: Path) -> str:
    """The path as ids and messages spell it: from the working folder, if it is inside."""
    absolute = Path(os.path.abspath(file))  # noqa: PTH100
    for candidate in (absolute, absolute.parent.resolve() / absolute.name):
        if candidate.is_relative_to(Path.cwd()):
            return candidate.relative_to(Path.cwd()).as_posix()
    return absolute.as_posix()


def conditions_of(selection: Selection) -> list[Callable[[CaseInfo], bool]]:
    """A predicate on cases for each filter that is set."""
    conditions: list[Callable[[CaseInfo], bool]] = []
    if keywords := [keyword.casefold() for keyword in selection.keywords]:
        conditions.append(lambda case: any(keyword in case.id.casefold() for keyword in keywords))
    if tags := set(selection.tags):
        conditions.append(lambda case: not tags.isdisjoint(case.tags))
    if devices := set(map(_device, selection.devices)):
        conditions.append(lambda case: case.device in devices or case.device.partition(":")[0] in devices)
    if (ids := selection.ids) is not None:
        conditions.append(lambda case: case.id in ids)
    if excluded := [text.casefold() for text in selection.exclude if text]:
        conditions.append(lambda case: not any(text in case.id.casefold() for text in excluded))
    if excluded_tags := set(selection.exclude_tags):
        conditions.append(lambda case: excluded_tags.isdisjoint(case.tags))
    return conditions


def selected(jobs: list[Job], target: Target, conditions: list[Callable[[CaseInfo], bool]]) -> Iterator[Job]:
    """The jobs, cut down to the cases that the target names and that meet all conditions."""
    if names := set(target.names):
        check_names(target, [case.info for job in jobs for case in job.cases])
    if not target.whole:
        conditions = [*conditions, lambda case: not names.isdisjoint(names_of(case))]
    if not conditions:
        yield from jobs
        return
    for job in jobs:
        if cases := tuple(case for case in job.cases if all(holds(case.info) for holds in conditions)):
            yield replace(job, cases=cases)


def unmatched_filters(selection: Selection, cases: Sequence[CaseInfo]) -> Iterator[str]:
    """A warning for each filter that keeps no case, since a misspelt one would silently run too little."""

    def keeps_none(alone: Selection) -> bool:
        return not any(map(conditions_of(alone)[0], cases))

    for tag in selection.tags:
        if tag not in (tags := dict.fromkeys(each for case in cases for each in case.tags)):
            advice = suggestion(tag, tags, "The tags are") if tags else "No test has `tags`."
            yield f"No test has the tag {quoted(tag)}. {advice}"
    for keyword in selection.keywords:
        if keeps_none(Selection(keywords=(keyword,))):
            yield f"No id contains {quoted(keyword)}. -k takes plain text, and may be repeated."
    for device in selection.devices:
        if keeps_none(Selection(devices=(device,))):
            yield f"No test runs on {_device(device)}. --device only picks among each test's own `devices`."


def _device(text: str) -> str:
    if not (device := device_named(text)):
        raise UsageError(not_a_device(text))
    return device


# In seconds. Only their ratios matter: a job that starts processes costs about a hundred plain cases.
_PLAIN_CASE, _PARALLEL_CASE = 0.002, 0.2


def shard_of(plan: Plan, number: int, count: int, timings: Mapping[str, float]) -> Plan:
    """Shard `number` of `count`. `timings` are the seconds that cases took earlier, by id."""
    if not 1 <= number <= count:
        raise UsageError(f"There is no shard {number} of {count}. Shards count from 1 to their number.")
    costs = _costs(plan.jobs, timings)
    loads = [(0.0, each) for each in range(1, min(count, len(costs)) + 1)]
    owners = [0] * len(costs)
    # The longest job first, each to the shard with the least work so far.
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, owners[index] = loads[0]
        heapq.heapreplace(loads, (load + costs[index], owners[index]))
    jobs = tuple(job for job, owner in zip(plan.jobs, owners, strict=True) if owner == number)
    return dataclasses.replace(plan, jobs=jobs, shard=Shard(number, count, _fingerprint(plan, owners)))


def _costs(jobs: Sequence[Job], timings: Mapping[str, float]) -> list[float]:
    """A case that has no timing is taken to be a typical one of its mode."""
    known: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        known[job.setup.mode] += [timings[case.info.id] for case in job.cases if case.info.id in timings]
    typical = {mode: statistics.median(times) for mode, times in known.items() if times}

    def cost(job: Job) -> float:
        guess = typical.get(job.setup.mode, _PARALLEL_CASE if job.setup.parallel else _PLAIN_CASE)
        # Jobs that cost nothing at all would gather in one shard.
        return 1e-6 + sum(timings.get(case.info.id, guess) for case in job.cases if case.skip is None)

    return [cost(job) for job in jobs]


def _fingerprint(plan: Plan, owners: Sequence[int]) -> str:
    # By lines, since a checkout may change line endings.
    sources = {path: text.splitlines() for path, text in plan.sources.items()}
    ids = [[case.info.id for case in job.cases] for job in plan.jobs]
    included = [text.splitlines() for text in plan.included]
    return hashlib.sha256(json.dumps([sources, ids, owners, *included]).encode()).hexdigest()[:16]
