"""The part of the terminal report that says what went wrong."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from textwrap import indent

from specrunner.core.cases import CaseInfo
from specrunner.core.results import Result, Run
from specrunner.report.causes import check_of, failures_by_cause, group_by, same_cause_heading
from specrunner.report.outcomes import outcome_of
from specrunner.report.screen import Screen, Style
from specrunner.report.sweeps import Cell, Grid, Sweep, find_sweeps
from specrunner.report.text import (
    cells,
    keep_end_lines,
    one_line,
    plain_output,
    printable,
    shorten,
    spec_lines,
)
from specrunner.report.wording import remarks, rerun_command

_NAMED_ROWS = 4


class FailurePrinter:
    def __init__(self, run: Run, screen: Screen, verbosity: int) -> None:
        self._run = run
        self._screen = screen
        self._paint = screen.paint
        self._quiet = verbosity < 0
        self._verbose = verbosity > 0
        self._source = cache(lambda path: spec_lines(run.sources.get(path, "")))

    def print(self) -> None:
        causes = failures_by_cause(self._run.results)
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
        yield self._heading(outcome.upper(), outcome.style, case, f"{case.test}[{case.variant}]")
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
        yield f"  {self._paint('Rerun:', 'dim')} {rerun_command(case, self._run.seed)}"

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
        return [shorten(line, 1000) for line in keep_end_lines(text, lines)]

    def _other_rows(self, results: list[Result]) -> Iterator[str]:
        heading, others = same_cause_heading(results), results[1:]
        if self._verbose:
            yield f"  {heading}:"
            yield from (one_line(f"    [{each.case.variant}] {each.verdict.headline}") for each in others)
            return
        named = " ".join(one_line(f"[{each.case.variant}]") for each in others[:_NAMED_ROWS])
        yield f"  {heading}: {named}" + (" ... (-v lists all)" if len(others) > _NAMED_ROWS else "")

    def _sweep(self, sweep: Sweep) -> Iterator[str]:
        yield self._heading("SWEEP", "cyan", sweep.case, sweep.case.test)
        yield f"  {sweep.summary}"
        if sweep.grid.row_axis or len(sweep.grid.columns) > 2:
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
        if any(cell.bad and cell.good for row in grid.rows.values() for cell in row):
            yield self._paint("    (a fraction is the share of a cell's cases that went wrong)", "dim")


def _cell_style(cell: Cell) -> Style:
    if cell.bad:
        return "yellow" if cell.good else "red"
    return "green" if cell.good else "dim"
