"""A short summary in Markdown, for the page of a job on GitHub Actions.

Users' text stands only in code spans, where neither Markdown, HTML nor GitHub's mentions are read.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from specrunner.core.results import Change, Event, Result, Run, RunFinished
from specrunner.core.wording import counted
from specrunner.report.baseline import change_tallies
from specrunner.report.outcomes import (
    count_outcomes,
    failures_by_cause,
    flaky_in_words,
    heading_of,
    interruption,
    tallies,
    time_taken,
    why_nothing_ran,
)
from specrunner.report.text import one_line, shorten

_ITEMS_IN_A_SECTION = 10
_LONGEST_TEXT = 300


class MarkdownSummary:
    """A subscriber that appends to `path`, which other commands of the same step write to as well."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
        """Writes the summary when the run has finished."""
        if not isinstance(event, RunFinished):
            return
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write("".join(f"\n{block}\n" for block in _blocks(event.run)))
        except OSError as error:
            # Nobody asked for it, and a container may inherit the variable without the file.
            print(f"Warning: cannot write {one_line(str(self._path))}: {error.strerror}.", file=sys.stderr)


def _blocks(run: Run) -> Iterator[str]:
    shard = f" (shard {run.shard.number} of {run.shard.count})" if run.shard else ""
    yield f"### specrunner{shard}: {heading_of(run)}"
    yield f"{', '.join(tallies(count_outcomes(run.results)).values()) or 'No cases'} {time_taken(run)}."
    if run.fatal:
        yield f"The run could not go on: {_code(run.fatal)}"
    if message := interruption(run) or why_nothing_ran(run):
        yield message
    if baseline := run.baseline:
        changes = ", ".join(change_tallies(run).values()) or "no case has changed"
        yield f"Against {_code(baseline.name)}: {changes}."
        changed = baseline.changed.items()
        yield from _section(
            "Changed since then", (_code(f"{key}: {' → '.join(both)}") for key, both in changed)
        )
    problems = (each for file in run.invalid for each in file.diagnostics)
    yield from _section(
        "Invalid specs", (_item(f"{each.path}:{each.line}", each.message) for each in problems)
    )
    causes = failures_by_cause(run.results)
    for change in (None, Change.NEWLY_FAILING, Change.STILL_FAILING):
        title = change.capitalize() if change else "Failures"
        yield from _section(title, (_cause(results) for results in causes if results[0].change is change))
    yield from _section(
        "Flaky", (_item(each.case.id, flaky_in_words(each)) for each in run.results if each.flaky)
    )
    for change in (Change.FIXED, Change.NOT_RETESTED, Change.NEW):
        yield from _section(
            change.capitalize(), (_code(each.case.id) for each in run.results if each.change is change)
        )
    yield from _section("Gone", map(_code, baseline.gone if baseline else ()))
    yield from _section("Warnings", map(_code, run.warnings))


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    lines = list(items)
    if len(lines) > _ITEMS_IN_A_SECTION + 1:
        lines[_ITEMS_IN_A_SECTION:] = [f"and {len(lines) - _ITEMS_IN_A_SECTION:,} more"]
    if lines:
        yield f"#### {title}"
        yield "\n".join(f"- {line}" for line in lines)


def _cause(results: list[Result]) -> str:
    first, *others = results
    return _item(
        first.case.id, first.verdict.headline, f" and {counted(len(others), 'more case')}" if others else ""
    )


def _item(name: str, message: str, remark: str = "") -> str:
    return f"{_code(name)}{remark}: {_code(message)}"


def _code(text: str) -> str:
    text = shorten(one_line(text), _LONGEST_TEXT)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
