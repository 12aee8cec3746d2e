"""Remembering which cases failed, for `run --last-failed`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from specrunner.core.results import NOT_RUN, Event, RunFinished

_FOLDER = Path(".specrunner")
_FILE = _FOLDER / "last-failed.json"


def last_failed() -> frozenset[str]:
    """The ids of the cases that failed when they last ran from this folder."""
    try:
        return frozenset(map(str, json.loads(_FILE.read_bytes())["ids"]))
    except (OSError, ValueError, KeyError, TypeError):
        # It is only a cache, and without it everything runs.
        return frozenset()


def remember_failures(event: Event) -> None:
    """A subscriber that stores the ids of the cases that went wrong, and drops those that no longer do."""
    if not isinstance(event, RunFinished):
        return
    before = last_failed()
    ran = [result for result in event.run.results if result.verdict.kind != NOT_RUN]
    mended = {result.case.id for result in ran} if before else set()
    now = before - mended | {result.case.id for result in ran if result.verdict.status.is_bad}
    if now != before:
        # A read-only folder is no reason to fail a run.
        with contextlib.suppress(OSError):
            _FOLDER.mkdir(exist_ok=True)
            (_FOLDER / ".gitignore").write_text("*\n")
            _FILE.write_text(json.dumps({"version": 1, "ids": sorted(now)}))
