"""From report flags to subscribers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Subscriber


def files(junit: Path | None, junit_strict: bool, json: Path | None, html: Path | None) -> list[Subscriber]:
    from specrunner.api import file_reports

    if junit_strict and not junit:
        raise UsageError("--junit-strict changes the JUnit file, so name one too: --junit FILE.")
    paths = [path.resolve() for path in (junit, json, html) if path]
    if len(set(paths)) < len(paths):
        raise UsageError("--junit, --json and --html each need a file of their own.")
    return file_reports(junit=junit, junit_strict=junit_strict, json=json, html=html)


@contextmanager
def screen(
    *, verbose: bool, quiet: bool, durations: int = 0, live: bool = True
) -> Iterator[list[Subscriber]]:
    from specrunner.report.terminal import TerminalReport

    if verbose and quiet:
        raise UsageError("-v shows more and -q shows less. Choose one.")
    with closing(TerminalReport(verbose - quiet, durations, live)) as terminal:
        reports: list[Subscriber] = [terminal]
        if os.environ.get("GITHUB_ACTIONS") == "true":
            from specrunner.report.github import GitHubAnnotations

            reports.append(GitHubAnnotations())
        yield reports
