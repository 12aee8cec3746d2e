"""Plans a run, one file after another."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from specrunner.core.cases import CaseInfo, Job, Plan, Selection
from specrunner.core.diagnostics import InvalidFile
from specrunner.core.setups import DEFAULT_TIMEOUT
from specrunner.plan.expansion import expand
from specrunner.plan.selection import conditions_of, idle_filters, selected
from specrunner.plan.setups import RunOptions
from specrunner.plan.targets import find_targets
from specrunner.spec.files import SpecFile, read_spec

_EVERYTHING = Selection()


def make_plan(
    targets: Sequence[str], selection: Selection = _EVERYTHING, *, seed: int = 0, timeout: float | None = None
) -> Plan:
    """The cases of `targets` that `selection` keeps, and the problems of each invalid file.

    A target is a file, a folder, a case id, or the beginning of one: `FILE::TEST` or `FILE::TEST[VARIANT]`.
    One that names nothing raises `UsageError`. `seed` is added to each test's own, and `timeout` is for tests
    that have none.
    """
    options = RunOptions(seed, DEFAULT_TIMEOUT if timeout is None else timeout)
    conditions = conditions_of(selection)
    jobs: list[Job] = []
    invalid, sources, titles = [], {}, {}
    every_case: list[CaseInfo] = []
    for target in find_targets(targets):
        with _without_garbage_collection():
            spec = read_spec(target.file, target.shown_path)
            expanded = expand(spec, options, len(every_case))
        sources[target.shown_path] = spec.source.text
        if spec.title:
            titles[target.shown_path] = spec.title
        if spec.problems:
            invalid.append(_invalid(spec))
        else:
            every_case += (case.info for job in expanded for case in job.cases)
            jobs += selected(expanded, target, conditions)
    warnings = tuple(idle_filters(selection, every_case)) if every_case and not invalid else ()
    return Plan(tuple(jobs), tuple(invalid), sources, titles, seed, warnings=warnings)


def _invalid(spec: SpecFile) -> InvalidFile:
    diagnostics = dict.fromkeys(problem.diagnostic() for problem in spec.problems)
    path = spec.source.path
    in_order = sorted(diagnostics, key=lambda each: (each.path != path, each.path, each.line, each.column))
    return InvalidFile(path, tuple(in_order))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Planning makes many objects that live on, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
