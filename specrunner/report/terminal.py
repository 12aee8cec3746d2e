"""The report for a terminal or a CI log: progress, then each failure, then a summary."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from functools import cache
from textwrap import indent
from typing import TextIO

from specrunner.core.cases import CaseInfo
from specrunner.core.diagnostics import InvalidFile
from specrunner.core.results import CaseFinished, Change, Event, Result, Run, RunFinished, RunStarted, Status
from specrunner.core.wording import counted
from specrunner.report.baseline import comparison_lines
from specrunner.report.diagnostics import print_diagnostics
from specrunner.report.outcomes import (
    Outcome,
    check_of,
    count_outcomes,
    failures_by_cause,
    figures,
    flaky_in_words,
    group_by,
    interruption,
    outcome_of,
    remarks,
    rerun_command,
    same_cause_heading,
    time_taken,
    why_nothing_ran,
    without_numbers,
)
from specrunner.report.progress import Progress, ProgressBar, ProgressLog, coloured_counts
from specrunner.report.screen import Screen, Style
from specrunner.report.sweeps import BadRow, Cell, Grid, Sweep, find_sweeps
from specrunner.report.text import (
    cells,
    cut_to_lines,
    one_line,
    plain_output,
    printable,
    shorten,
    spec_lines,
    time_span,
)

_NAMED_ROWS = 4
_LINES_IN_A_SECTION = 20


class TerminalReport:
    """Prints progress, then the failures, then a summary. `RunFinished` alone gives the last two.

    `verbosity` is -1 for `-q` and 1 for `-v`. `durations` is how many of the slowest cases to list.
    `live=False` draws no bar, for when cases or a debugger write to the same terminal.
    """

    def __init__(
        self, verbosity: int = 0, durations: int = 0, live: bool = True, stream: TextIO | None = None
    ) -> None:
        self._verbosity = verbosity
        self._durations = durations
        self._live = live
        self._stream = stream
        self._screen = Screen(stream)
        self._progress = Progress(self._screen, 0)
        self._printed_files: set[str] = set()

    def __call__(self, event: Event) -> None:
        """Prints what the event adds to the report."""
        match event:
            case CaseFinished(result):
                self._case_finished(result)
            case RunStarted(cases, invalid):
                self._print_invalid(invalid)
                self._start(cases)
            case RunFinished(run):
                self._finish(run)

    def close(self) -> None:
        """Removes the progress bar, as is needed when a run ends with an exception. Safe to repeat."""
        self._progress.close()

    def _print_invalid(self, invalid: tuple[InvalidFile, ...]) -> None:
        for file in invalid:
            if file.path not in self._printed_files:
                self._printed_files.add(file.path)
                print_diagnostics(file.diagnostics, self._stream)

    def _start(self, cases: int) -> None:
        if self._verbosity < 0 or not cases:
            return
        self._screen.print_lines([f"Running {counted(cases, 'case')}"])
        if self._live and self._screen.interactive:
            self._progress = ProgressBar(self._screen, cases)
        elif not self._screen.interactive:
            self._progress = ProgressLog(self._screen, cases)

    def _case_finished(self, result: Result) -> None:
        outcome = outcome_of(result)
        if self._verbosity > 0:
            word = self._screen.paint(f"{outcome.upper():7}", outcome.style)
            line = f"{time_span(result.duration):>8}  {result.case.id}  {result.verdict.headline}"
            self._progress.print(f"{word}{one_line(line.rstrip())}")
        self._progress.advance(outcome)

    def _finish(self, run: Run) -> None:
        self.close()
        self._print_invalid(run.invalid)
        _FailurePrinter(run, self._screen, self._verbosity).print()
        _print_summary(run, self._screen, self._verbosity, self._durations)


class _FailurePrinter:
    """Prints the part of the report that says what went wrong."""

    def __init__(self, run: Run, screen: Screen, verbosity: int) -> None:
        self._run = run
        self._screen = screen
        self._paint = screen.paint
        self._quiet = verbosity < 0
        self._verbose = verbosity > 0
        self._source = cache(lambda path: spec_lines(run.sources.get(path, "")))

    def print(self) -> None:
        """Prints each group of like failures once, and after a check's failures its sweep."""
        causes = [
            results
            for results in failures_by_cause(self._run.results)
            if self._verbose or not self._run.is_excused(results[0])
        ]
        sweeps = (
            {} if self._quiet or not causes else {each.key: each for each in find_sweeps(self._run.results)}
        )
        for check, of_check in group_by(causes, lambda results: check_of(results[0])).items():
            for results in of_check:
                self._screen.print_lines(["", *self._cause(results)])
            if check in sweeps:
                self._screen.print_lines(["", *self._sweep(sweeps[check])])

    def _cause(self, results: list[Result]) -> Iterator[str]:
        result = results[0]
        case, outcome = result.case, outcome_of(result)
        heading = self._heading(outcome.upper(), outcome.style, case, f"{case.test}[{case.variant}]")
        yield f"{heading}  ({result.change})" if result.change else heading
        if not self._quiet:
            yield from self._spec(case)
        yield indent(printable(result.verdict.headline), "  ")
        if not self._quiet:
            for paragraph in remarks(result):
                yield from (f"  {line}" for line in self._excerpt(printable(paragraph), 60))
            yield from self._output("stdout", result.stdout)
            yield from self._output("stderr", result.stderr)
        if len(results) > 1:
            yield from self._other_rows(results)
        yield f"  {self._paint('Rerun:', 'dim')} {rerun_command(result, self._run.seed)}"

    def _heading(self, word: str, style: Style, case: CaseInfo, name: str) -> str:
        place = f"{one_line(case.path)}:{case.line}"
        subject = self._paint(one_line(name), "bold")
        return f"{self._paint(word, style)} {place}  {subject}  {one_line(case.check)}"

    def _spec(self, case: CaseInfo) -> Iterator[str]:
        last = min(case.last_line, case.line + 30) if self._verbose else case.line
        for number, line in enumerate(self._source(case.path)[case.line - 1 : last], case.line):
            if line.strip():
                shown = shorten(one_line(line.expandtabs(4)), max(20, self._screen.width - 8))
                yield self._paint(f"{number:5} | {shown}", "dim")

    def _output(self, name: str, captured: str) -> Iterator[str]:
        if captured.strip():
            yield self._paint(f"  Captured {name}:", "dim")
            yield from (f"    {line}" for line in self._excerpt(plain_output(captured), 20))

    def _excerpt(self, text: str, lines: int) -> list[str]:
        if self._verbose:
            return text.rstrip("\n").split("\n")
        return [shorten(line, 1000) for line in cut_to_lines(text, lines)]

    def _other_rows(self, results: list[Result]) -> Iterator[str]:
        heading, others = same_cause_heading(results), results[1:]
        if self._verbose:
            yield f"  {heading}:"
            yield from (one_line(f"    [{each.case.variant}] {each.verdict.headline}") for each in others)
            return
        named = " ".join(one_line(f"[{each.case.variant}]") for each in others[:_NAMED_ROWS])
        yield f"  {heading}: {named}" + (" ... (-v lists all)" if len(others) > _NAMED_ROWS else "")

    def _sweep(self, sweep: Sweep) -> Iterator[str]:
        yield self._heading("SWEEP" if sweep.grid else "TABLE", "cyan", sweep.case, sweep.case.test)
        yield f"  {sweep.summary}"
        if sweep.grid is None:
            lines = _at_most(
                list(map(_bad_row, sweep.bad_rows)), None if self._verbose else _LINES_IN_A_SECTION
            )
            yield from (f"    {line}" for line in lines)
        elif sweep.grid.row_axis or len(sweep.grid.columns) > 2:
            yield from self._grid(sweep.grid)

    def _grid(self, grid: Grid) -> Iterator[str]:
        corner = f"{grid.row_axis} \\ {grid.column_axis}" if grid.row_axis else grid.column_axis
        header = [shorten(label, 40) for label in (corner, *grid.columns)]
        body = [[shorten(label, 40), *(cell.label for cell in row)] for label, row in grid.rows.items()]
        widths = [max(map(cells, column)) + 2 for column in zip(header, *body, strict=True)]
        if sum(widths) + 2 > self._screen.width:
            return  # A grid that wraps says less than the sentence above it.

        def line(labels: list[str], styles: list[Style]) -> str:
            columns = zip(labels, styles, widths, strict=True)
            padded = (
                self._paint(text, style) + " " * (width - cells(text)) for text, style, width in columns
            )
            return f"    {''.join(padded)}".rstrip()

        yield line(header, ["dim"] * len(header))
        for labels, row in zip(body, grid.rows.values(), strict=True):
            yield line(labels, ["dim", *map(_cell_style, row)])


