"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

from specrunner.spec.nodes import Entries, Items, Node, Scalar

_LONGEST_QUOTE = 60


def quoted(text: str) -> str:
    text = " ".join(text[: 2 * _LONGEST_QUOTE].split())
    return f"`{text[: _LONGEST_QUOTE - 1]}…`" if len(text) > _LONGEST_QUOTE else f"`{text}`"


def listed(words: Iterable[object], last: str = "or") -> str:
    *others, final = [quoted(str(word)) for word in words]
    return f"{', '.join(others)} {last} {final}" if others else final


def shown(node: Node) -> str:
    if isinstance(node, Scalar):
        return quoted(node.text) if node.text.strip() else "empty text"
    return "a list" if isinstance(node, Items) else "a mapping" if isinstance(node, Entries) else "this"


def closest(word: str, known: Collection[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    matches = get_close_matches(word[:200].lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def suggestion(word: str, known: Collection[str], otherwise: str = "Choose from") -> str:
    """A sentence that names the likely word, or else all of them."""
    if match := closest(word, known):
        return f"Did you mean `{match}`?"
    return f"{otherwise} {listed(known)}."


def nearest_path(missing: Path) -> Path | None:
    try:
        match = closest(missing.name, [each.name for each in missing.parent.iterdir()])
    except (OSError, ValueError):
        return None
    return missing.with_name(match) if match else None
