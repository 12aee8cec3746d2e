"""The HTML report: one self-contained web page. Its template, styles and scripts are in `page/`."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Event, ExitCode, Result, Run, RunFinished
from specrunner.core.wording import counted
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.files import replacing
from specrunner.report.outcomes import (
    Outcome,
    check_of,
    count_outcomes,
    failure_body,
    failures_by_cause,
    interruption,
    outcome_of,
    remarks,
    rerun_command,
    same_cause_heading,
    tallies,
    why_nothing_ran,
)
from specrunner.report.sweeps import Sweep, find_sweeps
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

if TYPE_CHECKING:
    from jinja2 import Environment

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("elements.js", "charts.js", "timeline.js", "detail.js", "list.js", "main.js")
_MOST_SPEC_LINES = 60
# Bytes of each stream. Thousands of chatty cases must still make a page that opens.
_OUTPUT_OF_A_NEW_CAUSE = 64_000
_OUTPUT_OF_OTHER_CASES = 2_000
_HEADINGS = {
    ExitCode.OK: "Passed",
    ExitCode.FAILURES: "Failed",
    ExitCode.INVALID: "Invalid specs",
    ExitCode.BUG: "Internal error",
    ExitCode.NOTHING_RAN: "Nothing ran",
    ExitCode.INTERRUPTED: "Interrupted",
    ExitCode.TERMINATED: "Interrupted",
}


class HtmlReport:
    """A subscriber that writes the page to `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
        """Writes the page when the run has finished."""
        if isinstance(event, RunFinished):
            template = _environment().get_template("report.html.jinja")
            with replacing(self._path) as file:
                file.writelines(template.generate(**_assets(), **_content(event.run)))


def _environment() -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup is a subclass of str, and is only ever our own.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_function"] = strict_json
    environment.filters.update(format_diagnostic=format_diagnostic, failure_body=failure_body)
    return environment


def _assets() -> dict[str, str]:
    script = "\n".join((_PAGE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return {
        "script": script,
        "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
        "style": (_PAGE / "report.css").read_text(encoding="utf-8"),
    }


def _content(run: Run) -> dict[str, Any]:
    counts = count_outcomes(run.results)
    causes = failures_by_cause(run.results)
    sweeps = find_sweeps(run.results)
    nothing_ran = why_nothing_ran(run)
    return {
        "run": run,
        "heading": _HEADINGS[ExitCode.NOTHING_RAN if nothing_ran else run.exit_code],
        "outcome_of_run": Outcome.SKIPPED
        if nothing_ran
        else Outcome.FAILED
        if run.exit_code
        else Outcome.PASSED,
        "extent": f"{counted(len(run.results), 'case')} in {time_span(run.duration)}",
        "facts": _facts(run),
        "counts": counts,
        "tallies": tallies(counts),
        "errors": [message for message in (run.fatal, interruption(run)) if message],
        "warnings": [message for message in (*run.warnings, nothing_ran) if message],
        "causes": causes,
        "sweeps": sweeps,
        "data": _page_data(run, causes, sweeps),
    }


def _facts(run: Run) -> dict[str, str]:
    facts = {**run.properties, "seed": str(run.seed)}
    if run.shard:
        facts["shard"] = f"{run.shard.number} of {run.shard.count}"
    if run.started:
        facts["started"] = datetime.fromtimestamp(run.started, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return facts


def _page_data(run: Run, causes: list[list[Result]], sweeps: list[Sweep]) -> dict[str, Any]:
    """The cases as the page's scripts read them. Each test is stored once, and its cases point to it."""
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
            **_texts_and_charts(result, _OUTPUT_OF_A_NEW_CAUSE if cause else _OUTPUT_OF_OTHER_CASES),
            **_timing(result, run, several_hosts),
        }
        cases.append(
            {
                "test": test_index[case.path, case.test],
                "variant": one_line(case.variant),
                "check": one_line(case.check),
                "device": one_line(case.device),
                "outcome": outcome_of(result),
                "rerun": rerun_command(result, run.seed),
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


def _texts_and_charts(result: Result, output_limit: int) -> dict[str, Any]:
    verdict = result.verdict
    return {
        "headline": printable(verdict.headline),
        "remarks": [printable(paragraph) for paragraph in remarks(result)],
        "attempts": [printable(attempt.headline) for attempt in result.earlier_attempts],
        "stdout": cut_to_bytes(plain_output(result.stdout), output_limit),
        "stderr": cut_to_bytes(plain_output(result.stderr), output_limit),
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
