"""The report for a person at a terminal, or reading a CI log."""

from __future__ import annotations

from typing import TextIO

from specrunner.core.diagnostics import InvalidFile
from specrunner.core.results import CaseFinished, Event, Result, Run, RunFinished, RunStarted
from specrunner.core.wording import counted
from specrunner.report.diagnostics import print_diagnostics
from specrunner.report.outcomes import outcome_of
from specrunner.report.progress import Progress, ProgressBar, ProgressLog
from specrunner.report.screen import Screen
from specrunner.report.terminal_failures import FailurePrinter
from specrunner.report.terminal_summary import print_summary
from specrunner.report.text import one_line, time_span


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
        self._explained: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case CaseFinished(result):
                self._case_finished(result)
            case RunStarted(cases, invalid):
                self._explain(invalid)
                self._start(cases)
            case RunFinished(run):
                self._finish(run)

    def close(self) -> None:
        """Take the bar down when the run ends with an exception and no `RunFinished`. Safe to repeat."""
        self._progress.close()

    def _explain(self, invalid: tuple[InvalidFile, ...]) -> None:
        for file in invalid:
            if file.path not in self._explained:
                self._explained.add(file.path)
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
        self._explain(run.invalid)
        FailurePrinter(run, self._screen, self._verbosity).print()
        print_summary(run, self._screen, self._verbosity, self._durations)
