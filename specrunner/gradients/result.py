"""What the gradient check hands back."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["passed", "failed", "undecided"]
Pattern = Literal[
    "sign",
    "factor",
    "missing",
    "nan",
    "infinite",
    "transposed",
    "conjugate",
    "swapped",
    "entries",
    "nonlinear",
    "nondeterministic",
    "raises",
]


@dataclass(frozen=True)
class Entry:
    """One entry of the Jacobian: d output[output_index] / d variable[variable_index]."""

    variable: str
    variable_index: tuple[int, ...]
    output: str
    output_index: tuple[int, ...]
    analytic: float
    numeric: float


@dataclass(frozen=True)
class ErrorMap:
    """Where the errors lie in one block of the Jacobian, from 0 (none) to 1 (the largest)."""

    variable: str
    output: str
    row_label: str
    column_label: str
    cells: tuple[tuple[float, ...], ...]


@dataclass
class Calls:
    """How often the function and its backward ran."""

    forward: int = 0
    backward: int = 0


@dataclass(frozen=True)
class GradientResult:
    """The verdict, in words and in figures."""

    verdict: Verdict
    headline: str
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the reader should know even about a pass."""
    floor: float | None = None
    """After a pass: the size above which an error in any one entry of the Jacobian would have shown."""
    calls: Calls = field(default_factory=Calls)
    pattern: Pattern | None = None
    factor: float | None = None
    worst: tuple[Entry, ...] = ()
    error_map: ErrorMap | None = None
    unreached: tuple[str, ...] = ()
    """The variables that get no gradient at all. After a pass, they move no output either."""
    strided: Literal["input", "gradient"] | None = None
    """After a failure: what must be strided (not contiguous in memory) for it to show."""

    def to_json(self) -> dict[str, Any]:
        """Return the figures as strict JSON, in which NaN and the infinities are spelled as text."""
        return {
            "verdict": self.verdict,
            "floor": _strict(self.floor),
            "calls": {"forward": self.calls.forward, "backward": self.calls.backward},
            "pattern": self.pattern,
            "factor": _strict(self.factor),
            "worst": [_strict(asdict(entry)) for entry in self.worst],
            "error_map": _strict(asdict(self.error_map)) if self.error_map else None,
        }


def _strict(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    return value
