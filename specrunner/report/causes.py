"""Tell when many rows of a test went wrong in one way, so that it is said once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from specrunner.core.results import Result

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# Digits in a name, such as `0.weight` or x2, tell causes apart. Other numbers vary from row to row.
_NUMBER = r"(?<!\w)[-+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
# So do the words that go with a number: its unit, and the three ways to count entries.
_NAME_OR_NUMBER = re.compile(
    rf"(`[^`]*`)|its only entry|(?:all|{_NUMBER} of) {_NUMBER} entries|{_NUMBER}(?: (?:[µm]?s|[kMG]?B)\b)?"
)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups and their members keep the order in which they came."""
    groups: defaultdict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_numbers(message: str) -> str:
    return _NAME_OR_NUMBER.sub(lambda found: found[1] or "#", message)


def check_of(result: Result) -> tuple[str, str, str]:
    """Equal for the cases that are one check of one test, on different rows."""
    return result.case.path, result.case.test, result.case.check


def failures_by_cause(results: Iterable[Result]) -> list[list[Result]]:
    def cause(result: Result) -> Hashable:
        verdict = result.verdict
        return check_of(result), verdict.status, verdict.kind, without_numbers(verdict.headline)

    return list(group_by((result for result in results if result.verdict.status.is_bad), cause).values())


def same_cause_heading(results: list[Result]) -> str:
    """Introduces all but the first of a cause's results."""
    others = len(results) - 1
    numbers = ", with other numbers," if len({result.verdict.headline for result in results}) > 1 else ""
    return f"The same{numbers} in {others:,} more {'case' if others == 1 else 'cases'}"
