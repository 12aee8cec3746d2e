"""The interface of an engine: jobs in, results out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from specrunner.core.cases import Job
from specrunner.core.results import Result


class EngineFailed(Exception):
    """The run cannot go on. The first line is the cause."""


def first_cause(error: BaseException) -> BaseException:
    """What a task group's exception began with."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Engine(Protocol):
    async def run(self, jobs: Sequence[Job], report: Callable[[Result], None]) -> None:
        """Reports each case exactly once. Cancelling it ends all its work."""

    @property
    def properties(self) -> Mapping[str, str]:
        """Versions and devices, as far as they are known."""

    @property
    def warnings(self) -> Sequence[str]: ...

    async def close(self) -> None:
        """Returns when no process or temporary file of the engine's is left."""
