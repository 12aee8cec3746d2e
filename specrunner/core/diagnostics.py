"""Problems with what a person wrote, in a spec or on the command line."""

from __future__ import annotations

import errno
from dataclasses import dataclass

EXHAUSTED = {
    errno.ENOSPC: "Make room on the disk.",
    errno.EDQUOT: "Make room on the disk.",
    errno.EMFILE: "Lower -j, or raise the limit with `ulimit -n`.",
    errno.ENFILE: "Lower -j.",
}
"""What to do about each `OSError` that means that the machine has run out of something."""


class UsageError(Exception):
    """The command or call cannot be carried out as given. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One problem at one place. Lines and columns count from 1, in characters."""

    path: str
    line: int
    column: int
    message: str
    """The cause and a suggestion. Lines after the first show the right spelling."""
    source_line: str = ""
    width: int = 1
    """How many characters of `source_line` to underline."""


@dataclass(frozen=True, slots=True)
class InvalidFile:
    """A spec file none of whose tests run, with every problem found in it."""

    path: str
    diagnostics: tuple[Diagnostic, ...]
