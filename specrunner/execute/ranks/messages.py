"""Messages between a rank group's supervisor, its ranks and the process that evaluates their records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from specrunner.core.cases import Case
from specrunner.core.setups import Setup
from specrunner.core.training import Failure


@dataclass(frozen=True, slots=True)
class Assignment:
    """The training to run. It is the evaluator's first message, and part of each rank's."""

    setup: Setup
    cases: tuple[Case, ...]
    draw: int
    device: str
    threads: int
    folder: str = ""
    """Where checkpoints are written."""
    resumes: bool = False
    """These ranks only resume from what another group has saved in `folder`."""


@dataclass(frozen=True, slots=True)
class Rendezvous:
    """The store through which a fresh process group finds itself."""

    name: str
    """A file that does not exist yet or, with an address, a prefix that no other group has."""
    address: tuple[str, int] | None = None
    one_host: bool = True


@dataclass(frozen=True, slots=True)
class RankAssignment:
    """A rank's first message: the training, its own number, and how to find its peers."""

    assignment: Assignment
    rank: int
    backend: str
    rendezvous: Rendezvous


@dataclass(frozen=True, slots=True)
class AtBarrier:
    """A rank is at a barrier. It is answered with the digests of the tensors that it is to send."""

    place: str
    record: bytes | None = None
    digests: tuple[bytes, ...] = ()
    last: bool = False


@dataclass(frozen=True, slots=True)
class RankFailed:
    """A rank raised. It then waits to be killed, so that its peers' connections do not break."""

    failure: Failure
    stack: str
    """In the form that `faulthandler` prints."""
    in_collective: bool
    """A collective failed, which most often means that another rank is to blame."""


@dataclass(frozen=True, slots=True)
class BarrierRecords:
    """The records of one barrier. The evaluator answers `Ready` when it has room for more."""

    records: list[bytes]
    tensors: Mapping[bytes, bytes]


@dataclass(frozen=True, slots=True)
class TrainingEnded:
    """There are no more records. The evaluator answers with a verdict, or `None`, for each case."""

    failure: Failure | None
