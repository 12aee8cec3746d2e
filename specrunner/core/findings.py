"""Why a case did not pass, as data. A finding is put into words only when it becomes a verdict.

Code that needs a fact about a failure reads `Verdict.finding`, and never the headline. The findings here and
in `mismatches.py` travel from workers to the main process, so they hold plain numbers and text. A finding
that only one check has stands in that check's file, and stays in the worker.
"""

from __future__ import annotations

import signal
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

STACK_HEADING = "Raised at (innermost call last):"
"""Opens the paragraph of a verdict's details that quotes the op's source code."""


class Finding:
    """The base of all findings. A subclass is a frozen dataclass."""

    kind: ClassVar[str] = "CheckFailed"
    """One word for JUnit's `type`."""
    is_error: ClassVar[bool] = False
    """Nothing could be judged, as opposed to the op being judged wrong."""

    def headline(self) -> str:
        """What was found, in one line."""
        raise NotImplementedError

    def details(self) -> Iterable[str]:
        """Paragraphs that follow the headline."""
        return ()


@dataclass(frozen=True)
class Raised(Finding):
    """The code under test raised an exception. A pass of `raises` has this finding too."""

    stage: str
    """Such as `forward`."""
    error: str
    """The exception's class and the first line of its message, as `runtime.errors.describe` gives them."""
    stack: tuple[str, ...] = ()

    def headline(self) -> str:
        return f"The {self.stage} raised {self.error}"

    def details(self) -> Iterable[str]:
        return self.stack


def how_it_ended(code: int | None) -> str:
    """An exit code in words, such as `was killed by SIGSEGV`."""
    if code is None:
        return "was lost with its fork server"
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"


@dataclass(frozen=True)
class Crash(Finding):
    """A process ended before its case did."""

    kind = "Crash"
    is_error = True
    exit_code: int | None
    """Negative for a signal, and `None` when the fork server went first."""
    stack: tuple[str, ...] = ()
    process: str = "The process"

    def headline(self) -> str:
        return f"{self.process} {how_it_ended(self.exit_code)} before the case ended."

    def details(self) -> Iterable[str]:
        if self.exit_code == -signal.SIGKILL:
            yield "The system sends SIGKILL when it runs out of memory."
        if self.exit_code == -signal.SIGSEGV:
            yield "Compiled code touched memory that is not its own."
        yield from self.stack


@dataclass(frozen=True)
class Timeout(Finding):
    """A case did not end within its `timeout`."""

    kind = "Timeout"
    is_error = True
    seconds: float
    place: str = ""
    """The innermost frame of the author's own code, such as `forward (ops.py:12)`."""
    stack: tuple[str, ...] = ()
    process: str = ""
    """In a rank group, the process that had not finished, such as `Rank 1`."""

    def headline(self) -> str:
        place = f", in {self.place}" if self.place else ""
        process = f" {self.process} was still at work." if self.process else ""
        return f"The case timed out after {self.seconds:g} s{place}.{process}"

    def details(self) -> Iterable[str]:
        return (*self.stack, "If it is only slow, raise the test's `timeout`.")


@dataclass(frozen=True)
class WrongGradient(Finding):
    """The gradient check failed. It has worded its own findings, since `specrunner.gradcheck` raises them."""

    kind = "WrongGradient"
    summary: str
    explanation: tuple[str, ...] = ()
    strided: str | None = None
    """`input` or `gradient`, if it fails only when that is not contiguous."""

    def headline(self) -> str:
        return self.summary

    def details(self) -> Iterable[str]:
        return self.explanation


@dataclass(frozen=True)
class NotFinite(Finding):
    """A result has NaN or infinite entries."""

    kind = "NotFinite"
    what: str
    """Such as ``The gradient for `x` ``."""
    where: str
    """Such as `2 of 6 entries (output[0, 1] is nan)`."""

    def headline(self) -> str:
        return f"{self.what} is not finite in {self.where}."


@dataclass(frozen=True)
class Detached(Finding):
    """The output or the loss is not in the autograd graph."""

    kind = "NoGradient"
    what: str

    def headline(self) -> str:
        return f"The {self.what} is cut off from the graph, so no backward can run."
