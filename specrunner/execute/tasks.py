"""Tasks, which are the work that one worker is sent, and how their verdicts become results."""

from __future__ import annotations

import dataclasses
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from specrunner.core.cases import Case, Job, trains, why_not_hunted
from specrunner.core.findings import STACK_HEADING
from specrunner.core.modes import MODES
from specrunner.core.results import KNOWN_FAILURE, SPEC_ERROR, Result, Status, Verdict, failed
from specrunner.core.setups import Setup
from specrunner.core.values import TensorValue, parts_of

DEVICE_ERROR = "DeviceError"
# Another attempt cannot mend the spec.
_NOT_RETRIED = frozenset({SPEC_ERROR, "UnexpectedPass"})


@dataclass(frozen=True, slots=True)
class Task:
    """Work for one process, with a verdict for each case: one case, or those that share a training."""

    setup: Setup
    cases: tuple[Case, ...]
    action: Literal["check", "train", "record", "compare", "vary", "reference"] = "check"
    """A pool's workers `record` samples in `folder`, and one more process runs `compare` on them.

    A hunt uses `vary` to judge a variation, and `reference` to ask whether the reference takes it.
    """
    sample: int = 0
    folder: str = ""


@dataclass(frozen=True, slots=True)
class Batch:
    """Tasks that are sent together. The worker answers `Ready`, then `Done` for each up to the `last`."""

    tasks: tuple[Task, ...]
    devices: tuple[str, ...]
    threads: int
    update_snapshots: bool


@dataclass(frozen=True, slots=True)
class Done:
    """A worker's answer to one task."""

    verdicts: tuple[Verdict, ...]
    started: float
    duration: float
    last: bool = False
    """The worker hands back what is left of its batch."""
    retiring: bool = False
    """The task spoilt the process, which must not be used again."""


def is_rank_group(setup: Setup) -> bool:
    """Whether the setup's mode runs a process for each rank."""
    return MODES[setup.mode].ranks == "processes"


def is_pool(setup: Setup) -> bool:
    """Whether the setup's mode is parallel over samples, and so has no ranks."""
    return setup.parallel is not None and MODES[setup.mode].ranks == "none"


def tasks_of(job: Job) -> Iterator[Task]:
    """One task for each case, but one in all for the cases that share a training."""
    sharing = []
    for case in job.cases:
        if trains(job.setup, case):
            sharing.append(case)
        else:
            yield Task(job.setup, (case,))
    if sharing:
        yield Task(job.setup, tuple(sharing), "train")


def needs_device_alone(cases: Iterable[Case]) -> bool:
    """Whether any of the cases must have its device to itself, as one that is timed must."""
    return any(case.check.manifest.alone for case in cases)


def device_used(setup: Setup, case: Case) -> str:
    """The case's device or, for one on the CPU, a GPU that its check, a tensor or another key asks for."""
    if setup.device != "cpu":
        return setup.device
    traits = (part.traits for part in parts_of(setup.named.values()) if isinstance(part, TensorValue))
    named = (case.check.settings.get("device"), *setup.device_map.values(), *(each.device for each in traits))
    return next(
        (name for name in named if name not in (None, "cpu")), "cuda" if setup.requires.gpus else "cpu"
    )


def replicas_of(setup: Setup) -> int:
    """How many ranks or replicas the setup has; 1 in a mode that has none."""
    return setup.parallel.world_size if setup.parallel and not is_pool(setup) else 1


@dataclass(frozen=True, slots=True)
class Attempt:
    """When, where and with what output a piece of work ran."""

    started: float = 0.0
    duration: float = 0.0
    devices: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    stdout: str = ""
    stderr: str = ""


class ResultCollector:
    """Turns verdicts into results, and applies `known_failure` and `retries` on the way."""

    def __init__(self, report: Callable[[Result], None]) -> None:
        self._report = report
        self._host = socket.gethostname()
        self._earlier: dict[int, list[Verdict]] = {}

    def add(self, setup: Setup, case: Case, verdict: Verdict, attempt: Attempt) -> bool:
        """Reports the case, unless it is to be tried again, which is when this returns false."""
        if verdict.status is Status.PASSED and (note := why_not_hunted(setup, case)):
            verdict = verdict.with_notes(note)
        verdict = _apply_known_failure(verdict, case)
        earlier = self._earlier.pop(case.info.order, [])
        if verdict.status.is_bad and verdict.kind not in _NOT_RETRIED and len(earlier) < setup.retries:
            self._earlier[case.info.order] = [*earlier, verdict]
            return False
        self._report(
            Result(
                case.info,
                verdict,
                attempt.started,
                attempt.duration,
                attempt.devices,
                attempt.pids,
                self._host,
                attempt.stdout,
                attempt.stderr,
                tuple(earlier),
            )
        )
        return True

    def add_task(self, task: Task, verdicts: Sequence[Verdict], attempt: Attempt) -> Task | None:
        """Reports a task's cases, and returns a task of those that are to be tried again."""
        if len(verdicts) > 1:
            attempt = dataclasses.replace(attempt, duration=attempt.duration / len(verdicts))
        pairs = zip(task.cases, verdicts, strict=True)
        again = tuple(case for case, verdict in pairs if not self.add(task.setup, case, verdict, attempt))
        return dataclasses.replace(task, cases=again) if again else None


def _holds(verdict: Verdict, words: str) -> bool:
    # The stack is left out: a word in a file's or a function's name says nothing about what went wrong.
    report = [verdict.headline, *(each for each in verdict.details if not each.startswith(STACK_HEADING))]
    return " ".join(words.casefold().split()) in " ".join(" ".join(report).casefold().split())


def _apply_known_failure(verdict: Verdict, case: Case) -> Verdict:
    if (reason := case.known_failure) is None:
        return verdict
    if verdict.status is Status.FAILED:
        if case.known_message and not _holds(verdict, case.known_message):
            why = f'This is not the known failure ({reason}), whose report holds "{case.known_message}".'
            return verdict.with_details(why)
        return dataclasses.replace(
            verdict,
            status=Status.SKIPPED,
            headline=f"Known failure: {reason}",
            details=(verdict.headline, *verdict.details),
            kind=KNOWN_FAILURE,
        )
    if verdict.status is Status.PASSED:
        headline = f"The case passed, but is marked as a known failure: {reason}"
        return failed(headline, "If it is fixed, remove `known_failure`.", kind="UnexpectedPass")
    return verdict
