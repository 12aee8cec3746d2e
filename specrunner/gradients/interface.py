"""The arguments of the gradient check, the tolerance that follows from them, and its result."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from specrunner.core.tolerances import GRADIENT, GRADIENT_RTOL, Tolerance, least_precise, rounding_of_backward
from specrunner.gradients.coordinates import Vector
from specrunner.runtime.tensors import name_of

Function = Callable[[Sequence[Tensor]], Mapping[str, Tensor]]
"""Takes one tensor for each operand, which it may change, and returns its tensor outputs by name."""


@dataclass(frozen=True)
class Operand:
    """A tensor that the function reads: an input, a parameter, a buffer or a constant."""

    name: str
    tensor: Tensor
    differentiate: bool = True
    symmetric: bool = False
    """The function is only defined for symmetric (or Hermitian) matrices, so it is only shown those."""
    held: bool = False
    """A module's own parameter or buffer. No caller chooses its strides, so no others are tried."""


@dataclass(frozen=True)
class Deadlines:
    """When the check of a slow op must stop, as times of `time.monotonic`."""

    refining: float = math.inf
    """It then settles for the floor that it has reached."""
    verdict: float = math.inf
    """It then gives up."""


@dataclass(frozen=True)
class Settings:
    """The author's choices. `None` stands for the default."""

    rtol: float | None = None
    atol: float | None = None
    eps: float | None = None
    forward_ad: bool = False
    nondet_tol: float = 0.0
    linear: bool = True
    method: Literal["auto", "torch", "torch_fast"] = "auto"
    seed: int = 0
    deadlines: Deadlines = Deadlines()
    error_maps: bool = True
    """After a wrong entry, also map each wrong gradient for the report."""


def rounding_of(dtype: torch.dtype) -> float:
    """Returns what rounding alone does to a right backward, as a share of a typical entry."""
    return rounding_of_backward(name_of(dtype))


@dataclass(frozen=True)
class EntryTolerance:
    """How far an entry of the Jacobian may be off: atol + rtol × its true size."""

    rtol: float
    atol: float
    shrinks: bool
    """The author wrote no atol, so it shrinks with the Jacobian: a tiny gradient can be wrong too."""
    nondet_tol: float
    rounding: float
    """For the least precise dtype in which the backward runs."""

    @classmethod
    def of(cls, settings: Settings, dtypes: Iterable[torch.dtype]) -> Self:
        """Returns the written bounds, with the defaults of the least precise dtype for the others."""
        dtype = least_precise(*map(name_of, dtypes))
        bounds = GRADIENT.bounds(dtype, Tolerance(settings.rtol, settings.atol))
        return cls(
            rtol=bounds.rtol,
            atol=bounds.atol,
            shrinks=settings.atol is None,
            nondet_tol=settings.nondet_tol,
            rounding=rounding_of_backward(dtype),
        )

    def absolute(self, scale: float) -> float:
        """Returns atol for a block of the Jacobian whose largest entry has this size."""
        return min(self.atol, max(GRADIENT_RTOL, self.rounding) * scale) if self.shrinks else self.atol

    def allowed(self, expected: Vector, scale: float) -> Vector:
        """Returns the error allowed in each entry, in a block whose largest entry has the size `scale`."""
        return self.absolute(scale) + self.nondet_tol + self.rtol * np.abs(expected)


Strided = Literal["input", "gradient"]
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
    """A random projection of the errors in one block of the Jacobian, from 0 to 1, for JSON results."""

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
    """The verdict, with its explanation and its figures."""

    verdict: Verdict
    headline: str
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the reader should know even about a pass."""
    floor: float | None = None
    """After a pass: the size above which an error in any one entry of the Jacobian would have shown."""
    all_zero: bool = False
    """After a pass: no entry of the Jacobian can be told from zero, so the pass says little."""
    calls: Calls = field(default_factory=Calls)
    pattern: Pattern | None = None
    factor: float | None = None
    worst: tuple[Entry, ...] = ()
    error_map: ErrorMap | None = None
    error_maps: tuple[Mapping[str, Any], ...] = ()
    """What the HTML report draws, as strict JSON."""
    unreached: tuple[str, ...] = ()
    """The variables that get no gradient at all. After a pass, they move no output either."""
    strided: Strided | None = None
    """After a failure: what must be strided (not contiguous in memory) for it to show."""

    def to_json(self) -> dict[str, Any]:
        """Returns the figures as strict JSON, in which NaN and the infinities are spelled as text."""
        return {
            "verdict": self.verdict,
            "floor": _strict(self.floor),
            "all_zero": self.all_zero,
            "calls": {"forward": self.calls.forward, "backward": self.calls.backward},
            "pattern": self.pattern,
            "factor": _strict(self.factor),
            "worst": [_strict(asdict(entry)) for entry in self.worst],
            "error_map": _strict(asdict(self.error_map)) if self.error_map else None,
            "error_maps": list(self.error_maps),
        }


def _strict(value: object) -> object:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    return value
