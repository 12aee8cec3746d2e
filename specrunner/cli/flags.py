"""Arguments and flags that several commands share, and the reports that they ask for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from specrunner.cli import defaults
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import FailOn, Subscriber
from specrunner.report.text import printable

CHOOSING, JUDGING, REPORTS = "Choosing cases", "Judging the run", "Reports"

Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="[PATH or ID]...", help="Spec files, folders or case ids.", show_default="specs/"),
]
Keywords = Annotated[
    list[str] | None,
    typer.Option("-k", metavar="TEXT", help="Only cases whose id contains this.", rich_help_panel=CHOOSING),
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TAG", help="Only tests with this tag.", rich_help_panel=CHOOSING),
]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--device", metavar="DEVICE", help="Only the cases for this device.", rich_help_panel=CHOOSING
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude", metavar="TEXT", help="Leave out cases whose id contains this.", rich_help_panel=CHOOSING
    ),
]
ExcludeTags = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude-tag", metavar="TAG", help="Leave out tests with this tag.", rich_help_panel=CHOOSING
    ),
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Only part I of N, from 1.", rich_help_panel=CHOOSING)
]
Timings = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Balance shards by these JSON results.", rich_help_panel=CHOOSING),
]
AllowEmpty = Annotated[
    bool,
    typer.Option("--allow-empty", help="Exit with 0, not 5, when nothing ran.", rich_help_panel=CHOOSING),
]
Durations = Annotated[int, typer.Option(min=0, help="List this many slowest cases.", rich_help_panel=REPORTS)]
SEED_HELP = "Added to every test's seed, for other random inputs."
Seed = Annotated[int, typer.Option(min=0, help=SEED_HELP)]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.", rich_help_panel=REPORTS)]
JunitStrict = Annotated[
    bool,
    typer.Option("--junit-strict", help="Keep the JUnit file to Jenkins's schema.", rich_help_panel=REPORTS),
]
Json = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write JSON results.", rich_help_panel=REPORTS)
]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write an HTML page.", rich_help_panel=REPORTS)
]
Verbose = Annotated[bool, typer.Option("-v", "--verbose", help="Show every case.", rich_help_panel=REPORTS)]
Quiet = Annotated[
    bool, typer.Option("-q", "--quiet", help="Show only failures and the totals.", rich_help_panel=REPORTS)
]
Baseline = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Mark what has changed since these JSON results.", rich_help_panel=JUDGING
    ),
]
FailOnWhich = Annotated[
    FailOn | None,
    typer.Option(
        "--fail-on",
        metavar="any|new",
        help="With `new`, failures that the baseline has too do not count. Default: any.",
        rich_help_panel=JUDGING,
    ),
]
FailOnFlaky = Annotated[
    bool,
    typer.Option("--fail-on-flaky", help="Count a pass on a retry as a failure.", rich_help_panel=JUDGING),
]
NoConfig = Annotated[
    bool,
    typer.Option(
        "--no-config",
        callback=defaults.read_defaults,
        is_eager=True,
        help="Ignore the defaults in pyproject.toml.",
    ),
]


def filters(context: typer.Context) -> dict[str, Any]:
    """The arguments of `load` for the flags that choose cases.

    What the command line asks for by name runs, whatever the defaults in `pyproject.toml` leave out.
    """
    given = {name: list(context.params[name] or ()) for name in ("keywords", "exclude")}
    given |= {name: comma_separated(context.params[name]) for name in ("tags", "devices", "exclude_tags")}
    preset = {name: given.pop(name) for name in list(given) if defaults.is_default(context, name)}
    targets = context.params["targets"] or ()
    if targets and all("::" in target for target in targets):
        return given
    named = [f"{Path(target).as_posix()}/".casefold() for target in (*targets, *given.get("keywords", ()))]
    if "exclude" in preset:
        preset["exclude"] = [
            text for text in preset["exclude"] if not any(text.casefold() in each for each in named)
        ]
    if "exclude_tags" in preset:
        preset["exclude_tags"] = [tag for tag in preset["exclude_tags"] if tag not in given.get("tags", ())]
    if words := defaults.spelled(context, preset):
        print(f"From pyproject.toml: {printable(words)}", file=sys.stderr)
    return given | preset


def verbosity(context: typer.Context) -> int:
    """1 for `-v`, -1 for `-q`, and else 0. The command line wins over `pyproject.toml`."""
    verbose, quiet = context.params["verbose"], context.params["quiet"]
    if not (verbose and quiet):
        return int(verbose - quiet)
    if defaults.is_default(context, "verbose") == defaults.is_default(context, "quiet"):
        raise UsageError("-v shows more and -q shows less. Choose one.")
    return 1 if defaults.is_default(context, "quiet") else -1


def comma_separated(values: list[str] | None) -> list[str]:
    """The words of a flag that may be repeated, or take a list such as `slow,gpu`."""
    return [word.strip() for value in values or () for word in value.split(",") if word.strip()]


def sharding(shard: str | None, timings: Path | None) -> dict[str, Any]:
    """The arguments of `load` for these two flags."""
    if shard is None:
        if timings:
            raise UsageError("--timings balances shards, so name one too: --shard 1/4.")
        return {}
    if not (numbers := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)):
        raise UsageError(
            f"--shard takes a part and the number of parts, such as `--shard 1/4`, not `{shard}`."
        )
    from specrunner.report.json_results import read_run

    results = read_run(timings).results if timings else ()
    seconds = {result.case.id: result.duration for result in results if result.started}
    return {"shard": (int(numbers[1]), int(numbers[2])), "timings": seconds}


def files(junit: Path | None, junit_strict: bool, json: Path | None, html: Path | None) -> list[Subscriber]:
    """Subscribers that write the report files."""
    from specrunner.api import file_reports

    if junit_strict and not junit:
        raise UsageError("--junit-strict changes the JUnit file, so name one too: --junit FILE.")
    paths = [path.resolve() for path in (junit, json, html) if path]
    if len(set(paths)) < len(paths):
        raise UsageError("--junit, --json and --html each need a file of their own.")
    return file_reports(junit=junit, junit_strict=junit_strict, json=json, html=html)


@contextmanager
def screen(verbosity: int, *, durations: int = 0, live: bool = True) -> Iterator[list[Subscriber]]:
    """Subscribers that write to the terminal, and to GitHub's annotations and summary when it runs there."""
    from specrunner.report.terminal import TerminalReport

    with closing(TerminalReport(verbosity, durations, live)) as terminal:
        reports: list[Subscriber] = [terminal]
        if os.environ.get("GITHUB_ACTIONS") == "true":
            from specrunner.report.github import GitHubAnnotations

            reports.append(GitHubAnnotations())
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            from specrunner.report.markdown import MarkdownSummary

            reports.append(MarkdownSummary(Path(summary)))
        yield reports
