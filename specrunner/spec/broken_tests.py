"""Takes a test that does not parse out of the text, so that the problems of the others are still found."""

from __future__ import annotations

import re

BLANKED_TAG = "!blanked"

_DASH = re.compile(r" *- ")


def without_test_at(lines: list[str], line: int) -> list[str] | None:
    """`lines`, with a tagged placeholder for the test that holds `line`. `None` if there is none."""
    line = min(line, len(lines) - 1)
    heading = next((index for index in range(line, -1, -1) if lines[index].startswith("tests:")), line)
    dash = next((found[0] for each in lines[heading + 1 : line + 1] if (found := _DASH.match(each))), None)
    if dash is None:
        return None
    start = next(index for index in range(line, heading, -1) if lines[index].startswith(dash))
    boundary = re.compile(rf"{dash}|[^\s#]")
    end = next((index for index in range(start + 1, len(lines)) if boundary.match(lines[index])), len(lines))
    if end <= line or BLANKED_TAG in lines[start]:
        return None
    return [*lines[:start], dash + BLANKED_TAG, *[""] * (end - start - 1), *lines[end:]]
