"""What the torch-free stages know about each check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from specrunner.model.diagnostics import UsageError
from specrunner.model.setups import (
    ALL_MODES,
    MULTI_RANK_MODES,
    RANK_PROCESS_MODES,
    TRAINING_MODES,
    Mode,
)

ONE_PROCESS: frozenset[Mode] = frozenset({"single", "train"})


@dataclass(frozen=True, slots=True)
class Manifest:
    name: str
    module: str
    """Where the check's code is. Only workers import it."""
    modes: frozenset[Mode] = ONE_PROCESS
    judges_training: bool = False
    """In a mode that trains, the check judges that training, where others examine the untrained op."""
    alone: bool = False
    """The check needs its device to itself."""
    settings_schema: Mapping[str, Any] | None = None
    """For a check from another package. The settings of built-in checks are in the spec schema."""


def _built_in(name: str, modes: frozenset[Mode] = ONE_PROCESS, **traits: Any) -> Manifest:
    return Manifest(name, f"specrunner.checks.{name}", modes, **traits)


BUILT_IN = (
    _built_in("gradcheck", ONE_PROCESS | {"data_parallel"}),
    _built_in("gradgradcheck"),
    _built_in("runs", ALL_MODES, judges_training=True),
    _built_in("expect", ALL_MODES, judges_training=True),
    _built_in("raises", ALL_MODES, judges_training=True),
    _built_in("matches"),
    _built_in("repeatable"),
    _built_in("keeps_inputs"),
    _built_in("snapshot"),
    _built_in("budget", ALL_MODES, judges_training=True, alone=True),
    _built_in("opcheck"),
    _built_in("same_as_single", MULTI_RANK_MODES | {"pool"}, judges_training=True),
    _built_in("ranks_agree", RANK_PROCESS_MODES, judges_training=True),
    _built_in("checkpoint", TRAINING_MODES, judges_training=True),
    _built_in("placement", MULTI_RANK_MODES, judges_training=True),
    _built_in("loss_decreases", TRAINING_MODES, judges_training=True),
)


_BUILT_IN_BY_NAME = {manifest.name: manifest for manifest in BUILT_IN}
ENTRY_POINT_GROUP = "specrunner.checks"


@cache
def manifests() -> Mapping[str, Manifest]:
    """Every known check by name, with those of installed packages. Finding these takes about 50 ms."""
    from importlib.metadata import entry_points

    found = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            manifest = entry.load()
        except Exception as error:
            raise UsageError(
                f"The check `{entry.name}` from `{entry.value}` cannot be loaded: {error}"
            ) from error
        if not isinstance(manifest, Manifest):
            raise UsageError(
                f"The entry point `{entry.name}` must name a Manifest, and `{entry.value}` is none."
            )
        found[manifest.name] = manifest
    return found | _BUILT_IN_BY_NAME


def manifest_of(name: str) -> Manifest:
    return _BUILT_IN_BY_NAME.get(name) or manifests()[name]
