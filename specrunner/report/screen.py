"""Writes to a terminal or a log: colour, width, encoding, and a reader that goes away."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, TextIO, TypeAlias

Style: TypeAlias = Literal["bold", "dim", "red", "green", "yellow", "magenta", "cyan"]

_CODES: dict[Style, str] = {
    "bold": "1",
    "dim": "2",
    "red": "1;31",
    "green": "32",
    "yellow": "33",
    "magenta": "1;35",
    "cyan": "36",
}
# GitHub's runner obeys a line that starts with `::`, and `##[` anywhere in a line.
_INSIDE_WORKFLOW_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[)", re.MULTILINE)


class Screen:
    """An output stream that escapes what its encoding lacks, and goes silent if its reader goes away.

    Callers pass users' text through `printable` first, so that the only escape codes are ours.
    """

    def __init__(self, stream: TextIO | None = None) -> None:
        # `sys.stdout` is itself None when the command was started with its output closed.
        self._stream: TextIO | None = stream or sys.stdout
        self._on_github = os.environ.get("GITHUB_ACTIONS") == "true"
        self.encoding: str = getattr(self._stream, "encoding", None) or "utf-8"
        self.interactive = bool(self._stream and self._stream.isatty()) and os.environ.get("TERM") != "dumb"
        forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        self.coloured = (self.interactive or forced) and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int:
        """The terminal's columns, or a generous number for a log."""
        return shutil.get_terminal_size().columns if self.interactive else 160

    def paint(self, text: str, style: Style) -> str:
        """The text in a style, if the stream takes colour."""
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.coloured else text

    def print_lines(self, lines: Iterable[str]) -> None:
        """Writes lines without wrapping them, so that a command in one can be copied."""
        text = "".join(f"{line}\n" for line in lines)
        self.write(_INSIDE_WORKFLOW_COMMAND.sub(r"\g<0> ", text) if self._on_github else text)

    def write(self, text: str) -> None:
        """Writes and flushes the text. Unlike `print_lines`, it lets GitHub's workflow commands through."""
        if self._stream is None:
            return
        try:
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()
        except OSError:
            _discard_output(self._stream)
            self._stream = None

    def flush(self) -> None:
        """Does nothing, since every write is flushed. Rich expects it of a file."""


def _discard_output(stream: TextIO) -> None:
    # Python flushes what is left in the buffer as it exits, and would turn the exit code into 120.
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())
