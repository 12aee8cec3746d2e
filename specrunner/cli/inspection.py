"""The commands that run no spec: `validate`, `list`, `schema` and `doctor`."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import time
from typing import TYPE_CHECKING

import typer

from specrunner.cli import flags
from specrunner.core.modes import RANK_PROCESS_MODES
from specrunner.core.results import ExitCode
from specrunner.core.wording import counted, listed
from specrunner.report.text import printable
from specrunner.version import __version__

if TYPE_CHECKING:
    from specrunner.core.cases import Plan

_START_METHODS = {
    "fork": "forked from a server that imports torch once",
    "spawn": "spawned, and each imports torch anew",
}


def validate(targets: flags.Targets = None) -> None:
    """Check specs for mistakes, without importing or running anything that they name."""
    from specrunner.loading import load
    from specrunner.report.diagnostics import print_diagnostics

    plan = load(*targets or ())
    problems = [diagnostic for file in plan.invalid for diagnostic in file.diagnostics]
    problems += dict.fromkeys(case.problem for case in plan.cases() if case.problem)
    print_diagnostics(problems, sys.stdout)
    for warning in plan.warnings:
        print(f"Warning: {printable(warning)}")
    if problems:
        files = len({problem.path for problem in problems})
        print(f"{counted(len(problems), 'problem')} in {counted(files, 'file')}.")
        raise typer.Exit(ExitCode.INVALID)
    _require_cases(plan)
    cases = sum(len(job.cases) for job in plan.jobs)
    print(f"No problems in {counted(len(plan.sources), 'file')} with {counted(cases, 'case')}.")


def list_cases(
    context: typer.Context,
    targets: flags.Targets = None,
    keywords: flags.Keywords = None,
    tags: flags.Tags = None,
    devices: flags.Devices = None,
    exclude: flags.Exclude = None,
    exclude_tags: flags.ExcludeTags = None,
    shard: flags.Shard = None,
    timings: flags.Timings = None,
    no_config: flags.NoConfig = False,
) -> None:
    """Print the id of each case that `run` would run."""
    from specrunner.loading import load
    from specrunner.report.diagnostics import print_diagnostics

    plan = load(*targets or (), **flags.filters(context), **flags.sharding(shard, timings))
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.writelines(f"{printable(case.info.id)}\n" for case in plan.cases())
    for warning in plan.warnings:
        print(printable(warning), file=sys.stderr)
    if plan.invalid:
        print_diagnostics(
            (diagnostic for file in plan.invalid for diagnostic in file.diagnostics), sys.stderr
        )
        raise typer.Exit(ExitCode.INVALID)
    _require_cases(plan)


def schema() -> None:
    """Print the JSON Schema of spec files, for editors."""
    from specrunner.spec import schema_text

    sys.stdout.buffer.write(schema_text().encode())


def _require_cases(plan: Plan) -> None:
    if not plan.jobs:
        cause = (
            "No case matches." if plan.sources else "No spec file was found. `specrunner init` writes one."
        )
        print(cause, file=sys.stderr)
        raise typer.Exit(ExitCode.NOTHING_RAN)


def doctor() -> None:
    """Show the versions, devices and backends that a run would use, and how its workers start."""
    import asyncio

    facts, problem = asyncio.run(_machine_facts())
    width = max(map(len, facts))
    for label, fact in facts.items():
        print(f"{label:<{width}}  {fact}")
    if problem:
        print(f"\n{problem}")
        raise typer.Exit(ExitCode.FAILURES)


async def _machine_facts() -> tuple[dict[str, str], str | None]:
    """Facts by label, and what keeps workers from starting or a device from being used."""
    from specrunner.execute.cores import usable_cores
    from specrunner.execute.engines.local import LocalEngine
    from specrunner.execute.interface import EngineFailed, EngineOptions
    from specrunner.execute.process.servers import START_METHOD_VARIABLE, start_method

    facts = {
        "specrunner": __version__,
        "python": f"{platform.python_version()} ({sys.executable})",
        "system": platform.platform(),
        "cores": f"{usable_cores()} usable, which is the default for -j",
        "workers": f"{_START_METHODS[start_method()]} ({START_METHOD_VARIABLE}={start_method()})",
    }
    started = time.monotonic()
    engine = LocalEngine(EngineOptions())
    try:
        machine = await engine.machine()
        ready = time.monotonic() - started
        await engine.try_accelerators()
    except EngineFailed as error:
        return facts, str(error)
    finally:
        await engine.close()
    facts |= {"first worker": f"ready in {ready:.1f} s", **machine.versions}
    facts["devices"] = engine.properties["devices"]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        facts["CUDA_VISIBLE_DEVICES"] = visible or "(empty, which hides every GPU)"
    facts["backends"] = (
        ", ".join(machine.backends) or f"none, so {listed(sorted(RANK_PROCESS_MODES))} cannot run"
    )
    return facts, "\n".join(map(printable, engine.warnings)) or None
