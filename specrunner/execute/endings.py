"""Verdicts for a process that died or hung."""

from __future__ import annotations

import re
from pathlib import Path

from specrunner.core.findings import Crash
from specrunner.core.results import Status, Verdict, verdict_of

_OUR_FOLDER = str(Path(__file__).parents[1])
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')
_LIBRARY = re.compile(r"/lib(64)?/python3|^<frozen")


def crashed(code: int | None, dump: str, who: str = "The process") -> Verdict:
    return verdict_of(Crash(code, stack_details("It was at", dump), who))


def timed_out(seconds: float, dump: str) -> Verdict:
    frames = list(filter(None, map(_FRAME.match, _users_lines(dump))))
    # The innermost of the author's own, who can do nothing with a line of a library.
    frame = min(frames, key=lambda each: bool(_LIBRARY.search(each["file"])), default=None)
    where = f", in {frame['function']} ({Path(frame['file']).name}:{frame['line']})" if frame else ""
    details = (*stack_details("It was stuck at", dump), "If it is only slow, raise the test's `timeout`.")
    return Verdict(Status.ERROR, f"The case timed out after {seconds:g} s{where}.", details, "Timeout")


def stack_details(title: str, dump: str) -> tuple[str, ...]:
    """A `faulthandler` dump as a paragraph for a verdict, without the frames of the worker itself."""
    lines = _users_lines(dump)
    if not any(map(_FRAME.match, lines)):
        lines = _stack_lines(dump)
    return (f"{title} (innermost call first):\n" + "\n".join(lines),) if lines else ()


def _users_lines(dump: str) -> list[str]:
    return [line for line in _stack_lines(dump) if _OUR_FOLDER not in line and '"<string>"' not in line]


def _stack_lines(dump: str) -> list[str]:
    threads = [block.splitlines() for block in dump.split("\n\n") if "  File " in block]
    # The main thread, which runs the op, is printed last.
    frames = [[line for line in thread if line.startswith("  ")] for thread in reversed(threads)]
    return [
        line for index, thread in enumerate(frames) for line in ["Another thread:"] * bool(index) + thread
    ]
