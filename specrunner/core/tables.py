"""Reads a CSV file or a workbook into a table with a header. Planning and workers both use it."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specrunner.core.cells import BadCell, Cell, decimal_marks, value_of
from specrunner.core.wording import listed, suggestion

TEXT_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".ods")
LARGEST_FILE = 20 * 10**6
MOST_CELLS = 2 * 10**6

_ROWS_ABOVE_HEADER = 50
_TOTAL = re.compile(r"(?:grand )?totals?:?", re.IGNORECASE)
# In a file with one column, a comma is a decimal one. So it comes last.
_DELIMITERS = "\t;|,"


class TableError(Exception):
    """A table, or a cell of it, cannot be used. The message names the place."""


def is_table(path: str) -> bool:
    """Whether the path has the suffix of a table."""
    return path.lower().endswith(TABLE_SUFFIXES)


def variable_name(header: str) -> str:
    """`dose_mg` for `Dose (mg)`."""
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", header).lower()).strip("_")
    return f"_{name}" if name[:1].isdigit() else name


@dataclass(eq=False)
class Table:
    """The rows under a header. Rows and columns count from 0 at the corner of the sheet."""

    title: str
    """The file and the sheet, for messages."""
    grid: Sequence[Sequence[Cell]]
    header_row: int
    delimiter: str = ""
    """Empty for a workbook."""
    _marks: dict[int | None, set[str]] = field(default_factory=dict)

    @functools.cached_property
    def headers(self) -> list[str]:
        """The headers as they are written."""
        return [" ".join(str(cell).split()) for cell in self.grid[self.header_row]]

    @functools.cached_property
    def columns(self) -> dict[str, list[int]]:
        """By the name of its variable, each column that has a header."""
        columns: dict[str, list[int]] = {}
        for index, name in enumerate(map(variable_name, self.headers)):
            if name:
                columns.setdefault(name, []).append(index)
        return columns

    @functools.cached_property
    def rows(self) -> list[int]:
        """The numbers of the rows under the header that are not empty."""
        return [row for row in range(self.header_row + 1, len(self.grid)) if _filled(self.grid[row])]

    def column(self, header: str) -> int:
        """The column with this header, in any letter case, or with this variable."""
        found = self.columns.get(variable_name(header), [])
        if not found:
            known = [each for each in self.headers if each]
            advice = suggestion(header, known) or f" It has {listed(known, 12)}."
            raise TableError(f"{self.title} has no column `{header}`.{advice}")
        if len(found) > 1:
            first, second = (
                f"{self.cell_name(self.header_row, at)} (`{self.headers[at]}`)" for at in found[:2]
            )
            raise TableError(
                f"In {self.title}, the headers in {first} and {second} are both `{variable_name(header)}`. "
                "Rename one."
            )
        return found[0]

    def cell(self, row: int, column: int) -> Cell:
        """The cell as it is written."""
        return self.grid[row][column] if column < len(self.grid[row]) else ""

    def value(self, row: int, column: int) -> Cell:
        """What the cell means."""
        if self.delimiter and self._is_shifted(self.grid[row]):
            raise TableError(
                f"In {self.title}, row {row + 1} has more cells than the header. "
                f"A value with `{self.delimiter}` in it needs quotes."
            )
        if row == self.rows[-1] and _TOTAL.fullmatch(str(next(filter(None, self.grid[row]), ""))):
            raise TableError(f"In {self.title}, row {row + 1} is a total of the others. Remove it.")
        cell = self.cell(row, column)
        if cell == "" and not self.delimiter:
            raise TableError(
                f"{self.place(row, column)} is empty, or holds an error such as `#N/A`. "
                "Fill it in, or remove its row."
            )
        try:
            return value_of(cell, self._decimal_marks(column))
        except BadCell as cause:
            raise TableError(f"{self.place(row, column)} {cause}.") from None

    def number(self, row: int, column: int) -> bool | int | float:
        """The value of a cell that must be a number."""
        if isinstance(value := self.value(row, column), str):
            raise TableError(f"{self.place(row, column)} holds `{value[:60]}`, which is no number.")
        return value

    def place(self, row: int, column: int) -> str:
        """Such as "In `scores.xlsx`, sheet `Scores`, cell C4 (`Dose`)"."""
        return f"In {self.title}, cell {self.cell_name(row, column)} (`{self.headers[column]}`)"

    @staticmethod
    def cell_name(row: int, column: int) -> str:
        """Such as `C4`."""
        letters = ""
        while column >= 0:
            letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
        return f"{letters}{row + 1}"

    def _is_shifted(self, cells: Sequence[Cell]) -> bool:
        """Whether a stray delimiter has pushed cells past the header. One that ends every row is fine."""
        width = len(self.headers)
        return len(cells) > width and (_filled(cells[width:]) > 0 or len(cells) > self._least_width)

    @functools.cached_property
    def _least_width(self) -> int:
        return min(len(self.grid[row]) for row in self.rows)

    def _decimal_marks(self, column: int) -> set[str]:
        """The decimal marks that the column uses, or else the table. Semicolons suggest decimal commas."""
        if column not in self._marks:
            marks = decimal_marks(self.cell(row, column) for row in self.rows)
            if not marks and None not in self._marks:
                in_table = decimal_marks(cell for row in self.rows for cell in self.grid[row])
                self._marks[None] = in_table or set(",." if self.delimiter == ";" else "")
            self._marks[column] = marks or self._marks[None]
        return self._marks[column]


def read_table(path: Path, shown: str, sheet: str | None, wanted: Iterable[str]) -> Table:
    """Reads a file that exists. The header is the row that has the most of the `wanted` names."""
    try:
        status = path.stat()
        if status.st_size > LARGEST_FILE:
            raise TableError(f"`{shown}` is over the limit of {LARGEST_FILE // 10**6} MB for a table.")
        names = frozenset(map(variable_name, wanted))
        return _read(path, shown, sheet, names, (status.st_mtime_ns, status.st_size))
    except OSError as error:
        raise TableError(f"`{shown}` cannot be read: {error.strerror or error}.") from None


@functools.lru_cache(maxsize=4)
def _read(path: Path, shown: str, sheet: str | None, wanted: frozenset[str], stamp: object) -> Table:
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise TableError(f"`{shown}` is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if path.suffix.lower() not in TEXT_SUFFIXES:
        table = _workbook(data, shown, sheet, wanted)
    elif sheet is None:
        table = _delimited(data, shown, wanted)
    else:
        raise TableError(f"`{shown}` has no sheets. Remove `sheet`.")
    if not table.rows:
        raise TableError(f"{table.title} has no rows under a header.")
    return table


def _filled(cells: Sequence[Cell]) -> int:
    return sum(cell != "" for cell in cells)


def _header(grid: Sequence[Sequence[Cell]], wanted: frozenset[str]) -> tuple[tuple[int, int], int]:
    """Finds the header. Returns its counts of wanted names and of names at all, and then its row."""

    def fit(cells: Sequence[Cell]) -> tuple[int, int]:
        names = [variable_name(str(cell)) for cell in cells]
        return len(wanted.intersection(names)), sum(name[:1].isalpha() for name in names)

    rows = itertools.islice((row for row, cells in enumerate(grid) if _filled(cells)), _ROWS_ABOVE_HEADER)
    return max(((fit(grid[row]), row) for row in rows), key=lambda each: each[0], default=((0, 0), 0))


def _delimited(data: bytes, shown: str, wanted: frozenset[str]) -> Table:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        # What Excel writes for plain "CSV" in the Americas and western Europe.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise TableError(
            f"`{shown}` is not text. If it is a workbook, give it its own suffix, such as `.xlsx`."
        )

    def rows(delimiter: str, *, strict: bool) -> Iterator[list[str]]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        try:
            yield from ([cell.strip() for cell in cells] for cells in reader)
        except csv.Error as error:
            if strict:
                message = f"In `{shown}`, line {reader.line_num} cannot be read: {error}. Check its quotes."
                raise TableError(message) from None

    def fit(delimiter: str) -> tuple[int, int]:
        top = list(itertools.islice(rows(delimiter, strict=False), 2 * _ROWS_ABOVE_HEADER))
        return _header(top, wanted)[0]

    delimiter = max(_DELIMITERS, key=fit)
    _require_size(text.count(delimiter) + text.count("\n"), f"`{shown}`")
    grid = list(rows(delimiter, strict=True))
    return Table(f"`{shown}`", grid, _header(grid, wanted)[1], delimiter)


def _require_size(cells: int, title: str) -> None:
    if cells > MOST_CELLS:
        raise TableError(f"{title} is over the limit of {MOST_CELLS // 10**6} million cells for a table.")


def _workbook(data: bytes, shown: str, sheet: str | None, wanted: frozenset[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _require_unpacked_size(data, shown)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is None:
            shown_sheets = (each for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible)
            names = [each.name for each in shown_sheets if each.typ == SheetTypeEnum.WorkSheet]
        elif not (names := [name for name in book.sheet_names if name.strip().lower() == sheet.lower()]):
            raise TableError(f"`{shown}` has no sheet `{sheet}`. It has {listed(book.sheet_names, 12)}.")
        grids = {name: _grid(book.get_sheet_by_name(name), shown) for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise TableError(f"`{shown}` is damaged, or is no workbook that can be read: {error}") from None
    headers = {name: _header(grid, wanted) for name, grid in grids.items() if grid}
    if not headers:
        raise TableError(f"`{shown}` is empty.")
    most = max(fit[0] for fit, _ in headers.values())
    name, *others = (name for name, (fit, _) in headers.items() if fit[0] == most)
    if others:
        raise TableError(f"`{shown}` has the sheets {listed([name, *others], 12)}. Choose one with `sheet`.")
    return Table(f"`{shown}`, sheet `{name}`", grids[name], headers[name][1])


def _require_unpacked_size(data: bytes, shown: str) -> None:
    """The reader holds every cell up to the last one in use, and ends the process if they do not fit."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _require_size(sum(each.file_size for each in archive.infolist()) // 200, f"`{shown}`")
        for name in archive.namelist():
            with archive.open(name) as entry:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', entry.read(4096))
            if corner:
                columns = functools.reduce(lambda total, letter: 26 * total + letter - 64, corner[1], 0)
                # Cells that only have a format count here, and the reader leaves them out.
                _require_size(columns * int(corner[2]) // 25, f"`{shown}`")


def _grid(sheet: Any, shown: str) -> list[list[Cell]]:
    def plain(cell: Any) -> Cell:
        if isinstance(cell, float):
            return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
        return cell if isinstance(cell, int) else str(cell).strip()

    last_row, last_column = sheet.end or (-1, -1)
    _require_size((last_row + 1) * (last_column + 1), f"`{shown}`, sheet `{sheet.name}`")
    return [list(map(plain, cells)) for cells in sheet.to_python(skip_empty_area=False)] if sheet.end else []
