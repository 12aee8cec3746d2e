"""TODO."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str], prefix: str = "", closeness: float = 0.6) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    by_lower_case = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=closeness)
    return f" Did you mean `{prefix}{by_lower_case[close[0]]}`?" if close else ""


def listed(names: Iterable[object], most: int = 6) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more or "nothing"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
