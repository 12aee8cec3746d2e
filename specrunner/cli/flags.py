"""Arguments and flags that several commands share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from specrunner.core.diagnostics import UsageError

CHOOSING, REPORTS = "Choosing cases", "Reports"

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
Seed = Annotated[int, typer.Option(min=0, help="Added to every test's seed, for other random inputs.")]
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


def comma_separated(values: list[str] | None) -> list[str]:
    """A flag may be repeated, or take a list such as `slow,gpu`."""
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