def _bad_row(row: BadRow) -> str:
    found = "got {}, expected {}".format(*row.values) if row.values else row.result.verdict.headline
    return one_line(f"[{row.result.case.variant}]  {shorten(found, 500)}")


def _cell_style(cell: Cell) -> Style:
    if cell.bad:
        return "yellow" if cell.good else "red"
    return "green" if cell.good else "dim"


def _print_summary(run: Run, screen: Screen, verbosity: int, durations: int) -> None:
    """Prints all that follows the failures, down to the totals."""
    by_outcome = group_by(run.results, outcome_of)
    sections = {"Flaky": _flaky(by_outcome.get(Outcome.FLAKY, []))}
    if verbosity >= 0:
        sections |= {
            **_changes(run),
            "Figures": _figures(run),
            "Notes": _notes(run),
            "Known failures": _reasons(by_outcome.get(Outcome.KNOWN_FAILURE, [])),
            "Skipped": _skips(by_outcome.get(Outcome.SKIPPED, []), verbosity > 0),
            "Not run": _reasons(by_outcome.get(Outcome.NOT_RUN, []) if run.signal is None else []),
            "Files": _files(run, screen, verbosity > 0),
        }
    for title, lines in sections.items():
        _print_section(screen, title, list(lines), None if verbosity > 0 else _LINES_IN_A_SECTION)
    _print_section(screen, "Slowest cases", list(_slowest(run, durations)), None)
    screen.print_lines(["", *_alerts(run, screen), *_totals(run, screen)])


