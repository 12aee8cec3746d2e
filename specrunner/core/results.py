"""How cases and runs ended, and the events that tell subscribers about them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import Any, TypeAlias

from specrunner.core.cases import CaseInfo, Shard
from specrunner.core.diagnostics import InvalidFile
from specrunner.core.findings import Finding
from specrunner.core.mismatches import Mismatches, ObjectsDiffer, ValuesDiffer
from specrunner.core.wording import abridged


class Status(StrEnum):
    """How a case ended. It fails when the op is wrong, and is an error when nothing could be judged."""

    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"

    @property
    def is_bad(self) -> bool:
        """Whether it makes the run fail."""
        return self in (Status.FAILED, Status.ERROR)

    @property
    def severity(self) -> int:
        """Higher for a worse status. An error outranks a failure, so that `known_failure` hides no crash."""
        return (Status.PASSED, Status.SKIPPED, Status.FAILED, Status.ERROR).index(self)


class ExitCode(IntEnum):
    """The exit codes of `specrunner run`."""

    OK = 0
    FAILURES = 1
    INVALID = 2
    BUG = 3
    NOTHING_RAN = 5
    INTERRUPTED = 130
    TERMINATED = 143


KNOWN_FAILURE = "KnownFailure"
"""The kind of the skip that a known failure ends as. Unlike other skips, it ran."""
NOT_RUN = "NotRun"
"""The kind of the skip for a case that the run stopped before."""
OUT_OF_MEMORY = "OutOfMemory"
"""The kind of the error after which a case that shared its GPU is tried again alone."""
SPEC_ERROR = "SpecError"
"""The kind of the error for a mistake in the spec."""
INTERNAL_ERROR = "InternalError"
"""The kind of the error for a bug in specrunner."""

# In characters. `_LONGEST_TEXT` holds for all details of a verdict together, and again for all its notes.
_LONGEST_HEADLINE, _LONGEST_PARAGRAPH, _LONGEST_TEXT = 4_000, 32_000, 128_000


@dataclass(frozen=True, slots=True)
class Verdict:
    """A check's answer, in words. Very long text is cut here, once, for every report."""

    status: Status
    headline: str = ""
    """One line. A pass may have one too, such as `10 of 10 samples succeeded`."""
    details: tuple[str, ...] = ()
    """Paragraphs of plain text; one may span lines, as a stack does."""
    kind: str = ""
    """One word for JUnit's `type`, such as `Timeout` or the exception's class."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Strict JSON, so no NaN or infinity. Reports know these keys, and JSON results keep any other:

    - `figures`: `{label with its unit: number}`
    - `gradient`: the gradient check's result
    - `mismatch`: `{parts, actual, expected}`: the names of what differs, and the first one's worst entry
    - `error_maps`, `divergence`, `layers`, `hunt`, `image`: what the HTML report draws (docs/reports.md)
    - `rounding`: for a pass by rounding, `{dtype, roundings, could_miss, agrees_in_float64}`
    - `distances`: for each rank, its distance from the single run at each step (null where not finite)
    - `draw`: under `repeat`, the draw that did not pass, from 1
    """
    notes: tuple[str, ...] = ()
    """What the reader should see even beside a pass, such as `emulated on a CPU`."""
    finding: Finding | None = field(default=None, compare=False, repr=False)
    """What the words were made from. JSON results leave it out."""

    def __post_init__(self) -> None:
        if len(self.headline) + sum(map(len, self.details)) + sum(map(len, self.notes)) <= _LONGEST_HEADLINE:
            return
        object.__setattr__(self, "headline", abridged(self.headline, _LONGEST_HEADLINE))
        object.__setattr__(self, "details", _abridged_paragraphs(self.details))
        object.__setattr__(self, "notes", _abridged_paragraphs(self.notes))
        object.__setattr__(self, "finding", _abridged_fields(self.finding))

    def with_details(self, *paragraphs: str) -> Verdict:
        """The verdict with these after its details. Empty ones are left out."""
        return replace(self, details=(*self.details, *filter(None, paragraphs)))

    def with_notes(self, *notes: str) -> Verdict:
        """The verdict with these after its notes."""
        return replace(self, notes=(*self.notes, *notes))


def _abridged_paragraphs(paragraphs: tuple[str, ...]) -> tuple[str, ...]:
    kept = tuple(abridged(paragraph, _LONGEST_PARAGRAPH) for paragraph in paragraphs)
    if sum(map(len, kept)) <= _LONGEST_TEXT:
        return kept
    return (abridged("\n".join(paragraphs), _LONGEST_PARAGRAPH),)


