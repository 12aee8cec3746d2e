"""What all reports say alike: each case's outcome, the counts, failures grouped by cause, and their text."""

from __future__ import annotations

import re
import shlex
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from enum import StrEnum
from typing import TypeVar

from specrunner.core.results import KNOWN_FAILURE, NOT_RUN, Change, ExitCode, Result, Run, Status, Verdict
from specrunner.core.wording import counted
from specrunner.report.screen import Style
from specrunner.report.text import one_line, printable, time_span

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# Digits in a name, such as `0.weight` or x2, tell causes apart. Other numbers vary from row to row.
_NUMBER = r"(?<!\w)[-+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
# So do the words that go with a number: its unit, and the three ways to count entries.
_NAME_OR_NUMBER = re.compile(
    rf"(`[^`]*`)|\b0x[0-9a-f]+|its only entry|(?:all|{_NUMBER} of) {_NUMBER} entries|{_NUMBER}(?: "
    r"(?:[µm]?s|[kMG]?B)\b)?"
)


class Outcome(StrEnum):
    """A case's `Status`, with passes and skips told further apart. Counts are listed in this order."""

    FAILED = "failed"
    ERROR = "error"
    PASSED = "passed"
    FLAKY = "flaky"
    KNOWN_FAILURE = "known failure"
    SKIPPED = "skipped"
    NOT_RUN = "not run"

    def tally(self, count: int) -> str:
        """A count of this outcome in words, such as `2 failed` or `2 errors`."""
        is_noun = self in (Outcome.ERROR, Outcome.KNOWN_FAILURE)
        return counted(count, self) if is_noun else f"{count:,} {self}"

    @property
    def style(self) -> Style:
        """The outcome's colour on a terminal."""
        return _STYLES.get(self, "yellow")


_STYLES: dict[Outcome, Style] = {Outcome.FAILED: "red", Outcome.ERROR: "magenta", Outcome.PASSED: "green"}
_BY_STATUS = {status: Outcome(status.value) for status in Status}
_SKIPS = {KNOWN_FAILURE: Outcome.KNOWN_FAILURE, NOT_RUN: Outcome.NOT_RUN}
_HEADINGS = {
    ExitCode.OK: "Passed",
    ExitCode.FAILURES: "Failed",
    ExitCode.INVALID: "Invalid specs",
    ExitCode.BUG: "Internal error",
    ExitCode.NOTHING_RAN: "Nothing ran",
    ExitCode.INTERRUPTED: "Interrupted",
    ExitCode.TERMINATED: "Interrupted",
}


def outcome_of(result: Result) -> Outcome:
    """The outcome under which a result is shown and counted."""
    if result.verdict.status is Status.SKIPPED:
        return _SKIPS.get(result.verdict.kind, Outcome.SKIPPED)
    return Outcome.FLAKY if result.flaky else _BY_STATUS[result.verdict.status]


def count_outcomes(results: Iterable[Result]) -> Counter[Outcome]:
    """How many of the results have each outcome."""
    return Counter(map(outcome_of, results))


def tallies(counts: Counter[Outcome]) -> dict[Outcome, str]:
    """A phrase such as `2 failed` for each outcome that occurred."""
    return {outcome: outcome.tally(counts[outcome]) for outcome in Outcome if counts[outcome]}


def interruption(run: Run) -> str | None:
    """Says what stopped the run and how many cases were left, unless its failures explain that."""
    if run.signal is None and not run.stopped_at_old_failures:
        return None
    left = f"{count_outcomes(run.results)[Outcome.NOT_RUN]:,} of {counted(len(run.results), 'case')}"
    if run.signal is None:
        return (
            f"The run stopped at failures that the baseline has too, with {left} unfinished. "
            "Those may hide new failures. Give `run` the same --baseline and --fail-on, or leave out -x."
        )
    cause = "Ctrl-C" if run.signal == signal.SIGINT else signal.Signals(run.signal).name
    return f"The run was interrupted by {cause}, with {left} unfinished."


def heading_of(run: Run) -> str:
    """How the run ended, in a word or two."""
    code = ExitCode.NOTHING_RAN if why_nothing_ran(run) else run.exit_code
    return "Nothing new failed" if not code and any(map(run.is_excused, run.results)) else _HEADINGS[code]


def time_taken(run: Run) -> str:
    """Such as `in 2.5 s`. Shards may have run at any time, so a merged run has no time of its own."""
    if len(shards := run.shard_durations) < 2:
        return f"in {time_span(run.duration)}"
    return (
        f"in {len(shards)} shards ({time_span(sum(shards))} together, {time_span(max(shards))} the slowest)"
    )


