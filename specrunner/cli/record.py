"""The command that writes specs from a script's real calls."""

from __future__ import annotations

import contextlib
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specrunner.core.diagnostics import UsageError
from specrunner.core.wording import counted
from specrunner.report.text import one_line, printable

if TYPE_CHECKING:
    from specrunner.authoring.record import Recording


def record(
    words: Annotated[
        list[str],
        typer.Argument(metavar="NAME... -- COMMAND", help="Such as mylib.ops -- python train.py"),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Nothing in it is overwritten.")
    ] = Path("specs", "recorded"),
    calls: Annotated[int, typer.Option(min=1, metavar="N", help="The most distinct calls of each op.")] = 10,
    values: Annotated[bool, typer.Option("--values", help="Save the tensors and the weights too.")] = False,
    megabytes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most that --values saves in all.", show_default="100"),
    ] = None,
) -> None:
    """Run a script, watch its calls of these functions, classes or packages, and write a spec for each."""
    from specrunner.authoring import record as recording

    # The parser drops the `--`.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if not command or len(command) == len(words):
        raise UsageError("Name what to watch, then `--`, then the command: `mylib.ops -- python train.py`.")
    if megabytes and not values:
        raise UsageError("--megabytes is the limit for --values, so ask for that too.")
    targets = tuple(map(recording.target_named, words[: -len(command)]))
    most_bytes = values * (megabytes or recording.MOST_MEGABYTES) * 10**6
    done = recording.record(recording.Request(targets, tuple(command), output, calls, most_bytes))
    with contextlib.suppress(OSError):
        print(printable(_summary(done, output)), file=sys.stderr, flush=True)
    if done.exit_code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-done.exit_code, signal.SIG_DFL)
        signal.raise_signal(-done.exit_code)
    raise typer.Exit(done.exit_code)


def _summary(done: Recording, folder: Path) -> str:
    lines = ["", *(f"Wrote {path}, with {counted(count, 'call')}" for path, count in done.specs.items())]
    if done.left_out:
        lines += "Left out:", *(f"  {one_line(sentence)}" for sentence in done.left_out)
    if done.specs:
        lines.append(f"Run them with: specrunner run {shlex.quote(str(folder))}")
    else:
        lines.append("No spec was written. A call is recorded if it takes a tensor and returns one.")
    return "\n".join(lines)
