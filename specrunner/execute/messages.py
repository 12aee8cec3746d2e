"""What the main process, fork servers and their children say to each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from specrunner.core.cases import Case
from specrunner.core.results import Verdict
from specrunner.core.setups import Setup

END_OF_CASE = b"\x00\x1especrunner: end of case\x1e\x00"
"""Written to a child's stdout and stderr, so that output is charged to the case that printed it."""


@dataclass(frozen=True, slots=True)
class Start:
    """A new child's first message. The child answers `Ready`, then calls `entry` with its channel."""

    entry: str
    """`module:function`."""
    import_paths: tuple[str, ...] = ()
    device: str = "cpu"


@dataclass(frozen=True, slots=True)
class Ready:
    pass


@dataclass(frozen=True, slots=True)
class Machine:
    """What a throwaway child finds."""

    versions: Mapping[str, str]
    accelerators: Mapping[str, str]
    """Such as `{"cuda:0": "NVIDIA H100"}`."""
    backends: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Task:
    """Work for one process, with a verdict for each case: one case, or those that share a training."""

    setup: Setup
    cases: tuple[Case, ...]
    action: Literal["check", "train", "record", "compare"] = "check"
    """A pool's samples are recorded in `folder` by its workers, then compared by one other."""
    sample: int = 0
    folder: str = ""


@dataclass(frozen=True, slots=True)
class Batch:
    """The worker answers `Ready`, then `Done` for each task in turn, up to the first that is `last`."""

    tasks: tuple[Task, ...]
    devices: tuple[str, ...]
    threads: int
    update_snapshots: bool


@dataclass(frozen=True, slots=True)
class Done:
    verdicts: tuple[Verdict, ...]
    started: float
    duration: float
    last: bool = False
    """The worker hands back what is left of its batch."""
    retiring: bool = False
    """The task spoilt the process, which must not be used again."""
