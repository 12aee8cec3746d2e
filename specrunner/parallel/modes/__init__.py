"""One file a mode. Each says how the one training loop differs from training alone."""

from __future__ import annotations

import pkgutil

from specrunner.parallel.modes.alone import Mode

# By name, since importing FSDP costs a second that a run without training should not pay.
MODES = {
    "train": "alone:Mode",
    "data_parallel": "data_parallel:DataParallel",
    "ddp": "ddp:Ddp",
    "fsdp": "fsdp:Fsdp",
    "bmuf": "bmuf:Bmuf",
}


def mode_named(name: str) -> type[Mode]:
    mode: type[Mode] = pkgutil.resolve_name(f"{__name__}.{MODES[name]}")
    return mode
