"""`specrunner doctor`."""

from __future__ import annotations

import typer

from specrunner.core.results import ExitCode


def doctor() -> None:
    """Show the versions, devices and backends that a run would use, and how its workers start."""
    import asyncio

    from specrunner.execute.survey import survey

    facts, problem = asyncio.run(survey())
    width = max(map(len, facts))
    for label, fact in facts.items():
        print(f"{label:<{width}}  {fact}")
    if problem:
        print(f"\n{problem}")
        raise typer.Exit(ExitCode.FAILURES)
