"""`specrunner merge`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from specrunner.cli import flags
from specrunner.core.results import RunFinished


def merge(
    context: typer.Context,
    shards: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The JSON results of each shard.")],
    baseline: flags.Baseline = None,
    fail_on: flags.FailOnWhich = None,
    fail_on_flaky: flags.FailOnFlaky = False,
    junit: flags.Junit = None,
    junit_strict: flags.JunitStrict = False,
    json: flags.Json = None,
    html: flags.Html = None,
    durations: flags.Durations = 0,
    allow_empty: flags.AllowEmpty = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    no_config: flags.NoConfig = False,
) -> None:
    """Join the results of `run --shard`, and report and exit as one run would."""
    from specrunner.conclusion import Policy
    from specrunner.report.json_results import read_intact_run
    from specrunner.report.merge import merge_runs

    files = flags.files(junit, junit_strict, json, html)
    names = [f"{path} (again)" if path in shards[:index] else str(path) for index, path in enumerate(shards)]
    run = merge_runs(dict(zip(names, map(read_intact_run, shards), strict=True)))
    run = dataclasses.replace(run, allow_empty=run.allow_empty or allow_empty)
    fail_on, fail_on_flaky = fail_on or run.fail_on, fail_on_flaky or run.fail_on_flaky
    if baseline is None and run.baseline:
        run = dataclasses.replace(run, fail_on=fail_on, fail_on_flaky=fail_on_flaky)
    else:
        # The specs need not be here, so a case that no shard has is taken to be gone.
        invalid = {file.path for file in run.invalid}
        run = Policy.of(baseline, fail_on, fail_on_flaky).applied(
            run, lambda old: old.case.path not in invalid
        )
    with flags.screen(flags.verbosity(context), durations=durations) as screen:
        for report in (*files, *screen):
            report(RunFinished(run))
    raise typer.Exit(run.exit_code)
