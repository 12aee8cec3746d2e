"""Shows the problems in a spec, each with its place, its cause and its line underlined."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TextIO

from specrunner.core.diagnostics import Diagnostic
from specrunner.report.screen import Screen, Style
from specrunner.report.text import cells, one_line, printable

_WINDOW = 100
_GUTTER = 5


def format_diagnostic(diagnostic: Diagnostic) -> str:
    """The diagnostic as plain text, with no newline at its end."""
    return "\n".join(_lines(diagnostic, lambda text, _: text, _WINDOW, "utf-8"))


def print_diagnostics(diagnostics: Iterable[Diagnostic], stream: TextIO | None = None) -> None:
    """Prints the diagnostics, coloured and fitted to the terminal if the stream is one."""
    screen = Screen(stream)
    window = max(20, min(_WINDOW, screen.width - _GUTTER - len(" | ......")))
    for diagnostic in diagnostics:
        screen.print_lines([*_lines(diagnostic, screen.paint, window, screen.encoding), ""])


def _lines(
    diagnostic: Diagnostic, paint: Callable[[str, Style], str], window: int, encoding: str
) -> list[str]:
    cause, *advice = printable(diagnostic.message).split("\n")
    place = f"{one_line(diagnostic.path)}:{diagnostic.line}:{diagnostic.column}:"
    lines = [f"{paint(place, 'bold')} {cause}"]
    if diagnostic.source_line.strip():
        before, marked, after = (_as_shown(part, encoding) for part in _windowed(diagnostic, window))
        number = str(diagnostic.line).rjust(_GUTTER)
        underline = " " * cells(before) + paint("^" * max(1, cells(marked)), "red")
        lines.append(f"{paint(f'{number} |', 'dim')} {before}{marked}{after}")
        lines.append(f"{paint(' ' * len(number) + ' |', 'dim')} {underline}")
    return lines + [f"  {line}" for line in advice]


def _windowed(diagnostic: Diagnostic, window: int) -> tuple[str, str, str]:
    """The source before, under and after the underline, cut to about `window` characters."""
    source = diagnostic.source_line.rstrip("\r\n")
    start = min(max(diagnostic.column - 1, 0), len(source))
    left = max(0, min(start - window // 3, len(source) - window))
    right = left + window
    end = min(start + max(diagnostic.width, 1), right)
    return (
        ("..." if left else "") + source[left:start],
        source[start:end],
        source[end:right] + ("..." if right < len(source) else ""),
    )


def _as_shown(source: str, encoding: str) -> str:
    """Spell the text as it will appear, so that its width is known."""
    return one_line(source.replace("\t", "    ")).encode(encoding, "backslashreplace").decode(encoding)
