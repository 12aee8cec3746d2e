"""The start and the end of a script."""

from __future__ import annotations

import atexit
import base64
import importlib
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


class Undecided(RuntimeError):
    """The check neither passed nor failed."""


def run_cases(cases: Mapping[str, Callable[[], None]]) -> None:
    """An op that raises fails its case too."""
    problems: list[Exception] = []
    for name, case in cases.items():
        try:
            case()
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            kind = Undecided if isinstance(error, Undecided) else AssertionError
            cause = "" if isinstance(error, kind) else f"{type(error).__name__}: "
            problems.append(kind(f"{name}: {cause}{str(error).strip()}".partition("\n")[0]))
        else:
            print(f"passed: {name}")
    if problems:
        kind = AssertionError if any(isinstance(each, AssertionError) for each in problems) else Undecided
        raise kind("\n".join(map(str, problems)))


def unpacked(sources: Mapping[str, str], data: Mapping[str, str]) -> str:
    """A temporary folder of these modules and data files, from which the modules can be imported."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
    for name, encoded in data.items():
        (folder / name).write_bytes(base64.b64decode(encoded))
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    return str(folder)


def require_pass(verdict: Any) -> None:
    if verdict.status != "passed":
        kind = AssertionError if verdict.status == "failed" else Undecided
        raise kind("\n".join((verdict.headline, *verdict.details)))
