"""One check as a test asks for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ANY_DTYPE = "*"
SNAPSHOT_FOLDER = "__snapshots__"
"""Beside each spec that uses `snapshot`."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    """`None` means that the author left that bound at its default."""

    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Only the keys that the author wrote, less `tolerance`, typed as the schema says.

    Ops, values and formulas are those of `model.values`; times are seconds, sizes are bytes, dtypes and
    devices are canonical names, shapes and lists of names are tuples.
    """
    own_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    """By dtype name, or `ANY_DTYPE`."""
    test_tolerances: Mapping[str, Tolerance] = field(default_factory=dict)

    def tolerance(self, *dtypes: str) -> Tolerance:
        """What the author wrote: the check's bounds over the test's, an earlier dtype's over a later's."""
        written = [
            tolerances[dtype]
            for tolerances in (self.own_tolerances, self.test_tolerances)
            for dtype in (*dtypes, ANY_DTYPE)
            if dtype in tolerances
        ]
        return Tolerance(
            rtol=next((each.rtol for each in written if each.rtol is not None), None),
            atol=next((each.atol for each in written if each.atol is not None), None),
        )
