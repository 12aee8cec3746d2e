"""The command line. Each command parses its flags and calls the Python API.

Commands import what they need when they run, since start-up time is most of `validate`.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
import traceback
from typing import Annotated

import typer

from specrunner.cli import authoring, inspection, merge, record, run
from specrunner.cli.help import Command, Group
from specrunner.core.diagnostics import EXHAUSTED, UsageError
from specrunner.core.results import ExitCode
from specrunner.version import __version__

app = typer.Typer(
    name="specrunner",
    cls=Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", cls=Command)(run.run)
app.command("merge", cls=Command)(merge.merge)
app.command("validate", cls=Command)(inspection.validate)
app.command("list", cls=Command)(inspection.list_cases)
app.command("init", cls=Command)(authoring.init)
app.command("new", cls=Command)(authoring.new)
app.command("record", cls=Command)(record.record)
app.command("explain", cls=Command)(authoring.explain)
app.command("export", cls=Command)(authoring.export)
app.command("schema", cls=Command)(inspection.schema)
app.command("doctor", cls=Command)(inspection.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"specrunner {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Test PyTorch code from YAML."""


def main() -> None:
    """The `specrunner` command. An expected error is one line and an exit code; only a bug prints a stack."""
    for name in ("stdin", "stdout", "stderr"):
        # A daemon may start us with these closed, and a worker's pipe must not take their numbers.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        _require_command(sys.argv[1:])
        try:
            app(prog_name="specrunner")
        finally:
            _flush()
    except Exception as error:
        sys.exit(_explain(error))


def _explain(error: Exception) -> ExitCode:
    from specrunner.report.text import printable

    if isinstance(error, UsageError):
        print(f"error: {printable(str(error))}", file=sys.stderr)
    elif isinstance(error, OSError) and error.errno in EXHAUSTED:
        print(f"error: {error.strerror}. {EXHAUSTED[error.errno]}", file=sys.stderr)
    else:
        traceback.print_exception(error)
        print("This is a bug in specrunner. Please report it, with the stack above.", file=sys.stderr)
        return ExitCode.BUG
    return ExitCode.INVALID


def _require_command(arguments: list[str]) -> None:
    if arguments and re.search(r"/|\.ya?ml\b|^specs$", arguments[0]):
        raise UsageError(f"Say what to do with it, as in `specrunner run {shlex.join(arguments)}`.")


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that leaves early, as `head` does, is no error.
        if not isinstance(error, BrokenPipeError):
            raise
