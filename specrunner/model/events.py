"""What a run tells its subscribers, in this order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from specrunner.model.diagnostics import InvalidFile
from specrunner.model.results import Result, Run


@dataclass(frozen=True, slots=True)
class RunStarted:
    cases: int
    invalid: tuple[InvalidFile, ...] = ()


@dataclass(frozen=True, slots=True)
class CaseFinished:
    """Sent once for each case, in the order that they end."""

    result: Result


@dataclass(frozen=True, slots=True)
class RunFinished:
    run: Run


Event: TypeAlias = RunStarted | CaseFinished | RunFinished
Subscriber: TypeAlias = Callable[[Event], None]
