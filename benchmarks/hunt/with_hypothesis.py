"""Searches for a fault with Hypothesis and `hypothesis.extra.numpy`, as an author who knows both would.

Sizes run from 0 to four times the written one, with equal axes tied, and values from -1e4 to 1e4 or within
the written bounds. An example counts as a catch only if the right twin passes it, so Hypothesis is never
charged with a false alarm.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from torch import Tensor

from benchmarks.hunt.by_hand import fails, written_shape
from benchmarks.hunt.faults.fault import Fault
from benchmarks.hunt.triggers import Trigger


class Stop(BaseException):
    """Ends the search. Hypothesis would replay and shrink an ordinary exception."""


@st.composite
def examples(draw: st.DrawFn, fault: Fault) -> dict[str, Tensor]:
    tensors = fault.inputs.values()
    written = sorted({size for tensor in tensors if "shape" in tensor for size in written_shape(tensor)})
    # Written indices and lengths would seldom fit another size.
    fixed = any("values" in tensor for tensor in tensors)
    sizes = {size: size if fixed else draw(st.integers(0, 4 * size)) for size in written}
    return {name: torch.from_numpy(draw(_arrays(x, sizes, fault.dtype))) for name, x in fault.inputs.items()}


def _arrays(tensor: dict[str, Any], sizes: dict[int, int], dtype: str) -> st.SearchStrategy[np.ndarray]:
    if "values" in tensor:
        return hnp.arrays("int64", len(tensor["values"]), elements=st.integers(0, max(tensor["values"])))
    shape = tuple(sizes[size] for size in written_shape(tensor))
    if high := tensor.get("high"):
        return hnp.arrays("int64", shape, elements=st.integers(0, max(sizes.get(high, high) - 1, 0)))
    if tensor.get("fill") == "bernoulli":
        return hnp.arrays("bool", shape)
    low, high = (0, 1) if tensor.get("fill") == "uniform" else (-1e4, 1e4)
    return hnp.arrays(dtype, shape, elements={"min_value": low, "max_value": high})


def search(fault: Fault, bug: bool, seconds: float, seed: int) -> tuple[bool, int]:
    """Return whether a failing example turned up in this time, and how many were tried."""
    deadline, found, tried = time.perf_counter() + seconds, False, 0

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=10**6,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(examples(fault))
    def test(inputs: dict[str, Tensor]) -> None:
        nonlocal found, tried
        tried += 1
        failed = fails(fault, bug, inputs, Trigger())
        found = bool(bug and failed and not fails(fault, False, inputs, Trigger()))
        if found or time.perf_counter() > deadline:
            raise Stop

    with suppress(Stop):
        test()
    return found, tried