def _print_section(screen: Screen, title: str, lines: list[str], limit: int | None) -> None:
    if lines:
        screen.print_lines(
            ["", screen.paint(title, "bold"), *(f"  {line}" for line in _at_most(lines, limit))]
        )


def _at_most(lines: list[str], limit: int | None) -> list[str]:
    if limit is None or len(lines) <= limit + 1:
        return lines
    return [*lines[:limit], f"and {len(lines) - limit:,} more (-v lists all)"]


def _changes(run: Run) -> dict[str, Iterator[str]]:
    """A section for each change, but for the failures that are printed in full."""
    if run.baseline is None:
        return {}
    excused = failures_by_cause(filter(run.is_excused, run.results))
    by_change = group_by(run.results, lambda result: result.change)
    return {
        "Still failing": (_with_cases(each[0].verdict.headline, each[0], len(each) - 1) for each in excused),
        "Fixed": _ids(by_change.get(Change.FIXED, [])),
        "Not retested (went wrong in the baseline, and not run or not hunted now)": _ids(
            by_change.get(Change.NOT_RETESTED, [])
        ),
        "New": _ids(by_change.get(Change.NEW, [])),
        "Gone": map(one_line, run.baseline.gone),
    }


def _ids(results: list[Result]) -> Iterator[str]:
    for first, *others in group_by(results, check_of).values():
        yield one_line(first.case.id) + (f" and {len(others):,} more" if others else "")


