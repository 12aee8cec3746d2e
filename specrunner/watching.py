"""Watch mode: finds the specs that a saved file affects, and keeps each spec's latest results."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import watchfiles

from specrunner.core.cases import Plan
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Result, Run
from specrunner.plan.dependencies import SOURCE_SUFFIXES, files_by_spec, normal

Stamps: TypeAlias = dict[Path, tuple[int, int] | None]

# An editor's save can be several writes, which come within this time of each other.
_SETTLE_MILLISECONDS = 20
# Network and container file systems may send no events, and a save can fall between two watchers.
_POLL_MILLISECONDS = 300


def affected_plans(
    load: Callable[[], Plan], targets: Sequence[str], on_error: Callable[[UsageError], None]
) -> Iterator[tuple[Plan, Plan]]:
    """Yields the whole plan and its changed part after each save, for ever. The first part is all of it."""
    known: dict[str, Stamps] = {}
    plan, current, stamps = _load_unchanged(load, targets, ())
    while True:
        changed = [spec for spec in current if current[spec] != known.get(spec)]
        if changed or not known:
            for spec in known.keys() & changed:
                _forget_bytecode(file for file, _ in current[spec].items() - known[spec].items())
            yield plan, _only(plan, changed)
        # An op may write a file that it mentions, and must not set itself off again.
        known = {spec: each | _stamps(filter(_may_be_output, each)) for spec, each in current.items()}
        stamps |= {file: stamp for each in known.values() for file, stamp in each.items()}
        while True:
            _wait_for_change(stamps)
            stamps = _stamps([*stamps, *_folders_under(targets)])
            try:
                plan, current, stamps = _load_unchanged(load, targets, stamps)
                break
            except UsageError as error:
                on_error(error)


class LatestResults:
    """Each spec's results from when it last ran, so that report files stay whole."""

    def __init__(self) -> None:
        self._by_spec: dict[str, list[Result]] = {}
        self._properties: dict[str, str] = {}
        self._gone: tuple[str, ...] = ()

    def whole_run(self, plan: Plan, part: Run) -> Run:
        """Takes the results of `part`, and returns a run with the latest results of all of `plan`."""
        self._by_spec |= {spec: [] for spec in part.sources}
        for result in part.results:
            self._by_spec[result.case.path].append(result)
        kept = (result for spec in plan.sources for result in self._by_spec[spec])
        results = tuple(
            dataclasses.replace(result, case=dataclasses.replace(result.case, order=order))
            for order, result in enumerate(kept)
        )
        self._properties |= part.properties
        baseline = part.baseline
        if baseline:
            earlier = (
                each
                for each in self._gone
                if not each.startswith(tuple(f"{spec}::" for spec in part.sources))
            )
            self._gone = tuple(dict.fromkeys([*earlier, *baseline.gone]))
            baseline = dataclasses.replace(baseline, gone=self._gone)
        return dataclasses.replace(
            part,
            results=results,
            invalid=plan.invalid,
            sources=plan.sources,
            properties=dict(self._properties),
            baseline=baseline,
        )


def _load_unchanged(
    load: Callable[[], Plan], targets: Sequence[str], watched: Iterable[Path]
) -> tuple[Plan, dict[str, Stamps], Stamps]:
    """A plan, the stamps of each spec's files as it read them, and the stamps of all there is to watch.

    A save during the load would pair the old text with the new stamp, and the old verdict would stand.
    """
    while True:
        before = _stamps([*watched, *_folders_under(targets)])
        plan = load()
        used = files_by_spec(plan.jobs, plan.sources)
        by_spec = {spec: _stamps([normal(spec), *files]) for spec, files in used.items()}
        if all(stamps.items() <= before.items() for stamps in by_spec.values()):
            return plan, by_spec, before
        watched = set(before).union(*by_spec.values())


def _only(plan: Plan, specs: Collection[str]) -> Plan:
    sources = {spec: plan.sources[spec] for spec in specs}
    jobs = tuple(job for job in plan.jobs if job.cases[0].info.path in sources)
    invalid = tuple(file for file in plan.invalid if file.path in sources)
    return dataclasses.replace(plan, jobs=jobs, invalid=invalid, sources=sources)


def _folders_under(targets: Sequence[str]) -> Iterator[Path]:
    """A folder's stamp changes when a spec is added to it."""
    for target in targets:
        yield normal(target)
        for parent, folders, files in os.walk(target):
            folders[:] = [name for name in folders if name[0] not in "._" and "pyvenv.cfg" not in files]
            yield normal(parent)


def _stamps(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = (status.st_mtime_ns, status.st_size)
    return stamps


def _may_be_output(file: Path) -> bool:
    return file.suffix not in SOURCE_SUFFIXES or file.suffix == ".json"


def _wait_for_change(stamps: Stamps) -> None:
    folders = {file if file.is_dir() else file.parent for file in stamps}
    events = watchfiles.watch(
        *filter(Path.is_dir, folders),
        watch_filter=None,
        recursive=False,
        step=_SETTLE_MILLISECONDS,
        debounce=_POLL_MILLISECONDS,
        rust_timeout=_POLL_MILLISECONDS,
        yield_on_timeout=True,
    )
    with contextlib.closing(events):
        while _stamps(stamps) == stamps:
            next(events)


def _forget_bytecode(files: Iterable[Path]) -> None:
    """Python trusts its cache when size and whole seconds agree, which two quick saves can make so."""
    for file in files:
        if file.suffix == ".py":
            with contextlib.suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
