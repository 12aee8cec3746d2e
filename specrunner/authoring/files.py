"""Writing new files, and never over one that is there."""

from __future__ import annotations

import os
from pathlib import Path

from specrunner.core.diagnostics import UsageError

SCHEMA_FILE = Path("schema", "spec.schema.json")


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} exists, and is never overwritten. Name another file with --output.")


def create(path: Path, text: str) -> None:
    require_absent(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        cause = "a file stands where its folder would be" if isinstance(error, FileExistsError) else None
        raise UsageError(f"Cannot write {path}: {cause or error.strerror}.") from error


def relative(path: Path | str, folder: Path) -> str:
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()


def editor_line(folder: Path) -> str:
    """The comment that tells an editor where the schema is, for a spec in `folder`."""
    return f"# yaml-language-server: $schema={relative(SCHEMA_FILE, folder)}"
