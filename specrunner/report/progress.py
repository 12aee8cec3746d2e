"""What the terminal shows while cases run: a progress bar, or a line now and then for a log."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from typing import TextIO, cast

from specrunner.report.outcomes import Outcome, tallies
from specrunner.report.screen import Screen
from specrunner.report.text import time_span


def coloured_counts(counts: Counter[Outcome], screen: Screen) -> str:
    """Such as `2 failed, 5 passed`, each in its outcome's colour."""
    return ", ".join(screen.paint(text, outcome.style) for outcome, text in tallies(counts).items())


class Progress:
    """Counts finished cases and shows nothing. The subclasses show the count."""

    def __init__(self, screen: Screen, total: int) -> None:
        self._screen = screen
        self._total = total
        self._done = 0
        self._counts: Counter[Outcome] = Counter()
        self._first_ended = 0.0

    def advance(self, outcome: Outcome) -> None:
        """Counts one finished case."""
        if not self._done:
            self._first_ended = time.monotonic()
        self._counts[outcome] += 1
        self._done += 1

    def print(self, line: str) -> None:
        """Prints a line without disturbing the display."""
        self._screen.print_lines([line])

    def close(self) -> None:
        """Removes the display."""

    def _status(self) -> str:
        parts = [f"{self._done:,}/{self._total:,}", coloured_counts(self._counts, self._screen)]
        # Timed from the first result, since workers start only once. Skips take no time.
        timed = self._done - self._counts[Outcome.SKIPPED] - 1
        elapsed = time.monotonic() - self._first_ended
        if timed > 0 and elapsed >= 1 and self._done < self._total:
            parts.append(f"about {time_span(max(1, elapsed / timed * (self._total - self._done)))} left")
        return "  ".join(filter(None, parts))


class ProgressLog(Progress):
    """Prints the counts as a plain line now and then, for a log."""

    SECONDS_BETWEEN_LINES = 10.0

    def __init__(self, screen: Screen, total: int) -> None:
        super().__init__(screen, total)
        self._last_line = time.monotonic()

    def advance(self, outcome: Outcome) -> None:
        """Counts one finished case, and prints a line if the last was long enough ago."""
        super().advance(outcome)
        now = time.monotonic()
        if now - self._last_line >= self.SECONDS_BETWEEN_LINES and self._done < self._total:
            self._last_line = now
            self.print(f"[{self._done * 100 // self._total:3}%] {self._status()}")


class ProgressBar(Progress):
    """A bar that its own thread draws, so that cases never wait for it and its clock keeps running."""

    def __init__(self, screen: Screen, total: int) -> None:
        super().__init__(screen, total)
        self._waiting_lines: deque[str] = deque()
        self._closed = threading.Event()
        self._painter = threading.Thread(target=self._draw_until_closed, name="progress bar", daemon=True)
        self._painter.start()

    def print(self, line: str) -> None:
        """Queues a line for the thread to print above the bar."""
        self._waiting_lines.append(line)

    def close(self) -> None:
        """Prints the queued lines and removes the bar."""
        self._closed.set()
        self._painter.join()

    def _draw_until_closed(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar as Bar
        from rich.segment import Segment, Segments
        from rich.table import Table
        from rich.text import Text

        console = Console(file=cast(TextIO, self._screen), force_terminal=True, force_interactive=True)
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            console.show_cursor()  # A killed run could not bring it back.
            closed = False
            while not closed:
                closed = self._closed.wait(0.1)
                lines = [self._waiting_lines.popleft() for _ in range(len(self._waiting_lines))]
                if lines:
                    console.print(Segments([Segment("\n".join(lines) + "\n")]), crop=False)
                row = Table.grid(padding=(0, 2))
                row.add_column()
                row.add_column(no_wrap=True, overflow="crop")
                bar = Bar(self._total, self._done, width=min(30, console.width // 4), complete_style="cyan")
                row.add_row(bar, Text.from_ansi(self._status()))
                live.update(row, refresh=True)
