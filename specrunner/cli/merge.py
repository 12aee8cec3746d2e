"""`specrunner merge`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from specrunner.cli import flags
from specrunner.core.results import RunFinished


def merge(
    shards: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The JSON results of each shard.")],
    junit: flags.Junit = None,
    junit_strict: flags.JunitStrict = False,
    json: flags.Json = None,
    html: flags.Html = None,
    durations: flags.Durations = 0,
    allow_empty: flags.AllowEmpty = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
) -> None:
    """Join the results of `run --shard`, and report and exit as one run would."""
    from specrunner.report.json_results import read_intact_run
    from specrunner.report.merge import merge_runs

    files = flags.files(junit, junit_strict, json, html)
    names = [f"{path} (again)" if path in shards[:index] else str(path) for index, path in enumerate(shards)]
    run = merge_runs(dict(zip(names, map(read_intact_run, shards), strict=True)))
    run = dataclasses.replace(run, allow_empty=run.allow_empty or allow_empty)
    with flags.screen(verbose=verbose, quiet=quiet, durations=durations) as screen:
        for report in (*files, *screen):
            report(RunFinished(run))
    raise typer.Exit(run.exit_code)
