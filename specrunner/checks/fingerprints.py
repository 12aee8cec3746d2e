"""A few numbers for each value, enough to tell later whether it has changed.

A hash would be smaller, but random draws and formulas round differently from machine to machine.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.build.dtypes import is_inexact, name_of
from specrunner.build.nested import leaves
from specrunner.checks.entries import as_entries, widened

_FREQUENCIES = (1.0, 2.3, 3.7)


def fingerprints(named: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Strict JSON."""
    return {full: _fingerprint(leaf) for name, value in named.items() for full, leaf in leaves(value, name)}


def changed(now: Mapping[str, Any], recorded: Mapping[str, Any]) -> list[str]:
    """The names that are new, gone or different."""
    return [
        name
        for name in {**now, **recorded}
        if name not in now or name not in recorded or not _same(now[name], recorded[name])
    ]


def _fingerprint(value: Any) -> dict[str, Any]:
    tensor = as_entries(value) if isinstance(value, Tensor) else None
    if tensor is None:
        # The text of any other object may hold its address.
        plain = isinstance(value, int | float | complex | str | torch.dtype | None)
        return {"kind": repr(value) if plain else type(value).__name__, "sums": [], "noise": 0.0}
    wide = widened(tensor).reshape(-1)
    entries = (torch.view_as_real(wide).reshape(-1) if wide.is_complex() else wide).nan_to_num(0.5, 2.5, -2.5)
    # Or one entry such as a mask's -1e308 would overflow the sums, and drown all the others.
    entries = entries.asinh().nan_to_num()
    places = torch.arange(1, entries.numel() + 1, dtype=torch.float64)
    roundoff = 16 * torch.finfo(tensor.dtype).eps if is_inexact(tensor.dtype) else 0.0
    return {
        "kind": f"{name_of(tensor.dtype)}{list(tensor.shape)}",
        "sums": [float(entries @ (frequency * places).cos()) for frequency in _FREQUENCIES],
        "noise": float(entries.norm()) * min(max(roundoff, 1e-11), 1e-3),
    }


def _same(now: Mapping[str, Any], recorded: Mapping[str, Any]) -> bool:
    return now["kind"] == recorded["kind"] and all(
        math.isclose(own, other, rel_tol=0, abs_tol=now["noise"])
        for own, other in zip(now["sums"], recorded["sums"], strict=False)
    )
