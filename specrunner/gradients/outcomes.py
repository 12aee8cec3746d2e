"""What a stage can conclude, the reasons for no verdict, and the phrases that failures share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from specrunner.gradients.budget import Budget
from specrunner.gradients.coordinates import Block, owner
from specrunner.gradients.finite_differences import FiniteDifferences
from specrunner.gradients.function import FlatFunction
from specrunner.gradients.interface import Entry, Pattern
from specrunner.gradients.linearization import Linearization
from specrunner.runtime.errors import describe

SMALL_ERRORS = "the many small errors that are inside the tolerance"


@dataclass(frozen=True)
class Agreement:
    """No entry of the Jacobian is both outside the tolerance and off by more than the floor."""

    floor: float
    cause: str = "rounding in the op"
    """What keeps the floor from being lower."""


@dataclass(frozen=True)
class WrongEntry:
    """An entry of the Jacobian that is confirmed to be wrong. `Diagnosis` explains it."""

    differences: FiniteDifferences
    row: int
    column: int
    analytic: float
    numeric: float
    spread: float
    """At a kink, how far the one-sided slopes lie on either side of `numeric`."""
    beside: bool = False
    """It was found a small step away from the given point, which lies on a kink."""


@dataclass(frozen=True)
class Failure:
    """A failure that is already put into words."""

    pattern: Pattern
    headline: str
    details: tuple[str, ...] = ()
    worst: tuple[Entry, ...] = ()
    factor: float | None = None


@dataclass(frozen=True)
class NoVerdict:
    """The reason why the check cannot decide, and what to try."""

    headline: str
    details: tuple[str, ...] = ()


class Unrepeatable(NoVerdict):
    """Two calls on the same inputs give different values."""


@dataclass(frozen=True)
class HiddenByNoise(NoVerdict):
    """No entry is wrong by more than the floor, but most entries are smaller than that."""

    floor: float = math.inf


Outcome = Agreement | WrongEntry | Failure | NoVerdict


NO_VARIABLES = NoVerdict(
    "No input or parameter needs a gradient, so there is nothing to check.",
    ("Give the op a floating-point input that has entries and does not set `requires_grad: false`.",),
)
NO_OUTPUTS = NoVerdict(
    "The op returns no floating-point values, so it has no gradient to check.",
    ("Integer, boolean and empty outputs have none.",),
)
NO_FINITE_INPUTS = NoVerdict(
    "Every input that needs a gradient is NaN or infinite, so no entry of the gradient can be checked.",
    ("Give the op some finite values.",),
)
ONLY_JUMPS = NoVerdict(
    "No entry of the gradient could be checked, since the op jumps at these inputs.",
    (
        "The backward gives only zeros, and a jump has no slope to compare them with.",
        "Move the inputs off the jumps, for example with `fill: normal`.",
    ),
)


def outside_domain(point: Linearization, rows: np.ndarray, value: str) -> NoVerdict:
    """No verdict, since the outputs in `rows` are NaN or infinite."""
    row = int(rows[0])
    label = owner(point.function.outputs, row).label(row)
    return NoVerdict(
        f"The op gives {value} at these inputs, so its gradient cannot be checked there.",
        (
            f"{label} is {value} ({len(rows):,} of {point.m:,} output entries).",
            "Keep the inputs inside the op's domain, for example with `fill: uniform`, `low` and `high`.",
        ),
    )


_OTHER_STATE = (
    "Buffers and the generators of torch, numpy and `random` are reset for each call, so something else "
    "changes: a plain attribute, a cache, a generator of its own, or a clock. Keep such state in a buffer "
    "(`register_buffer`), or fix it for the test."
)


def unrepeatable(point: Linearization, row: int, again: float) -> Unrepeatable:
    """No verdict, since an output had another value in a later call."""
    label = owner(point.function.outputs, row).label(row)
    return Unrepeatable(
        "The gradient cannot be checked, since two calls on the same inputs give different values.",
        (f"{label} was {point.y[row]:.9g}, then {again:.9g}.", _OTHER_STATE),
    )


def out_of_time(budget: Budget) -> NoVerdict:
    """No verdict, since a slow op has used up its time."""
    return NoVerdict(
        "The op is too slow for the gradient check to reach a verdict within the timeout.",
        (
            f"A forward and a backward take {budget.seconds_for(1, 1):.2g} s, and {budget.calls.forward:,} "
            f"forwards and {budget.calls.backward:,} backwards were not enough.",
            "Raise `timeout`, or make the inputs smaller.",
        ),
    )


def hidden_by_noise(differences: FiniteDifferences, output: Block, floor: float) -> NoVerdict:
    """No verdict, since an output's noise is larger than its slopes."""
    point = differences.point
    if not np.array_equal(point.value(point.x), point.y):
        return NoVerdict(
            f"Noise hides the gradient of {output.name}: two calls on the same inputs give different values.",
            (_OTHER_STATE,),
        )
    return HiddenByNoise(
        f"Noise hides the gradient of {output.name}: no step gives steady finite differences.",
        (
            "The op rounds coarsely, adds a huge constant, or jumps at these inputs.",
            "Try inputs nearer to 1 in size, away from any jump, and let the op work in float64 throughout.",
        ),
        floor,
    )


def unexplained(residual: float, explained: float) -> NoVerdict:
    """No verdict, since projections disagree and no entry does."""
    return NoVerdict(
        "The backward and finite differences disagree, but no single entry could be confirmed as wrong.",
        (
            f"Along random directions they differ by {residual:.3g}; the tolerance explains {explained:.3g}.",
            "Try smaller inputs: with a few hundred entries, every entry of the Jacobian is compared.",
        ),
    )


def opening(function: FlatFunction, what: str) -> str:
    """Starts a headline about `what`, with the condition under which it goes wrong."""
    if function.strided is None:
        return f"The {what}"
    which = "the inputs are" if function.strided == "input" else "the incoming gradient is"
    return f"When {which} strided (not contiguous in memory), the {what}"


def gradient_for(function: FlatFunction, *names: str) -> str:
    """Starts a headline about the gradient for some variables."""
    order = "second-order " if function.second_order else ""
    return opening(function, f"{order}gradient for {quoted_names(names)}")


def entry_at(point: Linearization, row: int, column: int, analytic: float, numeric: float) -> Entry:
    """Names the entry of the Jacobian in a row and a column."""
    variable, output = owner(point.function.variables, column), owner(point.function.outputs, row)
    return Entry(
        variable.name, variable.index(column), output.name, output.index(row), float(analytic), float(numeric)
    )


def describe_entry(point: Linearization, row: int, column: int, values: str) -> str:
    """Returns the line that names the worst entry and its values."""
    variable, output = owner(point.function.variables, column), owner(point.function.outputs, row)
    return f"Worst entry: d {output.label(row)} / d {variable.label(column)}: {values}."


def relation(analytic: float, numeric: float) -> tuple[Pattern, float | None, str]:
    """Says how one wrong value relates to the right one: the pattern, any factor, and a phrase."""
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
    """Shows enough digits to tell the factor from 1."""
    distance = max(abs(factor - 1), 1e-12)
    return f"{factor:.{max(3, 2 - math.floor(math.log10(distance)))}g}"


def quoted_names(names: Sequence[str], most: int = 3) -> str:
    """Lists names for a sentence, as in "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names[:most]]
    if len(names) > most:
        quoted.append(f"{len(names) - most} more")
    return " and ".join([", ".join(quoted[:-1]), quoted[-1]] if len(quoted) > 1 else quoted)


def describe_error(error: Exception) -> str:
    """Returns an exception's class and the start of its message."""
    return describe(error)[:300]
