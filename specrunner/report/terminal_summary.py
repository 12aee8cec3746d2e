"""The end of the terminal report: all that is worth knowing besides the failures."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from textwrap import indent

from specrunner.core.results import Result, Run, Status
from specrunner.core.wording import counted
from specrunner.report.causes import group_by, without_numbers
from specrunner.report.outcomes import Outcome, count_outcomes, interruption, outcome_of, why_nothing_ran
from specrunner.report.progress import painted_tallies
from specrunner.report.screen import Screen
from specrunner.report.text import cells, one_line, printable, time_span
from specrunner.report.wording import figures

_LINES_IN_A_SECTION = 20


def print_summary(run: Run, screen: Screen, verbosity: int, durations: int) -> None:
    by_outcome = group_by(run.results, outcome_of)
    sections = {"Flaky": _flaky(by_outcome.get(Outcome.FLAKY, []))}
    if verbosity >= 0:
        sections |= {
            "Figures": _figures(run),
            "Notes": _notes(run),
            "Known failures": _reasons(by_outcome.get(Outcome.KNOWN_FAILURE, [])),
            "Skipped": _reasons(by_outcome.get(Outcome.SKIPPED, [])),
            "Not run": _reasons(by_outcome.get(Outcome.NOT_RUN, []) if run.signal is None else []),
            "Files": _files(run, screen),
        }
    for title, lines in sections.items():
        _print_section(screen, title, list(lines), None if verbosity > 0 else _LINES_IN_A_SECTION)
    _print_section(screen, "Slowest cases", list(_slowest(run, durations)), None)
    screen.print_lines(["", *_alerts(run, screen), *_totals(run, screen)])


def _print_section(screen: Screen, title: str, lines: list[str], limit: int | None) -> None:
    if limit is not None and len(lines) > limit + 1:
        lines = [*lines[:limit], f"and {len(lines) - limit:,} more (-v lists all)"]
    if lines:
        screen.print_lines(["", screen.paint(title, "bold"), *(f"  {line}" for line in lines)])


def _flaky(results: list[Result]) -> Iterator[str]:
    for result in results:
        attempts = result.earlier_attempts
        yield one_line(
            f"{result.case.id} passed on attempt {len(attempts) + 1}, after: {attempts[-1].headline}"
        )


def _figures(run: Run) -> Iterator[str]:
    for result in run.results:
        if not result.verdict.status.is_bad and (measured := figures(result.verdict)):
            yield one_line(f"{result.case.id}  {'; '.join(measured)}")


def _notes(run: Run) -> Iterator[str]:
    """A failure's notes stand with the failure."""
    noted = ((note, r) for r in run.results if not r.verdict.status.is_bad for note in r.verdict.notes)
    for alike in group_by(noted, lambda pair: without_numbers(pair[0])).values():
        note, first = alike[0]
        varies = any(other != note for other, _ in alike)
        yield _said_of(note, first, len(alike) - 1, " with other numbers" if varies else "")


def _reasons(results: list[Result]) -> Iterator[str]:
    for reason, alike in group_by(results, lambda result: result.verdict.headline).items():
        yield _said_of(reason or "No reason was given.", alike[0], len(alike) - 1)


def _said_of(remark: str, first: Result, others: int, caveat: str = "") -> str:
    more = f" and {others:,} more{caveat}" if others else ""
    return one_line(f"{remark}  ({first.case.id}{more})")


def _files(run: Run, screen: Screen) -> Iterator[str]:
    files = group_by(run.results, lambda result: result.case.path)
    if len(files) < 2:
        return
    width = min(50, max(cells(one_line(path)) for path in files))
    # Files with trouble come first, so that they are not the ones left out of a long list.
    for path in sorted(files, key=lambda path: not any(r.verdict.status.is_bad for r in files[path])):
        name = one_line(path)
        yield f"{name}{' ' * (width - cells(name))}  {painted_tallies(count_outcomes(files[path]), screen)}"


def _slowest(run: Run, count: int) -> Iterator[str]:
    timed = (r for r in run.results if r.duration or r.verdict.status is not Status.SKIPPED)
    for result in heapq.nlargest(count, timed, key=lambda result: result.duration):
        yield f"{time_span(result.duration):>8}  {one_line(result.case.id)}"


def _alerts(run: Run, screen: Screen) -> Iterator[str]:
    for warning in run.warnings:
        yield f"{screen.paint('Warning:', 'yellow')} {_hanging(warning)}"
    for invalid in run.invalid:
        path, problems = one_line(invalid.path), counted(len(invalid.diagnostics), "problem")
        yield f"{screen.paint('Invalid:', 'red')} {path} has {problems}, shown above, and did not run."
    if run.fatal:
        yield f"{screen.paint('The run could not go on:', 'red')} {_hanging(run.fatal)}"
    if message := interruption(run) or why_nothing_ran(run):
        yield screen.paint(message, "yellow")


def _hanging(message: str) -> str:
    return indent(printable(message), "  ").strip()


def _totals(run: Run, screen: Screen) -> Iterator[str]:
    parts = [painted_tallies(count_outcomes(run.results), screen)]
    if run.invalid:
        parts.append(screen.paint(counted(len(run.invalid), "invalid file"), "red"))
    context = [f"seed {run.seed}"] if run.seed else []
    if run.shard:
        context.append(f"shard {run.shard.number} of {run.shard.count}")
    if totals := ", ".join(filter(None, parts)):
        yield f"{totals} in {time_span(run.duration)}" + (f" ({', '.join(context)})" if context else "")
