"""A run's cases as the page's scripts read them: already worded, and with nothing said twice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Run
from specrunner.report.causes import check_of, same_cause_heading
from specrunner.report.outcomes import outcome_of
from specrunner.report.sweeps import Sweep
from specrunner.report.text import (
    keep_end_bytes,
    one_line,
    plain_output,
    printable,
    shorten,
    spec_lines,
    time_span,
)
from specrunner.report.wording import remarks, rerun_command

_MOST_SPEC_LINES = 60
# Bytes of each stream. Thousands of chatty cases must still make a page that opens.
_OUTPUT_OF_A_NEW_CAUSE = 64_000
_OUTPUT_OF_OTHER_CASES = 2_000


def page_data(run: Run, causes: list[list[Result]], sweeps: list[Sweep]) -> dict[str, Any]:
    sources = {path: spec_lines(text) for path, text in run.sources.items()}
    cause_led_by = {results[0].case.id: results for results in causes}
    sweep_of = {sweep.key: index for index, sweep in enumerate(sweeps)}
    several_hosts = len({result.host for result in run.results if result.host}) > 1
    tests: list[dict[str, Any]] = []
    test_index: dict[tuple[str, str], int] = {}
    cases = []
    for result in run.results:
        case = result.case
        if (case.path, case.test) not in test_index:
            test_index[case.path, case.test] = len(tests)
            tests.append(_test(case, sources.get(case.path, []), run.titles))
        cause = cause_led_by.get(case.id, [])
        optional = {
            "sweep": sweep_of.get(check_of(result)),
            "alike": f"{same_cause_heading(cause)}." if len(cause) > 1 else None,
            **_evidence(result, _OUTPUT_OF_A_NEW_CAUSE if cause else _OUTPUT_OF_OTHER_CASES),
            **_timing(result, run, several_hosts),
        }
        cases.append(
            {
                "test": test_index[case.path, case.test],
                "variant": one_line(case.variant),
                "check": one_line(case.check),
                "device": one_line(case.device),
                "outcome": outcome_of(result),
                "rerun": rerun_command(case, run.seed),
                **{key: value for key, value in optional.items() if value not in (None, "", [])},
            }
        )
    return {"tests": tests, "cases": cases}


def _test(case: CaseInfo, source: list[str], titles: Mapping[str, str]) -> dict[str, Any]:
    lines = source[case.line - 1 : min(case.last_line, case.line + _MOST_SPEC_LINES - 1)]
    return {
        "name": one_line(case.test),
        "path": one_line(case.path),
        "title": one_line(titles.get(case.path, "")),
        "line": case.line,
        "source": [printable(shorten(line, 300)) for line in lines],
        "description": printable(case.description),
        "tags": [one_line(tag) for tag in case.tags],
    }


def _evidence(result: Result, output_limit: int) -> dict[str, Any]:
    verdict = result.verdict
    return {
        "headline": printable(verdict.headline),
        "remarks": [printable(paragraph) for paragraph in remarks(result)],
        "attempts": [printable(attempt.headline) for attempt in result.earlier_attempts],
        "stdout": keep_end_bytes(plain_output(result.stdout), output_limit),
        "stderr": keep_end_bytes(plain_output(result.stderr), output_limit),
        "errorMap": (verdict.data.get("gradient") or {}).get("error_map"),
        "distances": verdict.data.get("distances"),
    }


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