def _abridged_fields(value: Any) -> Any:
    """A finding holds the text that its verdict was worded from, and travels with it."""
    if isinstance(value, Finding) and dataclasses.is_dataclass(value):
        names = (each.name for each in dataclasses.fields(value))
        return replace(value, **{name: _abridged_fields(getattr(value, name)) for name in names})
    if type(value) is tuple:
        return tuple(map(_abridged_fields, value))
    return abridged(value, _LONGEST_PARAGRAPH) if isinstance(value, str) else value


class Change(StrEnum):
    """How a case's result differs from that in a baseline."""

    NEWLY_FAILING = "newly failing"
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    NOT_RETESTED = "not retested"
    """It went wrong then. Now it did not run, or was not hunted."""
    NEW = "new"


class FailOn(StrEnum):
    """Which failures make the run fail."""

    ANY = "any"
    NEW = "new"


@dataclass(frozen=True, slots=True)
class Baseline:
    """What a comparison with an earlier run found, apart from each result's `change`."""

    name: str
    gone: tuple[str, ...] = ()
    """The ids of its cases that no longer exist."""
    changed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each version or other property that differs, then and now."""


@dataclass(frozen=True, slots=True)
class Result:
    """A case's verdict, with when and where it ran and what it printed."""

    case: CaseInfo
    verdict: Verdict
    started: float = 0.0
    """Seconds since the epoch; 0 for a case that never started."""
    duration: float = 0.0
    devices: tuple[str, ...] = ()
    """Where it really ran, such as `cuda:1`."""
    pids: tuple[int, ...] = ()
    host: str = ""
    stdout: str = ""
    stderr: str = ""
    earlier_attempts: tuple[Verdict, ...] = ()
    """The failures that `retries` ran again."""
    change: Change | None = None
    """`None` without a baseline, and for a case that is as good as it was there."""
    before: str = ""
    """If there is a `change`, how the case ended in the baseline, such as `passed` or `failed: HEADLINE`."""

    @property
    def flaky(self) -> bool:
        """Whether it passed only on a retry."""
        return self.verdict.status is Status.PASSED and bool(self.earlier_attempts)


@dataclass(frozen=True, slots=True)
class Run:
    """A whole run: all that any report shows."""

    results: tuple[Result, ...]
    """One for each planned case, in spec order."""
    invalid: tuple[InvalidFile, ...] = ()
    started: float = 0.0
    duration: float = 0.0
    seed: int = 0
    host: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)
    """Versions and devices, such as `{"torch": "2.13.0", "devices": "cpu, cuda:0"}`."""
    sources: Mapping[str, str] = field(default_factory=dict)
    titles: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    fatal: str | None = None
    """Why the engine could not go on, such as a worker that cannot start."""
    signal: int | None = None
    """The number of the signal that interrupted the run."""
    allow_empty: bool = False
    shard: Shard | None = None
    shard_durations: tuple[float, ...] = ()
    """For a merged run, whose own `duration` is the longest of these."""
    baseline: Baseline | None = None
    fail_on: FailOn = FailOn.ANY
    fail_on_flaky: bool = False

    def is_bad(self, result: Result) -> bool:
        """Whether the result failed, is an error, or is flaky where that is not allowed."""
        return result.verdict.status.is_bad or (self.fail_on_flaky and result.flaky)

    def is_excused(self, result: Result) -> bool:
        """Whether the result is bad, but does not count since it was so in the baseline."""
        is_old = result.change is Change.STILL_FAILING and result.verdict.kind != INTERNAL_ERROR
        return is_old and self.fail_on is FailOn.NEW

    def counts_against(self, result: Result) -> bool:
        """Whether the result makes the run fail."""
        return self.is_bad(result) and not self.is_excused(result)

    @property
    def stopped_at_old_failures(self) -> bool:
        """Whether `-x` left cases unfinished though no failure counts. Those cases may hide new failures.

        That happens when shards ran with no baseline, and `merge` is given one.
        """
        return (
            self.fail_on is FailOn.NEW
            and not (self.fatal or self.signal)
            and any(result.verdict.kind == NOT_RUN for result in self.results)
            and not any(map(self.counts_against, self.results))
        )

    @property
    def exit_code(self) -> ExitCode:
        """The exit code for the worst thing that happened."""
        verdicts = [result.verdict for result in self.results]
        if self.signal is not None:
            return ExitCode(128 + self.signal)
        if any(verdict.kind == INTERNAL_ERROR for verdict in verdicts):
            return ExitCode.BUG
        if self.invalid:
            return ExitCode.INVALID
        if self.fatal or any(map(self.counts_against, self.results)) or self.stopped_at_old_failures:
            return ExitCode.FAILURES
        ran = any(
            verdict.status is not Status.SKIPPED or verdict.kind == KNOWN_FAILURE for verdict in verdicts
        )
        return ExitCode.OK if ran or self.allow_empty else ExitCode.NOTHING_RAN


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The first event of a run."""

    cases: int
    invalid: tuple[InvalidFile, ...] = ()


@dataclass(frozen=True, slots=True)
class CaseFinished:
    """Sent once for each case, in the order that they end."""

    result: Result


@dataclass(frozen=True, slots=True)
class RunFinished:
    """The last event of a run, also of one that was interrupted."""

    run: Run


Event: TypeAlias = RunStarted | CaseFinished | RunFinished
Subscriber: TypeAlias = Callable[[Event], None]


def joined(lists: Iterable[str]) -> str:
    """The union of comma-separated lists, such as each machine's devices."""
    return ", ".join(dict.fromkeys(item for each in lists for item in each.split(", ") if item))


