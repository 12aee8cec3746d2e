"""Keeps the cases that a target and a selection ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from specrunner.model.cases import CaseInfo, Job, Selection
from specrunner.model.diagnostics import UsageError
from specrunner.plan.targets import Target, check_names, names_of
from specrunner.spec.words import device_named, not_a_device


def conditions_of(selection: Selection) -> list[Callable[[CaseInfo], bool]]:
    conditions: list[Callable[[CaseInfo], bool]] = []
    if keywords := [keyword.casefold() for keyword in selection.keywords]:
        conditions.append(lambda case: any(keyword in case.id.casefold() for keyword in keywords))
    if tags := set(selection.tags):
        conditions.append(lambda case: not tags.isdisjoint(case.tags))
    if devices := set(map(_device, selection.devices)):
        conditions.append(lambda case: case.device in devices or case.device.partition(":")[0] in devices)
    if (ids := selection.ids) is not None:
        conditions.append(lambda case: case.id in ids)
    return conditions


def selected(jobs: list[Job], target: Target, conditions: list[Callable[[CaseInfo], bool]]) -> Iterator[Job]:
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


def _device(text: str) -> str:
    if not (device := device_named(text)):
        raise UsageError(not_a_device(text))
    return device
