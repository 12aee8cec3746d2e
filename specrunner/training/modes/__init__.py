"""A file for each mode, which says how its training differs from training in one process."""

from __future__ import annotations

import pkgutil

from specrunner.core.modes import MODES
from specrunner.training.modes.base import Mode


def mode_named(name: str) -> type[Mode]:
    """Imports the mode's class. FSDP takes a second to import, which a run without it should not pay."""
    mode: type[Mode] = pkgutil.resolve_name(f"{__name__}.{MODES[name].training}")
    return mode
