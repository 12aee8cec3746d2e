"""What a cell of a table means: a number in either decimal notation, a switch, text, or nothing usable."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import TypeAlias

Cell: TypeAlias = bool | int | float | str

_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009"
_SIGNED = re.compile(rf"([-+−]?)([0-9.,'’{_SPACES}]*[0-9][.,]?)([eE][-+]?[0-9]{{1,3}})?[{_SPACES}]?(%?)")
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_DIGITS_WITH = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{_OTHER[mark]}'’{_SPACES}])[0-9]{{3}}(?:\1[0-9]{{3}})*)(?:[{mark}][0-9]*)?"
    )
    for mark in ".,"
}
_NO_VALUE = re.compile(r"#[\w/]+[!?]|#N/?[AV]|#{3,}|Err:[0-9]+|n[/.]?a\.?|[-–—?]", re.IGNORECASE)
_DIGITS_AND_SIGNS = re.compile(r"(?=.*[0-9])[-+*/%().,0-9 ]+")
_LONGEST_NUMBER = 100
# What East Asian keyboards type. Unicode's own normalisation would also turn `10²` into 102.
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，＋－％", "0123456789.,+-%")


class BadCell(Exception):
    """Its message ends a sentence that starts with the cell's place."""


def decimal_marks(cells: Iterable[Cell]) -> set[str]:
    """The marks, point or comma, that some cell can only mean as the decimal one."""
    marks = set()
    for cell in cells:
        if isinstance(cell, str) and (found := _as_number(cell[:_LONGEST_NUMBER])):
            fitting = [mark for mark, form in _DIGITS_WITH.items() if form.fullmatch(found[2])]
            if len(fitting) == 1:
                marks.add(fitting[0])
    return marks


def value_of(cell: Cell, marks: Collection[str]) -> Cell:
    """The cell's value, among cells that have these decimal `marks`. Raises `BadCell` rather than guess."""
    if not isinstance(cell, str):
        return cell
    if not cell:
        raise BadCell("has no value. Fill it in, or remove its row")
    if _NO_VALUE.fullmatch(cell):
        raise BadCell(f"holds `{cell}`, which is no value. Fill it in, or remove its row")
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.lower() in ("nan", "inf", "-inf"):
        return float(cell)
    if len(cell) > _LONGEST_NUMBER:
        return cell
    if (found := _as_number(cell)) and (mark := _decimal_mark(cell, found[2], marks)):
        sign, digits, exponent, percent = found.groups("")
        bare = re.sub(rf"[^0-9{mark}]", "", digits).replace(",", ".")
        number = Decimal(f"{sign.replace('−', '-')}{bare}{exponent}").scaleb(-2 if percent else 0)
        if not math.isfinite(number):
            raise BadCell(f"holds `{cell}`, which is too large")
        return int(number) if bare.isdigit() and not exponent and not percent else float(number)
    if _DIGITS_AND_SIGNS.fullmatch(cell):
        # As a value in a spec, a date or a range would be worked out as arithmetic.
        raise BadCell(f"holds `{cell}`, which is not one plain number")
    return cell


def _as_number(cell: str) -> re.Match[str] | None:
    return _SIGNED.fullmatch(cell.translate(_FULL_WIDTH))


def _decimal_mark(cell: str, digits: str, marks: Collection[str]) -> str | None:
    if both := _EITHER_WAY.fullmatch(digits):
        mark = both[1]
        if _OTHER[mark] not in marks and (mark == "." or mark in marks):
            return mark
        whole, fraction = digits.replace(mark, ""), digits.replace(",", ".").rstrip("0").rstrip(".")
        raise BadCell(
            f"holds `{cell}`, which could be {whole} or {fraction}. For {whole}, write `{whole}`. "
            f"For {fraction}, add a zero, as in `{digits}0`, and use the same decimal mark as the other cells"
        )
    return next((mark for mark, form in _DIGITS_WITH.items() if form.fullmatch(digits)), None)
