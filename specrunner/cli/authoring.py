"""The commands for writing and understanding specs."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specrunner.cli import flags
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import ExitCode, Status
from specrunner.report.text import printable

if TYPE_CHECKING:
    from specrunner.authoring.new import Draft
    from specrunner.core.cases import Plan
    from specrunner.core.values import Value


class Ci(StrEnum):
    """The services for which `init` can write a job."""

    GITHUB = "github"
    GITLAB = "gitlab"


def new(
    op: Annotated[
        str, typer.Argument(metavar="OP", help="Such as F.conv2d, nn.LSTM, ops.py:swish or model.pt2.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Never overwritten.", show_default="in specs/"),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Never ask, and mark what is left to fill in.")
    ] = False,
    trusted: Annotated[
        bool, typer.Option("--trusted", help="Load a saved model even if that runs code of its own.")
    ] = False,
) -> None:
    """Write a spec for a function, a module or a saved model, with inputs found by trying them on it."""
    from specrunner.authoring import project
    from specrunner.authoring.new import Request, with_answers
    from specrunner.execute.worker_calls import worker_caller

    request = Request.of(op, output, trusted=trusted)
    project.require_absent(request.output)
    with worker_caller() as runner:
        draft = runner.run(request.worker_call({}))
        if not yes and sys.stdin.isatty() and sys.stderr.isatty():
            draft = with_answers(request, runner.run, draft, _ask)
    project.create(request.output, text := request.text(draft))
    _show(text)
    _say(f"\nWrote {request.output}. {_next_step(draft, shlex.quote(str(request.output)))}")


def _ask(draft: Draft) -> dict[str, Value]:
    from specrunner.authoring.new import value_written
    from specrunner.spec.spelling import spelled

    _say(f"No call of {draft.op} has worked. The one that got furthest:\n  {draft.problem}")
    _say("Type a value as in a spec, such as 3 or {shape: [2, 3]}, or only Enter to leave it open.")
    answers = {}
    for argument in (each for each in draft.arguments if each.missing):
        about = "; ".join(filter(None, (argument.comment, f"tried {spelled(argument.value)}")))
        while True:
            print(printable(f"{argument.name} ({about}): "), end="", file=sys.stderr, flush=True)
            try:
                if answer := sys.stdin.readline().strip():
                    answers[argument.name] = value_written(answer)
                break
            except UsageError as error:
                _say(str(error))
    return answers


def _next_step(draft: Draft, path: str) -> str:
    from specrunner.authoring.new import BLANK

    if draft.problem:
        return f"It cannot run yet: put a value in place of each {BLANK}.\n  {draft.problem}"
    verdicts = {"`runs`" if draft.saved else "gradient": draft.verdict} if draft.verdict else {}
    verdicts |= {f"`{each.check}`": each.verdict for each in (draft.promises.kept if draft.promises else ())}
    problems = [
        f"Its {name} check {'fails' if each.status is Status.FAILED else 'ends in an error'}:\n"
        f"  {each.headline}\n"
        for name, each in verdicts.items()
        if each.status is not Status.PASSED
    ]
    if problems:
        return f"{''.join(problems)}See more with: specrunner run {path}"
    unchecked = f"It checks no gradient: {draft.no_gradient}.\n" if draft.no_gradient else ""
    return f"{unchecked}Run it with: specrunner run {path}"


def init(
    ci: Annotated[
        Ci | None, typer.Option(case_sensitive=False, help="Add a job that publishes the JUnit file.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="URL or PATH", help="Where that job installs specrunner from, for pip."),
    ] = None,
) -> None:
    """Start a project in this folder: specs/, an example, and the schema for editors."""
    from specrunner.authoring import project

    if source and not ci:
        raise UsageError("--source is for the CI job, so ask for one too: --ci github or --ci gitlab.")
    if ci and not source:
        source = project.install_source()
    for path, text in project.starting_files(ci, source):
        is_job = path in project.CI_FILES.values()
        if os.path.lexists(path):
            _show(f"Kept {path}, which exists.\n")
            if is_job:
                _show(f"If it lacks the job, add this:\n\n{text}\n")
            continue
        project.create(path, text)
        _show(f"Wrote {path}\n")
        if is_job and not source:
            _show(f"  Set {project.SOURCE_VARIABLE} in it: specrunner's git URL, or the path of its wheel.\n")
    _show("Next: specrunner run\n")


def explain(
    subject: Annotated[
        str,
        typer.Argument(metavar="ID or KEY", help="A case id, a test or a spec file; or a key or a check."),
    ],
    seed: flags.Seed = 0,
) -> None:
    """Say in plain words what a case will do, or what a key means. Nothing is run."""
    from specrunner.spec import key_help

    if not (
        "::" in subject or "/" in subject or subject.endswith((".yaml", ".yml")) or Path(subject).is_file()
    ):
        _show(f"{key_help(subject)}\n")
        return
    from specrunner.authoring.explain import explanations

    for number, explanation in enumerate(explanations(_valid_plan(subject, seed))):
        _show("\n" * bool(number) + explanation)


def export(
    target: Annotated[str, typer.Argument(metavar="FILE or ID", help="A case id, a test or a spec file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Never overwritten.", show_default="print it"),
    ] = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="Carry specrunner's source, and judge every case with it."),
    ] = False,
    seed: flags.Seed = 0,
) -> None:
    """Print a script that repeats a case, in plain torch where it can, to attach to a bug report."""
    from specrunner.authoring import project
    from specrunner.authoring.export import export as export_plan

    if output:
        project.require_absent(output)
    exported = export_plan(_valid_plan(target, seed), full=full)
    for sentence in exported.remarks:
        _say(sentence)
    if output:
        project.create(output, exported.script)
        _say(f"Wrote {output}. Run it with: python {shlex.quote(str(output))}")
    else:
        # Python reads a script as UTF-8, whatever the terminal's encoding.
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(exported.script.encode())


def _valid_plan(target: str, seed: int) -> Plan:
    from specrunner.loading import load
    from specrunner.report.diagnostics import print_diagnostics

    plan = load(target, seed=seed)
    if plan.invalid:
        print_diagnostics((each for file in plan.invalid for each in file.diagnostics), sys.stderr)
        raise typer.Exit(ExitCode.INVALID)
    if not plan.jobs:
        raise UsageError(f"There is no spec in {target}.")
    return plan


def _show(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.write(printable(text))
        sys.stdout.flush()


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
