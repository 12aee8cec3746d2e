"""Phrases that many messages share: lists, counts, spelling suggestions and the cutting of long text."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str], prefix: str = "", closeness: float = 0.6) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    by_lower_case = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=closeness)
    return f" Did you mean `{prefix}{by_lower_case[close[0]]}`?" if close else ""


def listed(names: Iterable[object], most: int = 6) -> str:
    """The first `most` names in backticks, parted by commas, and how many more there are."""
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more or "nothing"


def joined_with(conjunction: str, words: Iterable[str]) -> str:
    """Words as a sentence lists them, without quotes: `1, 2 and 3`. There must be at least one."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 case` or `1,200 cases`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def count_of(wrong: int, total: int) -> str:
    """Such as `2 of 6 entries` or `all 6 entries`."""
    if total == 1:
        return "its only entry"
    return f"all {total:,} entries" if wrong == total else f"{wrong:,} of {total:,} entries"


def abridged(text: str, limit: int) -> str:
    """The text, or if it is longer than `limit`, its two ends around a note of how much was cut.

    The ends take only half of the limit, so that words can be added without a second cut.
    """
    if len(text) <= limit:
        return text
    end = limit // 4
    return f"{text[:end]} [... {len(text) - 2 * end:,} characters cut ...] {text[-end:]}"
