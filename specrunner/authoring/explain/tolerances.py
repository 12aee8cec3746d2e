"""The tolerance of a case, and where each bound comes from."""

from __future__ import annotations

from collections.abc import Iterator

from specrunner.core.checks import ANY_DTYPE, Check
from specrunner.core.setups import Setup
from specrunner.core.tolerances import VALUE_TOLERANCES
from specrunner.spec import words
from specrunner.spec.files import WrittenTest
from specrunner.spec.nodes import Entries, Node

GRADIENT_TOLERANCE = (1e-3, 1e-5)
_GRADIENT_CHECKS = ("gradcheck", "gradgradcheck")
_EXACT_CHECKS = ("repeatable", "keeps_inputs", "loss_decreases")
_COMPARING_CHECKS = ("matches", "snapshot", "opcheck", "same_as_single", "ranks_agree", "checkpoint")


def tolerance_in_words(check: Check, setup: Setup, test: WrittenTest) -> Iterator[str]:
    """A line for each bound, or none for a check that has no use for one."""
    dtype = _compared_dtype(check, setup)
    if not (defaults := _defaults(check, dtype)):
        return
    if check.name in ("same_as_single", "checkpoint") and setup.mode != "pool":
        adapts = (
            "from torch's default, but it grows with the rounding of large sums, and shrinks for a tiny loss"
        )
        defaults[1] = defaults[1][0], adapts
    written = check.tolerance(dtype, setup.dtype)
    for bound, (default, origin) in zip(("rtol", "atol"), defaults, strict=True):
        if (value := getattr(written, bound)) is not None:
            default, origin = value, _origin(check, bound, (dtype, setup.dtype), test)
        yield f"{bound} {default:g}, {origin}"


def _compared_dtype(check: Check, setup: Setup) -> str:
    if check.name != "matches":
        return setup.dtype
    dtypes = (setup.dtype, check.settings.get("dtype"), setup.settings.autocast)
    return max(map(str, filter(None, dtypes)), key=lambda dtype: VALUE_TOLERANCES.get(dtype, (0.0, 0.0)))


def _defaults(check: Check, dtype: str) -> list[tuple[float, str]]:
    if check.name in _GRADIENT_CHECKS:
        rtol, atol = GRADIENT_TOLERANCE
        is_ours = check.settings.get("method", "auto") == "auto"
        widens = ", widened to the dtype's rounding" * (is_ours and dtype in ("float16", "bfloat16"))
        shrinks = ", which shrinks for a gradient that is smaller than 0.01" * is_ours
        return [
            (rtol, f"the gradient check's default{widens}"),
            (atol, f"the gradient check's default{shrinks}"),
        ]
    if check.name in _COMPARING_CHECKS or "equals" in check.settings:
        origin = f"torch's default for {dtype}; a result in a coarser dtype gets that one's"
        return [(each, origin) for each in VALUE_TOLERANCES.get(dtype, (0.0, 0.0))]
    if check.name in _EXACT_CHECKS or check.settings.keys() & {"min", "max"}:
        return [(0.0, "since this check allows nothing unless a tolerance is written")] * 2
    return []


def _origin(check: Check, bound: str, dtypes: tuple[str, ...], test: WrittenTest) -> str:
    for is_own, tolerances in ((True, check.own_tolerances), (False, check.test_tolerances)):
        for dtype in (*dtypes, ANY_DTYPE):
            if getattr(tolerances.get(dtype), bound, None) is None:
                continue
            key = "`tolerance`" if dtype == ANY_DTYPE else f"`tolerance` for {dtype}"
            if is_own:
                return f"from the check's own {key}"
            own, inherited = test.own.get("tolerance"), test.defaults.values.get("tolerance")
            if own and (not inherited or _sets(own, bound, dtype)):
                return f"from the test's {key}, line {own.line + 1}"
            return f"from the {key} in the file's `defaults`, line {(inherited or test.node).line + 1}"
    raise AssertionError(f"No `{bound}` is written.")


def _sets(tolerance: Node, bound: str, dtype: str) -> bool:
    if not isinstance(tolerance, Entries) or bound in tolerance.keys:
        return True
    return any(
        _sets(node, bound, "") for key, node in tolerance.values.items() if words.dtype_named(key) == dtype
    )