def joined_properties(properties: Collection[Mapping[str, str]]) -> dict[str, str]:
    """The properties of several machines or shards as those of one run."""
    names = dict.fromkeys(name for each in properties for name in each)
    return {name: joined(each.get(name, "") for each in properties) for name in names}


def differing_versions(
    by_place: Mapping[str, Mapping[str, str]],
) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Each package that has several versions, with the places of each. CPU and GPU builds count as one."""
    for package in ("specrunner", "torch"):
        places = defaultdict(list)
        for place, properties in by_place.items():
            # A machine that had no case starts no worker, and so knows no torch.
            if package in properties:
                places[properties[package].partition("+")[0]].append(place)
        if len(places) > 1:
            yield package, places


def verdict_of(finding: Finding, *advice: str, **fields: Any) -> Verdict:
    """Puts a finding into words. `advice` closes the details."""
    status = Status.ERROR if finding.is_error else Status.FAILED
    fields.setdefault("kind", finding.kind)
    # To unpickle a class from a check's file, the main process would have to import torch.
    if type(finding).__module__.startswith(__package__):
        fields["finding"] = finding
    if isinstance(finding, Mismatches):
        fields["data"] = {**fields.get("data", {}), "mismatch": _mismatch_data(finding)}
    return Verdict(status, finding.headline(), (*finding.details(), *advice), **fields)


def _mismatch_data(finding: Mismatches) -> dict[str, Any]:
    """What reports need of the finding, which JSON results leave out."""
    data: dict[str, Any] = {"parts": [each.part.prefix + each.part.name for each in finding.found]}
    if isinstance(first := finding.found[0], ValuesDiffer | ObjectsDiffer):
        data |= {"actual": abridged(first.actual, 200), "expected": abridged(first.expected, 200)}
    return data


def on_draw(verdict: Verdict, draw: int, repeat: int) -> Verdict:
    """Adds to a bad verdict which of the draws of `repeat` it is for, counting from 1."""
    if not verdict.status.is_bad or repeat == 1:
        return verdict
    details = (*verdict.details, f"On draw {draw} of {repeat}.")
    return replace(verdict, details=details, data={**verdict.data, "draw": draw})


def passed(headline: str = "", *details: str, **fields: Any) -> Verdict:
    """A verdict that the op is right."""
    return Verdict(Status.PASSED, headline, details, **fields)


def failed(headline: str, *details: str, kind: str = "CheckFailed", **fields: Any) -> Verdict:
    """A verdict that the op is wrong, from words. Checks use `verdict_of` with a finding."""
    return Verdict(Status.FAILED, headline, details, kind, **fields)


def errored(headline: str, *details: str, kind: str = SPEC_ERROR, **fields: Any) -> Verdict:
    """A verdict that nothing could be judged."""
    return Verdict(Status.ERROR, headline, details, kind, **fields)


def skipped(headline: str) -> Verdict:
    """A verdict that the case was not run, with the reason."""
    return Verdict(Status.SKIPPED, headline)
