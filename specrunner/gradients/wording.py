"""Phrases that several kinds of failure share."""

import math
from collections.abc import Sequence

from specrunner.gradients.coordinates import owner
from specrunner.gradients.result import Entry, Pattern
from specrunner.gradients.site import Site


def entry_at(site: Site, row: int, column: int, analytic: float, numeric: float) -> Entry:
    variable, output = owner(site.subject.variables, column), owner(site.subject.outputs, row)
    return Entry(
        variable.name, variable.index(column), output.name, output.index(row), float(analytic), float(numeric)
    )


def describe_entry(site: Site, row: int, column: int, values: str) -> str:
    variable, output = owner(site.subject.variables, column), owner(site.subject.outputs, row)
    return f"Worst entry: d {output.label(row)} / d {variable.label(column)}: {values}."


def relation(analytic: float, numeric: float) -> tuple[Pattern, float | None, str]:
    """Say how one wrong value relates to the right one."""
    if math.isnan(analytic):
        return "nan", None, "is NaN"
    if analytic == 0:
        return "missing", None, "is missing (zero)"
    if abs(numeric) < 1e-6 * abs(analytic):
        return "entries", None, "should be zero"
    factor = float(analytic / numeric)
    if abs(factor + 1) < 1e-3:
        return "sign", None, "has the wrong sign"
    return "factor", factor, f"is off by a factor of {spell_factor(factor)}"


def spell_factor(factor: float) -> str:
    """Show enough digits to tell the factor from 1."""
    distance = max(abs(factor - 1), 1e-12)
    return f"{factor:.{max(3, 2 - math.floor(math.log10(distance)))}g}"


def listed(names: Sequence[str], most: int = 3) -> str:
    quoted = [f"`{name}`" for name in names[:most]]
    if len(names) > most:
        quoted.append(f"{len(names) - most} more")
    return " and ".join([", ".join(quoted[:-1]), quoted[-1]] if len(quoted) > 1 else quoted)


def describe_error(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