def _flaky(results: list[Result]) -> Iterator[str]:
    for result in results:
        change = f"  ({result.change})" if result.change else ""
        yield one_line(f"{result.case.id} {flaky_in_words(result)}{change}")


def _figures(run: Run) -> Iterator[str]:
    for result in run.results:
        if not result.verdict.status.is_bad and (measured := figures(result.verdict)):
            yield one_line(f"{result.case.id}  {'; '.join(measured)}")


def _notes(run: Run) -> Iterator[str]:
    """The notes of cases that did not go wrong. A failure's notes are printed with the failure."""
    noted = ((note, r) for r in run.results if not r.verdict.status.is_bad for note in r.verdict.notes)
    for alike in group_by(noted, lambda pair: without_numbers(pair[0])).values():
        note, first = alike[0]
        varies = any(other != note for other, _ in alike)
        yield _with_cases(note, first, len(alike) - 1, " with other numbers" if varies else "")


def _reasons(results: list[Result]) -> Iterator[str]:
    for reason, alike in group_by(results, lambda result: result.verdict.headline).items():
        yield _with_cases(reason or "No reason was given.", alike[0], len(alike) - 1)


def _skips(results: list[Result], verbose: bool) -> Iterator[str]:
    """A skip is expected, so it gets only its reason, its count and its file."""
    if verbose:
        yield from _reasons(results)
        return
    for reason, alike in group_by(results, lambda result: result.verdict.headline).items():
        files = {result.case.path for result in alike}
        where = alike[0].case.path if len(files) == 1 else counted(len(files), "file")
        yield one_line(f"{reason or 'No reason was given.'}  ({counted(len(alike), 'case')} in {where})")


def _with_cases(remark: str, first: Result, others: int, caveat: str = "") -> str:
    more = f" and {others:,} more{caveat}" if others else ""
    return one_line(f"{remark}  ({first.case.id}{more})")


def _files(run: Run, screen: Screen, verbose: bool) -> Iterator[str]:
    by_file = group_by(run.results, lambda result: result.case.path)
    if len(by_file) < 2:
        return
    files = {one_line(path): count_outcomes(results) for path, results in by_file.items()}
    idle = [name for name, counts in files.items() if counts.keys() == {Outcome.SKIPPED}]
    if len(idle) > 1 and not verbose:
        skips = sum((files.pop(name) for name in idle), Counter[Outcome]())
        files[f"{len(idle):,} files in which nothing ran"] = skips
    width = min(50, max(map(cells, files)))
    # Files with trouble come first, so that they are not the ones left out of a long list.
    for name in sorted(
        files, key=lambda name: files[name].keys().isdisjoint((Outcome.FAILED, Outcome.ERROR))
    ):
        yield f"{name}{' ' * (width - cells(name))}  {coloured_counts(files[name], screen)}"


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
    yield from map(one_line, comparison_lines(run))
    if any(map(run.is_excused, run.results)):
        yield "With --fail-on new, the cases that are still failing do not count."
    if any(result.flaky and run.counts_against(result) for result in run.results):
        yield screen.paint("With --fail-on-flaky, a flaky case fails the run.", "red")


def _hanging(message: str) -> str:
    return indent(printable(message), "  ").strip()


def _totals(run: Run, screen: Screen) -> Iterator[str]:
    parts = [coloured_counts(count_outcomes(run.results), screen)]
    if run.invalid:
        parts.append(screen.paint(counted(len(run.invalid), "invalid file"), "red"))
    context = [f"seed {run.seed}"] if run.seed else []
    if run.shard:
        context.append(f"shard {run.shard.number} of {run.shard.count}")
    if totals := ", ".join(filter(None, parts)):
        yield f"{totals} {time_taken(run)}" + (f" ({', '.join(context)})" if context else "")
