"""Every default tolerance. Checks and `explain` both read these rules, so they cannot disagree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

EPSILON = {
    "float64": 2.0**-52,
    "complex128": 2.0**-52,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float16": 2.0**-10,
    "complex32": 2.0**-10,
    "bfloat16": 2.0**-7,
    "tf32": 2.0**-10,
}
"""The distance from 1 to the next number. No tensor is tf32, but a GPU may compute in it."""
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_FLOAT8_EPSILON = 2.0**-3


def epsilon(dtype: str) -> float:
    """The dtype's machine epsilon, and 0 for one of whole numbers or booleans."""
    return EPSILON.get(dtype, _FLOAT8_EPSILON if "float" in dtype else 0.0)


def least_precise(*dtypes: str) -> str:
    """The floating dtype that rounds the most, or the first dtype if none is floating."""
    return max(dtypes, key=epsilon)


@dataclass(frozen=True, slots=True)
class Tolerance:
    """What the author wrote. `None` leaves that bound at its default."""

    rtol: float | None = None
    atol: float | None = None


UNWRITTEN = Tolerance()


@dataclass(frozen=True, slots=True)
class Bounds:
    """The tolerance in force: an entry is close when it is within `atol + rtol * |expected|`."""

    rtol: float = 0.0
    atol: float = 0.0
    written: Tolerance = field(default=UNWRITTEN, compare=False)
    """Those of the two bounds that are the author's, and no default."""

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


@dataclass(frozen=True)
class ToleranceRule:
    """A check's default bounds, and how written ones replace them."""

    defaults: Mapping[str, tuple[float, float]]
    """rtol and atol by dtype. Other dtypes are compared exactly."""
    rtol_origin: str
    atol_origin: str
    """What `explain` says after each default. `{dtype}` stands for the dtype."""
    by_arithmetic: bool = False
    """A result counts as no more precise than the case's dtype, its autocast, or the reference's dtype."""

    def bounds(self, dtype: str, written: Tolerance) -> Bounds:
        """The bounds for values of `dtype`: each written one, and the default for the other."""
        rtol, atol = self.defaults.get(dtype, (0.0, 0.0))
        return Bounds(
            rtol if written.rtol is None else written.rtol,
            atol if written.atol is None else written.atol,
            written,
        )


class _ReplacedWhole(ToleranceRule):
    def bounds(self, dtype: str, written: Tolerance) -> Bounds:
        """A written bound above zero replaces both defaults."""
        if written.rtol or written.atol:
            return Bounds(written.rtol or 0.0, written.atol or 0.0, written)
        return super().bounds(dtype, UNWRITTEN)


class _Minimum(ToleranceRule):
    def bounds(self, dtype: str, written: Tolerance) -> Bounds:
        """A written rtol counts only above the default. A loss of whole numbers is taken as float32."""
        least = self.defaults.get(dtype, self.defaults["float32"])[0]
        rtol = written.rtol if written.rtol and written.rtol > least else None
        return Bounds(rtol or least, written.atol or 0.0, Tolerance(rtol, written.atol))


def _roundings(count: int) -> dict[str, tuple[float, float]]:
    return {dtype: (count * eps, 0.0) for dtype, eps in EPSILON.items()}


# As `torch.testing.assert_close` documents them.
_ASSERT_CLOSE = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex32": (1e-3, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
_FROM_TORCH = "torch's default for {dtype}; a result in a less precise dtype gets the default for that dtype"
_NOTHING = "since this check allows nothing unless a tolerance is written"

EXACT = ToleranceRule({}, _NOTHING, _NOTHING)
CLOSE = ToleranceRule(_ASSERT_CLOSE, _FROM_TORCH, _FROM_TORCH)
CLOSE_TO_REFERENCE = ToleranceRule(_ASSERT_CLOSE, _FROM_TORCH, _FROM_TORCH, by_arithmetic=True)
CLOSE_IN_TRAINING = ToleranceRule(
    _ASSERT_CLOSE,
    _FROM_TORCH,
    "from torch's default, but it grows with the rounding of large sums, and shrinks for a tiny loss",
    by_arithmetic=True,
)
BETWEEN_RANKS = _ReplacedWhole(
    _roundings(4),
    "since ranks do the same sums and may differ only by rounding in {dtype}; it is 0 if `atol` is written",
    "since ranks do the same sums",
)
FALL_OF_LOSS = _Minimum(
    _roundings(2),
    "since rounding in {dtype} alone could lower the loss by that share",
    "since any fall beyond rounding counts",
)