def why_nothing_ran(run: Run) -> str | None:
    """Advice for a run in which no case ran, unless another message explains it."""
    if run.invalid or run.fatal or run.signal is not None:
        return None
    if not count_outcomes(run.results).keys() <= {Outcome.SKIPPED, Outcome.NOT_RUN}:
        return None
    if run.results:
        cause = "every case was skipped."
    elif run.shard:
        cause = f"shard {run.shard.number} of {run.shard.count} has no cases."
    else:
        cause = "no case was found or selected. `specrunner list` shows the cases there are."
    return f"Nothing ran: {cause}" + ("" if run.allow_empty else " If that is expected, add --allow-empty.")


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items by their key. Groups and their members keep the order in which they came."""
    groups: defaultdict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_numbers(message: str) -> str:
    """The message with `#` for each number, so that messages that differ only in numbers are equal."""
    return _NAME_OR_NUMBER.sub(lambda found: found[1] or "#", message)


def check_of(result: Result) -> tuple[str, str, str]:
    """A key that is equal for the cases of one check of one test, whatever their row, device or dtype."""
    return result.case.path, result.case.test, result.case.check


def failures_by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """Groups the failures and errors that read alike, so that each group is shown once.

    A group's cases are of one check of one test, and their headlines differ only in numbers.
    """

    def cause(result: Result) -> Hashable:
        verdict = result.verdict
        return (
            check_of(result),
            result.change,
            verdict.status,
            verdict.kind,
            without_numbers(verdict.headline),
        )

    return list(group_by((result for result in results if result.verdict.status.is_bad), cause).values())


def same_cause_heading(results: list[Result]) -> str:
    """The words that introduce the rest of a group from `failures_by_cause`, after its first case."""
    others = len(results) - 1
    numbers = ", with other numbers," if len({result.verdict.headline for result in results}) > 1 else ""
    return f"The same{numbers} in {counted(others, 'more case')}"


def rerun_command(result: Result, seed: int) -> str:
    """The shell command that runs this case again on the same inputs."""
    case, words = result.case, ["specrunner", "run", *["--hunt"] * ("hunt" in result.verdict.data)]
    if seed:
        words += ["--seed", str(seed)]
    if case.id.startswith("-"):
        words.append("--")
    return " ".join([*words, _quoted(case.id)])


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    # Control characters cannot be shown or pasted as they are. Bash and zsh read them in this form.
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    # A file name's undecodable byte goes back to being that byte.
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors=errors))


def figures(verdict: Verdict) -> list[str]:
    """What the check measured, each as a phrase such as `median time (ms): 1.25`."""
    return [f"{label}: {_figure(value)}" for label, value in verdict.data.get("figures", {}).items()]


def _figure(value: object) -> str:
    if not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def change_in_words(result: Result) -> str:
    """How the case has changed since the baseline, or nothing if it has not."""
    if result.change is None:
        return ""
    if not result.before:
        return f"{result.change.capitalize()}: the baseline does not have this case."
    if result.change is Change.STILL_FAILING:
        return "Still failing, as in the baseline."
    return f"{result.change.capitalize()}. In the baseline: {result.before.removesuffix('.')}."


def remarks(result: Result) -> list[str]:
    """The paragraphs that follow a case's headline."""
    verdict = result.verdict
    paragraphs = [*verdict.details, *figures(verdict), *(f"Note: {note}" for note in verdict.notes)]
    if result.earlier_attempts:
        paragraphs.append(f"This was attempt {len(result.earlier_attempts) + 1}.")
    if result.change:
        paragraphs.append(change_in_words(result))
    return paragraphs


def flaky_in_words(result: Result) -> str:
    """What happened to a flaky case, to follow its name."""
    attempts = result.earlier_attempts
    return f"passed on attempt {len(attempts) + 1}, after: {attempts[-1].headline}"


def failure_body(result: Result, seed: int) -> str:
    """A failure's headline, place, details and rerun command, for reports that show it on its own."""
    case = result.case
    paragraphs = [
        f"Flaky: it {flaky_in_words(result)}" if result.flaky else result.verdict.headline,
        f"{case.path}:{case.line}",
        *remarks(result),
        f"Rerun: {rerun_command(result, seed)}",
    ]
    return printable("\n".join(paragraphs))
