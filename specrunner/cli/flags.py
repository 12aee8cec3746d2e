"""Arguments and flags that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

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
