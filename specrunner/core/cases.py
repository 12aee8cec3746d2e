"""Cases, the jobs that group them, and the plan of a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from specrunner.core.checks import Check
from specrunner.core.diagnostics import Diagnostic, InvalidFile
from specrunner.core.hunts import Hunt
from specrunner.core.modes import MODES
from specrunner.core.setups import Setup


@dataclass(frozen=True, slots=True)
class CaseInfo:
    """What reports know about a case."""

    order: int
    """Sorts a run's cases into spec order. Unique in a plan, and the same in each of its shards."""
    path: str
    """With forward slashes; relative to the working folder when the file is inside it."""
    line: int
    last_line: int
    """With `line`, the lines of the test in its file."""
    test: str
    variant: str
    """What stands between the id's brackets, such as `batch=2,cpu,float64`."""
    check: str
    """The check as the id spells it, such as `expect#2`."""
    device: str
    dtype: str
    ranks: int | None = None
    row: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    """The row's variables, for reports. A value that is no finite number or boolean is its short spelling."""
    tags: tuple[str, ...] = ()
    description: str = ""

    @property
    def name(self) -> str:
        """The id without its file."""
        return f"{self.test}[{self.variant}]::{self.check}"

    @property
    def id(self) -> str:
        """Such as `specs/ops.yaml::gelu[cpu,float64]::gradcheck`."""
        return f"{self.path}::{self.name}"


@dataclass(frozen=True, slots=True)
class Case:
    """One check of one test, for one row, device and dtype. It gets one verdict."""

    info: CaseInfo
    check: Check
    skip: str | None = None
    """The author's reason, when `skip` applies to this case."""
    known_failure: str | None = None
    problem: Diagnostic | None = None
    """A mistake that leaves the file valid, such as an unused input. Unless skipped, the case is an error."""
    known_message: str | None = None
    """Words that a failure must hold to be the known one."""
    hunt: Hunt | None = None


def trains(setup: Setup, case: Case) -> bool:
    """Whether the case's check judges a training."""
    return bool(MODES[setup.mode].training) and case.check.manifest.judges_training


def why_not_hunted(setup: Setup, case: Case) -> str | None:
    """A note for a case that asks for a hunt, and cannot have one."""
    if case.hunt and case.check.has_fixed_answer(setup):
        return (
            "Not hunted: "
            f"`{case.check.name}` states a fixed answer here, which holds only for the written inputs."
        )
    if case.hunt and setup.parallel and MODES[setup.mode].ranks == "none":
        return "Not hunted: a pool runs only the written inputs."
    return None


@dataclass(frozen=True, slots=True)
class Job:
    """The selected cases of one setup: work for one process, one rank group or one pool."""

    setup: Setup
    cases: tuple[Case, ...]


@dataclass(frozen=True, slots=True)
class Selection:
    """Which cases to keep. A case must satisfy each field that is set."""

    keywords: tuple[str, ...] = ()
    """The id contains one of these, in any letter case."""
    tags: tuple[str, ...] = ()
    """The test has one of these."""
    devices: tuple[str, ...] = ()
    """The case is for one of these, as typed; `cuda` also keeps `cuda:1`."""
    ids: frozenset[str] | None = None
    """The id is one of these. Ids that no longer exist are not an error."""
    exclude: tuple[str, ...] = ()
    """The id contains none of these, in any letter case."""
    exclude_tags: tuple[str, ...] = ()
    """The test has none of these."""


@dataclass(frozen=True, slots=True)
class Shard:
    """Which part of a run this is, for a run that is split between machines."""

    number: int
    """From 1."""
    count: int
    fingerprint: str
    """Equal for shards that split the same cases in the same way."""


@dataclass(frozen=True, slots=True)
class Plan:
    """Everything that a run will do, and the files that could not be read."""

    jobs: tuple[Job, ...]
    invalid: tuple[InvalidFile, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    """The text of each spec file that was read, by `CaseInfo.path`."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """The `title` of each file that has one."""
    seed: int = 0
    """The run's seed, which is already part of each setup's."""
    shard: Shard | None = None
    warnings: tuple[str, ...] = ()
    included: tuple[str, ...] = ()
    """The text of each other file that was read to make the cases, such as a file of `vars`."""
    folders: tuple[str, ...] = ()
    """The targets that were searched for specs."""

    def cases(self) -> Iterator[Case]:
        """The cases of all jobs."""
        for job in self.jobs:
            yield from job.cases
