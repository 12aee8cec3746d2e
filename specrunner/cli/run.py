"""`specrunner run`, also under `--watch` and as one of torchrun's processes."""

from __future__ import annotations

import dataclasses
import functools
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from specrunner.cli import flags
from specrunner.cli.flags import CHOOSING, comma_separated
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode, FailOn, Run, RunFinished
from specrunner.core.wording import counted
from specrunner.report.text import printable

if TYPE_CHECKING:
    from specrunner.core.cases import Plan
    from specrunner.core.results import Subscriber
    from specrunner.execute.ranks.launch import Launch

RUNNING, DEBUGGING = "Running", "Debugging"


def _flag(*names: str, panel: str, help: str, metavar: str | None = None, min: int | None = None) -> object:
    return typer.Option(*names, help=help, metavar=metavar, min=min, rich_help_panel=panel)


def run(
    context: typer.Context,
    targets: flags.Targets = None,
    keywords: flags.Keywords = None,
    tags: flags.Tags = None,
    devices: flags.Devices = None,
    exclude: flags.Exclude = None,
    exclude_tags: flags.ExcludeTags = None,
    last_failed: Annotated[
        bool, _flag("--last-failed", "--lf", panel=CHOOSING, help="Only what failed or never ran last time.")
    ] = False,
    shard: flags.Shard = None,
    timings: flags.Timings = None,
    allow_empty: flags.AllowEmpty = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, help=f"{flags.SEED_HELP} Default: 0, or what --last-failed noted."),
    ] = None,
    jobs: Annotated[
        int | None,
        _flag("-j", "--jobs", panel=RUNNING, min=1, help="Processes at once. Default: one a core."),
    ] = None,
    gpus: Annotated[
        str | None, _flag("--gpus", panel=RUNNING, metavar="0,2", help="Use only these of the visible GPUs.")
    ] = None,
    workers_per_gpu: Annotated[
        int | None,
        _flag("--workers-per-gpu", panel=RUNNING, min=1, help="Jobs on one GPU at once. Default: 1."),
    ] = None,
    timeout: Annotated[
        str | None,
        _flag("--timeout", panel=RUNNING, metavar="TIME", help="For tests that set none. Default: 5min."),
    ] = None,
    hunt: Annotated[
        bool, _flag("--hunt", panel=RUNNING, help="Hunt in every test that does not write `hunt` itself.")
    ] = False,
    exit_first: Annotated[bool, _flag("-x", panel=RUNNING, help="Stop at the first failure.")] = False,
    max_failures: Annotated[
        int | None, _flag("--max-failures", panel=RUNNING, min=1, help="Stop after this many failures.")
    ] = None,
    update_snapshots: Annotated[
        bool, _flag("--update-snapshots", panel=RUNNING, help="Record the outputs that `snapshot` compares.")
    ] = False,
    prune_snapshots: Annotated[
        bool, _flag("--prune-snapshots", panel=RUNNING, help="Remove the snapshot files that no case owns.")
    ] = False,
    watch: Annotated[
        bool, _flag("--watch", panel=RUNNING, help="Stay, and run again what each saved file affects.")
    ] = False,
    cluster: Annotated[
        str | None, _flag("--cluster", panel=RUNNING, metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    cluster_wait: Annotated[
        str, _flag("--cluster-wait", panel=RUNNING, metavar="TIME", help="How long to wait for a worker.")
    ] = "60s",
    baseline: flags.Baseline = None,
    fail_on: flags.FailOnWhich = None,
    fail_on_flaky: flags.FailOnFlaky = False,
    junit: flags.Junit = None,
    junit_strict: flags.JunitStrict = False,
    json: flags.Json = None,
    html: flags.Html = None,
    durations: flags.Durations = 0,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    in_process: Annotated[
        bool, _flag("--in-process", panel=DEBUGGING, help="Run cases here, one by one, with live output.")
    ] = False,
    pdb: Annotated[
        bool, _flag("--pdb", panel=DEBUGGING, help="Stop in the debugger at each failure.")
    ] = False,
    no_config: flags.NoConfig = False,
) -> None:
    """Run specs."""
    from specrunner import api, loading

    if watch and (in_process or pdb):
        raise UsageError("--watch needs fresh workers to see a change. Leave out --in-process and --pdb.")
    if shard and (last_failed or watch):
        raise UsageError("Shards must all start from the same cases. Leave out --last-failed and --watch.")
    if watch and prune_snapshots:
        raise UsageError("--prune-snapshots would remove files while you edit their spec. Leave out --watch.")
    verbosity = flags.verbosity(context)
    launch = _torchrun_launch(
        _gpu_indices(gpus), watch=watch, cluster=cluster, in_process=in_process, pdb=pdb
    )
    with api.Runner(
        jobs=jobs,
        gpus=_gpu_indices(gpus),
        workers_per_gpu=workers_per_gpu,
        update_snapshots=update_snapshots,
        prune_snapshots=prune_snapshots,
        in_process=in_process,
        pdb=pdb,
        cluster=cluster,
        cluster_wait=0 if cluster is None else _seconds(cluster_wait),
        torchrun=launch,
    ) as runner:
        from specrunner.report.last_failed import remember_failures

        files = flags.files(junit, junit_strict, json, html)
        load = functools.partial(
            loading.load,
            *targets or (),
            **flags.filters(context),
            seed=seed or 0,
            hunt=hunt,
            timeout=None if timeout is None else _seconds(timeout),
            **flags.sharding(shard, timings),
        )

        def run_plan(plan: Plan, reports: Sequence[Subscriber] = ()) -> Run:
            live = not (in_process or pdb)
            with flags.screen(verbosity, durations=durations, live=live) as screen:
                return runner.run(
                    plan,
                    [*reports, remember_failures, *screen],
                    max_failures=1 if exit_first else max_failures,
                    allow_empty=allow_empty,
                    baseline=baseline,
                    fail_on=fail_on or FailOn.ANY,
                    fail_on_flaky=fail_on_flaky,
                )

        if last_failed:
            load = functools.partial(_only_last_failed, load, seed, hunt)
        if watch:
            code = _watch(load, targets or [loading.DEFAULT_TARGET], run_plan, files)
        else:
            code = run_plan(_load_or_stop(load, files), files).exit_code
    raise typer.Exit(code)


def _seconds(duration: str) -> float:
    # Imported late, so that the fork server has a head start.
    from specrunner.spec import parse_duration

    return parse_duration(duration)


def _load_or_stop(load: Callable[[], Plan], files: Sequence[Subscriber]) -> Plan:
    """The plan. A signal that comes first ends the command, with reports that say so."""

    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return load()
    except _Stopped as stopped:
        run = Run((), signal=stopped.args[0])
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    print("The run was interrupted while it read the specs.", file=sys.stderr)
    # Or those of an earlier run would pass for this one's.
    for report in files:
        report(RunFinished(run))
    raise typer.Exit(run.exit_code)


class _Stopped(BaseException):
    """Carries a signal's number past every `except Exception`."""


def _only_last_failed(load: Callable[..., Plan], seed: int | None, hunt: bool) -> Plan:
    from specrunner.report.last_failed import pending_cases

    pending = pending_cases()
    load = functools.partial(load, hunt=hunt or frozenset().union(*(each.hunted for each in pending)))
    plan = load(ids=frozenset().union(*(each.ids for each in pending)))
    if not plan.jobs:
        print("None of these cases failed last time, so all of them run.", file=sys.stderr)
        return load()
    if seed is not None:
        return plan
    selected = {case.info.id for case in plan.cases()}
    latest, *others = (each for each in pending if each.ids & selected)
    if others or latest.seed:
        plan = load(ids=latest.ids, seed=latest.seed)
    warnings = (
        f"Still to be run again with seed {each.seed}: {counted(len(each.ids & selected), 'case')}. "
        "Repeat --last-failed once these pass."
        for each in others
    )
    return dataclasses.replace(plan, warnings=(*plan.warnings, *warnings))


def _gpu_indices(gpus: str | None) -> list[int] | None:
    if gpus is None:
        return None
    words = [word.removeprefix("cuda:") for word in comma_separated([gpus])]
    if not words or not all(word.isdecimal() for word in words):
        raise UsageError(f"--gpus takes the numbers of GPUs, such as `--gpus 0,2`, not `{gpus}`.")
    return [int(word) for word in words]


def _torchrun_launch(gpus: Sequence[int] | None, **flags: object) -> Launch | None:
    """Returns only on rank 0, or without torchrun. Any other rank follows rank 0 here, and then exits."""
    from specrunner.execute.ranks.launch import current_launch

    if (launch := current_launch()) is None:
        return None
    if unfit := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]:
        raise UsageError(f"{unfit[0]} does not work under torchrun. Leave it out, or run without torchrun.")
    if launch.rank == 0:
        return launch
    import asyncio

    from specrunner.execute.engines.local import LocalEngine
    from specrunner.execute.engines.torchrun_follower import follow
    from specrunner.execute.interface import EngineFailed, EngineOptions

    try:
        asyncio.run(follow(LocalEngine(EngineOptions(gpus=None if gpus is None else tuple(gpus))), launch))
    except EngineFailed as error:
        print(f"error on rank {launch.rank}: {error}", file=sys.stderr)
        raise typer.Exit(ExitCode.FAILURES) from None
    raise typer.Exit(ExitCode.OK)


def _watch(
    load: Callable[[], Plan], targets: Sequence[str], run: Callable[[Plan], Run], files: Sequence[Subscriber]
) -> ExitCode:
    from specrunner.watching import LatestResults, affected_plans

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(ExitCode.TERMINATED))
    latest = LatestResults()
    try:
        for plan, affected in affected_plans(load, targets, _print_error):
            part = run(affected)
            if files:
                whole = RunFinished(latest.whole_run(plan, part))
                for report in files:
                    report(whole)
            if part.signal:
                return part.exit_code
            print("Watching for changes. Ctrl-C stops.\n", flush=True)
    except KeyboardInterrupt:
        pass
    return ExitCode.INTERRUPTED


def _print_error(error: UsageError) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr, flush=True)
