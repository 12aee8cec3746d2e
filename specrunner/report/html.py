"""One self-contained web page. Its template, styles and scripts are in `page/`."""

from __future__ import annotations

from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specrunner.core.results import Event, ExitCode, Run, RunFinished
from specrunner.core.wording import counted
from specrunner.report.causes import failures_by_cause
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.files import replacing
from specrunner.report.html_data import page_data
from specrunner.report.outcomes import Outcome, count_outcomes, interruption, tallies, why_nothing_ran
from specrunner.report.sweeps import find_sweeps
from specrunner.report.text import printable, strict_json, time_span
from specrunner.report.wording import failure_body

if TYPE_CHECKING:
    from jinja2 import Environment

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("elements.js", "charts.js", "timeline.js", "detail.js", "list.js", "main.js")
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
    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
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
        "mood": Outcome.SKIPPED if nothing_ran else Outcome.FAILED if run.exit_code else Outcome.PASSED,
        "extent": f"{counted(len(run.results), 'case')} in {time_span(run.duration)}",
        "facts": _facts(run),
        "counts": counts,
        "tallies": tallies(counts),
        "troubles": [message for message in (run.fatal, interruption(run)) if message],
        "warnings": [message for message in (*run.warnings, nothing_ran) if message],
        "causes": causes,
        "sweeps": sweeps,
        "data": page_data(run, causes, sweeps),
    }


def _facts(run: Run) -> dict[str, str]:
    facts = {**run.properties, "seed": str(run.seed)}
    if run.shard:
        facts["shard"] = f"{run.shard.number} of {run.shard.count}"
    if run.started:
        facts["started"] = datetime.fromtimestamp(run.started, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return facts
