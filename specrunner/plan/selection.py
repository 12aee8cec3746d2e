"""Keeps the cases that a command names and that pass its filters, such as `-k` and `--tag`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from specrunner.core.cases import CaseInfo, Job, Selection
from specrunner.core.diagnostics import UsageError
from specrunner.plan.targets import Target, check_names, names_of
from specrunner.spec.wording import likeliest_or_all, quoted
from specrunner.spec.words import device_named, not_a_device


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
            advice = likeliest_or_all(tag, tags, "The tags are") if tags else "No test has `tags`."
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
