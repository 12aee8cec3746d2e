"""Annotations on a spec's lines, as workflow commands for GitHub Actions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from specrunner.core.results import Change, Event, Run, RunFinished
from specrunner.report.outcomes import failure_body, failures_by_cause, interruption, same_cause_heading
from specrunner.report.screen import Screen
from specrunner.report.text import cut_to_bytes, printable, shorten

# The runner drops what follows the first 4,096 characters, and the rerun command comes last.
_MESSAGE_LIMIT = 4000
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


class GitHubAnnotations:
    """A subscriber that prints one annotation for each cause, since GitHub shows only the first few."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._screen = Screen(stream)

    def __call__(self, event: Event) -> None:
        """Prints the annotations when the run has finished."""
        if isinstance(event, RunFinished):
            self._screen.write("".join(_commands(event.run)))


def _commands(run: Run) -> Iterator[str]:
    for error in filter(None, (run.fatal, interruption(run))):
        yield _command("error", error, title="specrunner")
    for problem in (diagnostic for invalid in run.invalid for diagnostic in invalid.diagnostics):
        columns = {"col": problem.column, "endColumn": problem.column + max(problem.width, 1) - 1}
        file = _in_repository(problem.path)
        yield _command(
            "error", problem.message, file=file, line=problem.line, **columns, title="Invalid spec"
        )
    causes = failures_by_cause(run.results)
    for results in sorted(causes, key=lambda results: results[0].change is Change.STILL_FAILING):
        case = results[0].case
        others = f"\n{same_cause_heading(results)}." if len(results) > 1 else ""
        message = failure_body(results[0], run.seed) + others
        lines = {"line": case.line, "endLine": max(case.line, case.last_line)}
        level = "notice" if run.is_excused(results[0]) else "error"
        yield _command(level, message, file=_in_repository(case.path), **lines, title=shorten(case.name, 255))
    for result in run.results:
        if result.flaky:
            case = result.case
            message = f"Flaky: it passed only on a retry, after: {result.earlier_attempts[-1].headline}"
            file = _in_repository(case.path)
            level = "error" if run.counts_against(result) else "warning"
            yield _command(level, message, file=file, line=case.line, title=shorten(case.name, 255))
    for warning in run.warnings:
        yield _command("warning", warning, title="specrunner")


def _command(level: str, message: str, **properties: str | int) -> str:
    spelled = ",".join(
        f"{name}={printable(str(value)).translate(_PROPERTY_ESCAPES)}" for name, value in properties.items()
    )
    body = cut_to_bytes(printable(message), _MESSAGE_LIMIT).translate(_MESSAGE_ESCAPES)
    return f"::{level} {spelled}::{body}\n"


def _in_repository(path: str) -> str:
    """GitHub reads paths from the repository's root, which need not be the working folder."""
    root = os.environ.get("GITHUB_WORKSPACE")
    absolute = Path(os.path.normpath(Path.cwd() / path))
    if root and absolute.is_relative_to(workspace := Path(root).resolve()):
        return absolute.relative_to(workspace).as_posix()
    return path
