"""The HTML report: one self-contained web page. Its template, styles and scripts are in `page/`."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from specrunner.core.results import Event, Run, RunFinished
from specrunner.core.wording import counted
from specrunner.report.baseline import change_tallies, comparison_lines
from specrunner.report.diagnostics import format_diagnostic
from specrunner.report.files import replacing
from specrunner.report.outcomes import (
    Outcome,
    count_outcomes,
    failure_body,
    failures_by_cause,
    heading_of,
    interruption,
    tallies,
    time_taken,
    why_nothing_ran,
)
from specrunner.report.page_data import page_data
from specrunner.report.sweeps import find_sweeps
from specrunner.report.text import (
    one_line,
    printable,
    strict_json,
)

if TYPE_CHECKING:
    from jinja2 import Environment

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("elements", "maps", "charts", "timeline", "detail", "labels", "list", "address", "main")
_MOST_BAD_ROWS = 200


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
    environment.filters.update(
        format_diagnostic=format_diagnostic,
        failure_body=failure_body,
        for_address=lambda text: quote(one_line(text), safe=""),
    )
    return environment


def _assets() -> dict[str, str]:
    script = "\n".join((_PAGE / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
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
    errors = [message for message in (run.fatal, interruption(run)) if message]
    ending = Outcome.FAILED if run.exit_code else Outcome.PASSED
    totals = [
        *tallies(counts).values(),
        *([counted(len(run.invalid), "invalid file")] if run.invalid else []),
    ]
    return {
        "run": run,
        "heading": heading_of(run),
        "outcome_of_run": Outcome.SKIPPED if nothing_ran else ending,
        "extent": f"{counted(len(run.results), 'case')} {time_taken(run)}",
        "facts": _facts(run),
        "totals": ", ".join(totals),
        "shares": _shares(run, counts, len(errors)),
        "tallies": tallies(counts),
        "changes": {change: tally for change, tally in change_tallies(run).items() if change != "gone"},
        "comparison": list(comparison_lines(run)),
        "errors": errors,
        "warnings": [message for message in (*run.warnings, nothing_ran) if message],
        "causes": causes,
        "sweeps": sweeps,
        "most_bad_rows": _MOST_BAD_ROWS,
        "data": page_data(run, causes, sweeps),
    }


def _shares(run: Run, counts: Counter[Outcome], errors: int) -> list[tuple[str, int, str]]:
    """The parts of the summary bar. A trouble that has no case is as wide as an average file's cases."""
    file = max(1, len(run.results) // max(1, len({result.case.path for result in run.results})))
    troubles = [
        ("invalid", file * len(run.invalid), counted(len(run.invalid), "invalid file")),
        ("invalid", errors * max(1, len(run.results) // 20), "the run did not finish"),
    ]
    outcomes = [(outcome, counts[outcome], tally) for outcome, tally in tallies(counts).items()]
    return [share for share in (*troubles, *outcomes) if share[1]]


def _facts(run: Run) -> dict[str, str]:
    facts = {**run.properties, "seed": str(run.seed)}
    if run.shard:
        facts["shard"] = f"{run.shard.number} of {run.shard.count}"
    if run.started:
        facts["started"] = datetime.fromtimestamp(run.started, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return facts
