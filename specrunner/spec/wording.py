"""Quotes an author's text in diagnostics, and suggests what a misspelt word or path meant."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

from specrunner.core.wording import joined_with
from specrunner.spec.nodes import Entries, Items, Node, Scalar

_LONGEST_QUOTE = 60


def quoted(text: str) -> str:
    """The text in backticks: on one line, cut if it is long, and with unprintable characters named."""
    text = re.sub(r"[ \t\n]+", " ", text[: 2 * _LONGEST_QUOTE]).strip(" ")
    if not text.isprintable():
        text = "".join(each if each.isprintable() else f"<U+{ord(each):04X}>" for each in text)
    return f"`{text[: _LONGEST_QUOTE - 1]}…`" if len(text) > _LONGEST_QUOTE else f"`{text}`"


def one_of(words: Iterable[object]) -> str:
    """Such as "`a`, `b` or `c`". There must be at least one word."""
    return joined_with("or", (quoted(str(word)) for word in words))


def all_of(words: Iterable[object]) -> str:
    """Such as "`a`, `b` and `c`". There must be at least one word."""
    return joined_with("and", (quoted(str(word)) for word in words))


def shown(node: Node) -> str:
    """What a message calls a node: its text, or its kind."""
    if isinstance(node, Scalar):
        return quoted(node.text) if node.text.strip() else "empty text"
    return "a list" if isinstance(node, Items) else "a mapping" if isinstance(node, Entries) else "this"


def closest(word: str, known: Collection[str]) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    by_lower_case = {each.lower(): each for each in known}
    word = unicodedata.normalize("NFKC", word[:200]).lower()
    # One wrong letter is too large a share of a short word for difflib.
    matches = get_close_matches(word, by_lower_case, n=1, cutoff=0.7) or [
        each for each in by_lower_case if len(each) == len(word) > 2 and sum(map(str.__ne__, each, word)) == 1
    ]
    return by_lower_case[matches[0]] if matches else None


def likeliest_or_all(word: str, known: Collection[str], otherwise: str = "Choose from") -> str:
    """A sentence that names the likely word, or else all of them."""
    if match := closest(word, known):
        return f"Did you mean `{match}`?"
    return f"{otherwise} {one_of(known)}."


def nearest_path(missing: Path) -> Path | None:
    """The entry of the same folder that a missing path is most likely a misspelling of."""

    def same_suffix(path: Path) -> bool:
        return path.suffix == missing.suffix

    try:
        # By stem, since a shared `.yaml` would make all short names look alike.
        by_stem = {each.stem: each for each in sorted(missing.parent.iterdir(), key=same_suffix)}
    except (OSError, ValueError):
        return None
    return by_stem.get(closest(missing.stem, by_stem) or "")
