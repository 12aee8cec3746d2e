"""Planted faults that one round shape of fresh, contiguous, standard normal values does not show.

Each is a function whose keyword `bug` switches the fault on. Without it, it is the fault's right twin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from benchmarks.hunt.faults import combined, layouts, memory, reuse, sizes, values  # noqa: F401
from benchmarks.hunt.faults.fault import FAULTS


def op(name: str, bug: bool, **settings: int) -> Callable[..., Any]:
    return FAULTS[name].build(bug, **settings)


def reference(name: str, **settings: int) -> Callable[..., Any]:
    return FAULTS[name].build_reference(**settings)
