"""The command line. Each command parses its flags and calls the Python API.

Commands import what they need when they run, since start-up time is most of `validate`.
"""

from __future__ import annotations

import os
import sys
import traceback
from typing import Annotated

import typer

from specrunner.cli import authoring, doctor, inspection, merge, run
from specrunner.model.diagnostics import UsageError
from specrunner.model.results import ExitCode
from specrunner.version import __version__

app = typer.Typer(
    name="specrunner",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("merge")(merge.merge)
app.command("validate")(inspection.validate)
app.command("list")(inspection.list_cases)
app.command("init")(authoring.init)
app.command("new")(authoring.new)
app.command("explain")(authoring.explain)
app.command("schema")(inspection.schema)
app.command("doctor")(doctor.doctor)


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
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="specrunner")
    except UsageError as error:
        from specrunner.report.text import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(ExitCode.INVALID)
    except Exception:
        traceback.print_exc()
        print("This is a bug in specrunner. Please report it, with the stack above.", file=sys.stderr)
        sys.exit(ExitCode.BUG)
    finally:
        _flush_or_forget()


def _flush_or_forget() -> None:
    """A reader that left early, as `head` does, must not change the exit code."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
