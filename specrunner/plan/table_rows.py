"""`cases: scores.xlsx`: the rows of a table, as variables."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from specrunner.core.cells import Cell
from specrunner.core.tables import Table, TableError, is_table, read_table
from specrunner.core.wording import listed, suggestion
from specrunner.spec import words
from specrunner.spec.files import WrittenTest, no_such
from specrunner.spec.language import language
from specrunner.spec.nodes import Entries, Node, Problem, Scalar, Source
from specrunner.spec.scope import FAILED, Scope


@dataclass(frozen=True, slots=True)
class TableRow:
    """One row, with only the columns that the test uses."""

    label: str
    cells: dict[str, Node]
    unusable: dict[str, str]
    """Why a variable has no value here. It is an error only if the row's case reads it."""


def names_table(node: Node, test: WrittenTest, scope: Scope) -> bool:
    """Whether `cases` is a table. A mapping is a row of variables if the test uses `$file`."""
    if isinstance(node, Entries) and "file" in node.keys and "file" not in test.variables():
        quiet = Scope([], scope.variables)
        node = quiet.attempt(quiet.follow, node.values["file"])
    return node is not FAILED and isinstance(node, Scalar) and is_table(node.text)


class TableRows:
    """Reads the table that a test names. Raises `TableError` if it is missing or cannot be used."""

    def __init__(self, node: Node, test: WrittenTest, scope: Scope) -> None:
        self.place = node
        written = language()["table" if isinstance(node, Entries) else "text"].read(node, scope)
        fields = written if isinstance(written, dict) else {"file": written}
        path = Path(test.folder, fields["file"])
        if not os.path.isfile(path):  # noqa: PTH113
            raise TableError(no_such("file", fields["file"], path))
        self._used = test.variables() | {"device", "dtype", "seed"}
        wanted = [*test.variables(), *([fields["id"]] if "id" in fields else [])]
        self._table: Table = read_table(path, fields["file"], fields.get("sheet"), wanted)
        has_id = "id" in fields or len(self._table.columns.get("id", ())) == 1
        self._id_column = self._table.column(fields.get("id", "id")) if has_id else None
        self.columns = {
            name: self._table.column(name)
            for name in self._table.columns
            if name in self._used and self._is_variable(name)
        }
        self.source = Source(fields["file"])
        """Of the cells' nodes, whose lines and columns are those of the sheet."""
        self.rows = list(map(self._row, self._table.rows, self._labels()))
        self.source.text = repr(
            [[self._table.cell(row, at) for at in self.columns.values()] for row in self._table.rows]
        )

    def reworded(self, problem: Problem) -> Problem:
        """A problem in a cell, at the place where the spec names the table."""
        cell = self._table.place(problem.node.line, problem.node.column)
        # `_node` has doubled the cell's dollar signs.
        return Problem(self.place, f"{cell}: {problem.message.replace('$$', '$')}")

    def missing(self, name: str) -> str:
        """Says that no column gives this variable."""
        known = [f"${each}" for each in self._table.columns]
        advice = suggestion(f"${name}", known) or f" Its headers give {listed(known, 12)}."
        return f"`${name}` is not defined, and is no column of {self._table.title}.{advice}"

    def _is_variable(self, name: str) -> bool:
        """A column called `Device` may be about something else, and then must not set that key."""
        fits = {"device": words.device_named, "dtype": words.dtype_named, "seed": str.isdigit}.get(name)
        column = self._table.columns[name][0]
        return fits is None or any(fits(str(self._table.cell(row, column))) for row in self._table.rows)

    def _labels(self) -> list[str]:
        table, column = self._table, self._id_column
        ids = ["" if column is None else " ".join(str(table.cell(row, column)).split()) for row in table.rows]
        counts = Counter(ids)
        return [
            each if each and counts[each] == 1 else f"{each} row {row + 1}".strip()
            for each, row in zip(ids, table.rows, strict=True)
        ]

    def _row(self, row: int, label: str) -> TableRow:
        cells: dict[str, Node] = {}
        unusable = {}
        for name, column in self.columns.items():
            try:
                cells[name] = self._node(self._table.value(row, column), row, column)
            except TableError as error:
                cells[name], unusable[name] = Node(self.source, row, column), str(error)
        return TableRow(label, cells, unusable)

    def _node(self, value: Cell, row: int, column: int) -> Scalar:
        """Text is as if in quotes, so that nothing in it is a variable or arithmetic."""
        if isinstance(value, str):
            return Scalar(self.source, row, column, text=value.replace("$", "$$"), plain=False)
        return Scalar(self.source, row, column, text=str(value).lower())
