"""YAML as it was typed, with positions, and the problems that point at it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from specrunner.core.diagnostics import Diagnostic

MAX_NESTING = 100
MAX_VALUES = 5_000_000

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")


@dataclass(eq=False)
class Source:
    """A file's text, and its path as messages show it."""

    path: str
    text: str = ""

    @cached_property
    def lines(self) -> list[str]:
        """Split where the YAML parser counts a new line."""
        return _LINE_BREAK.split(self.text)

    def line(self, index: int) -> str:
        """The line at `index`, counted from 0. It is empty past the end of the file."""
        return self.lines[index] if index < len(self.lines) else ""


@dataclass(slots=True, eq=False)
class Node:
    """A place in a file, counted from 0. A bare `Node` is a value whose mistake is already reported."""

    source: Source
    line: int = 0
    column: int = 0
    width: int = 1
    has_dollar: bool = False
    """There may be a variable in it, at any depth."""
    size: int = 1
    """How many values it holds once aliases are expanded."""


@dataclass(slots=True, eq=False)
class Scalar(Node):
    """One value as it was typed, since only its reader knows whether `no` or `2.10` is text."""

    text: str = ""
    plain: bool = True
    """Without quotes."""

    @property
    def is_empty(self) -> bool:
        """Whether nothing was typed, not even quotes."""
        return self.plain and not self.text

    def piece(self, text: str) -> Scalar:
        """Other text, to be read as if it were typed here without quotes."""
        return Scalar(self.source, self.line, self.column, self.width, "$" in text, 1, text)


@dataclass(slots=True, eq=False, kw_only=True)
class Items(Node):
    """A YAML list."""

    items: list[Node]


@dataclass(slots=True, eq=False, kw_only=True)
class Entries(Node):
    """A YAML mapping, with the node of each key and of each value."""

    keys: dict[str, Scalar]
    values: dict[str, Node]
    last_line: int = 0


class Problem(Exception):
    """A mistake in a spec. A reader raises it; whoever reads the enclosing list or mapping records it."""

    def __init__(self, node: Node, message: str, *, in_any_row: bool = False) -> None:
        super().__init__(message)
        self.node = node
        self.message = message
        self.in_any_row = in_any_row
        """It is about how a variable is spelt, so it holds whatever value a row gives."""

    def diagnostic(self) -> Diagnostic:
        """The problem as plain data for reports, with its line of source."""
        node = self.node
        line = node.source.line(node.line)
        width = max(1, min(node.width, len(line) - node.column))
        return Diagnostic(node.source.path, node.line + 1, node.column + 1, self.message, line, width)


class AlreadyReported(Exception):
    """A value could not be read, for reasons that are already recorded."""
