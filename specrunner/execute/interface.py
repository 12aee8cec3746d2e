"""What every engine has in common: its interface, its options and the error that ends a run."""

from __future__ import annotations

import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from specrunner.core.cases import Job
from specrunner.core.results import Result

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class EngineFailed(Exception):
    """The run cannot go on. The first line is the cause."""


def first_cause(error: BaseException) -> BaseException:
    """The first exception inside a task group's exception, however deeply nested."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Engine(Protocol):
    """Runs jobs somewhere, and reports a result for each of their cases."""

    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        """Reports each case exactly once. Cancelling it ends all its work."""

    @property
    def properties(self) -> Mapping[str, str]:
        """Versions and devices, as far as they are known."""

    @property
    def warnings(self) -> Sequence[str]:
        """What the reader of the report should know about the machines, such as differing versions."""

    async def close(self) -> None:
        """Returns when no process or temporary file of the engine's is left."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineOptions:
    """How a run uses its machine."""

    jobs: int | None = None
    """The most processes at work at once; `None` for one on each usable core."""
    gpus: tuple[int, ...] | None = None
    """Indices among the visible GPUs; `None` for all."""
    workers_per_gpu: int | None = None
    """`None` is one, but lets a pool's `workers_per_device` ask for more."""
    update_snapshots: bool = False
    in_process: bool = False
    pdb: bool = False
    cores: int | None = None
    """How many the engine may use; `None` for all that its process may."""
    working_folder: str | None = None
    """The workers' own; `None` for that of the engine's process."""
    withheld_variables: tuple[str, ...] = ()
    """Those of the engine's environment that its workers must not inherit."""
