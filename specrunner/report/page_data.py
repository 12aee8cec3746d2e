"""A run as the scripts of the HTML page read it. Each test is stored once, and its cases point to it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Run, Status
from specrunner.report.excerpts import Excerpt, excerpts
from specrunner.report.outcomes import (
    Outcome,
    check_of,
    outcome_of,
    remarks,
    rerun_command,
    same_cause_heading,
    without_numbers,
)
from specrunner.report.sweeps import Sweep
from specrunner.report.text import (
    cut_to_bytes,
    one_line,
    plain_output,
    printable,
    shorten,
    spec_lines,
    strict_json,
    time_span,
)

# In bytes. Thousands of chatty cases must still make a page that opens.
_OUTPUT_OF_A_NEW_CAUSE = 64_000
_OUTPUT_OF_OTHER_CASES = 2_000
_ALL_PICTURES = 12_000_000
_PICTURES = ("error_maps", "divergence", "layers", "image")
_IMAGE = re.compile(r"data:image/(?:png|jpeg|webp);base64,[A-Za-z0-9+/=]*")


def page_data(run: Run, causes: list[list[Result]], sweeps: list[Sweep]) -> dict[str, Any]:
    """The tests and cases. `causes` is what `failures_by_cause` gives."""
    cause_led_by = {results[0].case.id: results for results in causes}
    sweep_of = {sweep.key: index for index, sweep in enumerate(sweeps)}
    several_hosts = len({result.host for result in run.results if result.host}) > 1
    pictures = _pictures_that_fit(run.results, cause_led_by)
    tests = _Tests(run)
    groups: dict[Hashable, int] = {}
    cases = []
    for result in run.results:
        case = result.case
        cause = cause_led_by.get(case.id, [])
        group = _group(result)
        optional = {
            "change": result.change,
            "group": None if group is None else groups.setdefault(group, len(groups)),
            "sweep": sweep_of.get(check_of(result)),
            "alike": f"{same_cause_heading(cause)}." if len(cause) > 1 else None,
            **_texts(result, _OUTPUT_OF_A_NEW_CAUSE if cause else _OUTPUT_OF_OTHER_CASES),
            **_timing(result, run, several_hosts),
            **pictures.get(case.id, {}),
        }
        cases.append(
            {
                "test": tests.index(case),
                "variant": one_line(case.variant),
                "check": one_line(case.check),
                "device": one_line(case.device),
                "outcome": outcome_of(result),
                "rerun": rerun_command(result, run.seed),
                **{key: value for key, value in optional.items() if value not in (None, "", [])},
            }
        )
    return {"tests": tests.stored, "cases": cases}


class _Tests:
    def __init__(self, run: Run) -> None:
        self.stored: list[dict[str, Any]] = []
        self._titles = run.titles
        self._indices: dict[tuple[str, str], int] = {}
        self._lines = cache(lambda path: spec_lines(run.sources.get(path, "")))
        self._excerpts = cache(lambda path: excerpts(run.sources.get(path, "")))

    def index(self, case: CaseInfo) -> int:
        if (case.path, case.test) not in self._indices:
            self._indices[case.path, case.test] = len(self.stored)
            self.stored.append(self._test(case))
        return self._indices[case.path, case.test]

    def _test(self, case: CaseInfo) -> dict[str, Any]:
        lines, excerpt = self._lines(case.path), self._excerpts(case.path).get(case.line, Excerpt())
        defaults = [each for each in excerpt.default_lines if each <= len(lines)]
        return {
            "name": one_line(case.test),
            "path": one_line(case.path),
            "title": one_line(self._titles.get(case.path, "")),
            "line": case.line,
            "source": [printable(shorten(line, 300)) for line in lines[case.line - 1 : case.last_line]],
            "defaults": [(number, printable(shorten(lines[number - 1], 300))) for number in defaults],
            "op": one_line(shorten(excerpt.op, 1000)),
            "description": printable(case.description),
            "tags": [one_line(tag) for tag in case.tags],
        }


def _group(result: Result) -> Hashable:
    """Equal for the cases that share a row of the list. One missing module can be the error of every test."""
    verdict = result.verdict
    if verdict.status is Status.PASSED:
        return None
    if verdict.status is Status.SKIPPED:
        return result.change, verdict.kind, verdict.headline
    scope = check_of(result) if outcome_of(result) is Outcome.FAILED else None
    return scope, result.change, verdict.kind, without_numbers(verdict.headline)


def _texts(result: Result, output_limit: int) -> dict[str, Any]:
    verdict = result.verdict
    hunt = verdict.data.get("hunt")
    test = hunt.get("test") if isinstance(hunt, Mapping) else None
    paragraphs = remarks(result)
    return {
        "headline": printable(verdict.headline),
        "remarks": [printable(each) for each in paragraphs if not (test and each.endswith(test))],
        "shrunkTest": test and printable(test),
        "attempts": [printable(attempt.headline) for attempt in result.earlier_attempts],
        "stdout": cut_to_bytes(plain_output(result.stdout), output_limit),
        "stderr": cut_to_bytes(plain_output(result.stderr), output_limit),
    }


def _pictures_that_fit(
    results: tuple[Result, ...], firsts: Mapping[str, object]
) -> dict[str, dict[str, Any]]:
    """The data of each case's pictures, by id. The first case of each cause gets room first."""
    kept, room = {}, _ALL_PICTURES
    for result in sorted(results, key=lambda result: result.case.id not in firsts):
        if pictures := _pictures(result.verdict.data):
            size = len(strict_json(pictures)) if room > 0 else 1
            room -= size
            kept[result.case.id] = pictures if room >= 0 else {"picturesLeftOut": True}
    return kept


def _pictures(data: Mapping[str, Any]) -> dict[str, Any]:
    pictures = {key: data[key] for key in _PICTURES if data.get(key)}
    image = pictures.get("image")
    if not (isinstance(image, Mapping) and _IMAGE.fullmatch(str(image.get("data_uri")))):
        pictures.pop("image", None)
    gradient = data.get("gradient") or {}
    if gradient.get("error_maps"):
        pictures["error_maps"] = gradient["error_maps"]
    # These two are all that earlier releases wrote.
    if "divergence" not in pictures and data.get("distances"):
        pictures["distances"] = data["distances"]
    if "error_maps" not in gradient and (projection := gradient.get("error_map")):
        pictures["projection"] = projection
    return pictures


def _timing(result: Result, run: Run, several_hosts: bool) -> dict[str, Any]:
    if not result.started:
        return {}
    host = f"{result.host} " if several_hosts else ""
    return {
        "start": round(result.started - run.started, 5),
        "seconds": round(result.duration, 5),
        "took": time_span(result.duration),
        "ranOn": [one_line(host + device) for device in dict.fromkeys(result.devices)],
    }