# A sum may be off by this many times its dtype's epsilon, in proportion to the size of its terms.
_ROUNDINGS_OF_A_SUM = {"float16": 8, "bfloat16": 4}
_ROUNDINGS_OF_A_WIDE_SUM = 64
_LEAST_SHARE_OF_ATOL = {"float64": 1e-5, "float32": 0.1}


def rounding_of_sum(dtype: str, terms: float) -> float:
    """How much a sum of numbers as large as `terms` may change when they are added in another order."""
    return _ROUNDINGS_OF_A_SUM.get(dtype, _ROUNDINGS_OF_A_WIDE_SUM) * epsilon(dtype) * terms


def for_reordered_sums(bounds: Bounds, dtype: str, terms: float, overall: float, slack: float) -> Bounds:
    """Adapts the default atol of `CLOSE_IN_TRAINING` to one value of one step.

    It grows by `slack`, and by the rounding of a sum of numbers as large as `terms`. It shrinks for a
    training whose loss and gradients reach only `overall`, where it would hide everything.
    """
    if bounds.written.atol is not None or not epsilon(dtype):
        return bounds
    share = min(1.0, max(overall, _LEAST_SHARE_OF_ATOL.get(dtype, 1.0)))
    return Bounds(bounds.rtol, share * bounds.atol + rounding_of_sum(dtype, terms) + slack, bounds.written)


ROUNDING = 0.21
"""The root mean square of one rounding's relative error, as a share of the dtype's epsilon."""
BASELINE_MARGIN = 2.0
"""How many times the reference's own error an op may have."""
MOST_THAT_MAY_BE_MISSED = 0.5
"""There is no verdict if rounding alone could move a result by this share, and the op refuses float64."""


@dataclass(frozen=True, slots=True)
class RoundingLimits:
    """How much error rounding explains, where no tolerance is written."""

    dtype: str
    size: float
    """In roundings of the inputs, weights and result."""
    drift: float
    """By how much a factor that all entries share may differ from 1."""
    is_lenient: bool = False

    @property
    def epsilon(self) -> float:
        """The dtype's machine epsilon."""
        return epsilon(self.dtype)

    def for_reference(self) -> RoundingLimits:
        """Wider limits for the reference. Beyond them, it may compute something else than its float64 run."""
        return RoundingLimits(self.dtype, 16 * self.size, 16 * self.drift, is_lenient=True)


def limits_for_accuracy(dtype: str, *, is_lenient: bool) -> RoundingLimits:
    """Lenient limits are for two sides that agree in float64, where only their accuracy is in question.

    Kernels keep sums of half precision in float32. Wider dtypes are summed as they are, which rounds more.
    """
    if epsilon(dtype) > EPSILON["float32"]:
        size, drift = (5.0, 1.5) if is_lenient else (3.0, 1.0)
    else:
        size = drift = 128.0 if is_lenient else 32.0
    return RoundingLimits(dtype, size, drift * epsilon(dtype), is_lenient)


def limits_for_same_function(dtype: str) -> RoundingLimits:
    """For two runs in float64, whose constants are no more precise than `dtype`."""
    size = 128.0 if dtype == "float64" else 8.0
    return RoundingLimits(dtype, size, size * epsilon(dtype), is_lenient=True)


def could_be_rounding(dtype: str, difference: float, largest: float) -> bool:
    """A rough test, for advice only, on a tensor whose entries reach `largest`."""
    return difference <= max(4 * epsilon(dtype), min(epsilon(dtype) ** 0.5, 1e-3)) * largest


GRADIENT_RTOL = 1e-3
GRADIENT_ATOL = 1e-5
_ROUNDING_OF_BACKWARD = {2.0**-52: 1e-12, 2.0**-23: 3e-5, 2.0**-10: 4e-3, 2.0**-7: 3e-2}


def rounding_of_backward(dtype: str) -> float:
    """What rounding alone does to a right backward, as a share of a typical entry."""
    return _ROUNDING_OF_BACKWARD.get(epsilon(dtype), 0.5)


_GRADIENT_DEFAULT = "the gradient check's default"
GRADIENT = ToleranceRule(
    {
        dtype: (max(GRADIENT_RTOL, rounding_of_backward(dtype)), GRADIENT_ATOL)
        for dtype in (*EPSILON, *_FLOAT8)
    },
    f"{_GRADIENT_DEFAULT} for {{dtype}}",
    f"{_GRADIENT_DEFAULT}, which shrinks for a gradient that is smaller than 0.01",
)
TORCH_GRADIENT = ToleranceRule(
    dict.fromkeys(EPSILON, (GRADIENT_RTOL, GRADIENT_ATOL)), _GRADIENT_DEFAULT, _GRADIENT_DEFAULT
)
