"""Showing users' text safely: escaping control characters, and shortening."""

from __future__ import annotations

import json
import re
from typing import Any, Final

# What a terminal obeys, what XML forbids, and what reorders the text around it. Tab and newline stay.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_YAML_LINE_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")

# It gives no size, since the text may have been cut before it came here.
CUT: Final = "[... the middle is left out ...]"


def printable(text: str) -> str:
    """Spell out control characters, as in `\\x1b`, so that they are seen and not obeyed."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, with newlines and tabs spelled out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plain_output(captured: str) -> str:
    """What a program printed, less its colours, and with each redraw of a progress bar on its own line."""
    return printable(_ESCAPE_SEQUENCE.sub("", captured).replace("\r\n", "\n").replace("\r", "\n"))


def spec_lines(source: str) -> list[str]:
    """Split where YAML counts a new line, which `str.splitlines` does not."""
    return _YAML_LINE_BREAK.split(source.removeprefix("\ufeff"))


def shorten(text: str, length: int) -> str:
    """The text's start, in at most `length` characters. `...` marks a cut."""
    return text if len(text) <= length else text[: length - 3] + "..."


def cut_to_bytes(text: str, limit: int) -> str:
    """Cuts the middle out of printable text, so that it takes at most `limit` bytes of UTF-8."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    half = (limit - len(CUT) - 2) // 2
    return (encoded[:half] + f"\n{CUT}\n".encode() + encoded[-half:]).decode(errors="ignore")


def cut_to_lines(text: str, limit: int) -> list[str]:
    """The text's lines, with the middle left out if there are more than about `limit`."""
    lines = text.rstrip("\n").split("\n")
    half = limit // 2
    return lines if len(lines) <= limit + 1 else [*lines[:half], CUT, *lines[-half:]]


def strict_json(value: Any, **options: Any) -> str:
    """Compact JSON that any parser reads. NaN and infinity become null, so that they cost no report."""
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"), **options)
    except ValueError:
        return strict_json(json.loads(json.dumps(value, **options), parse_constant=lambda _: None))


def cells(text: str) -> int:
    """How many columns of a terminal the text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def time_span(seconds: float) -> str:
    """A duration such as `250 ms`, `2.5 s` or `1 min 15 s`."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
