"""Writing report files: checking a path before the run, and replacing a file atomically."""

from __future__ import annotations

import codecs
import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from specrunner.core.diagnostics import UsageError

_BEGINNINGS = {
    "a JUnit report": rb"\s*(<[?!][^>]*>\s*)*<testsuites?[\s/>]",
    "specrunner's JSON results": rb'\s*\{.*"format"\s*:\s*"specrunner-results"',
    "specrunner's HTML report": rb"<!doctype html>.*'none'; style-src 'unsafe-inline'; script-src 'sha256-",
}
JUNIT, JSON, HTML = _BEGINNINGS
"""The kinds of report, as a message names them."""
_BYTES_READ = 2**16


def ensure_writable(path: Path, kind: str) -> None:
    """Raises `UsageError` if a report cannot or must not be written there. Creates the report's folder."""
    with _as_usage_error(path):
        if path.is_dir():
            raise UsageError(f"Cannot write the report {path}: that is a folder. Add a file name.")
        # `run --junit specs/a.yaml` is one forgotten word away from the command meant.
        if path.suffix.lower() in (".yaml", ".yml") and path.exists():
            raise UsageError(f"The report would replace {path}, which looks like a spec. Name another file.")
        if path.is_file() and not _is_replaceable(path, kind):
            raise UsageError(
                f"The report would replace {path}, which is not {kind}. Name another file, or remove it."
            )
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_stream(path):
            with _temporary_beside(_target(path)) as temporary:
                temporary.write_bytes(b"\n")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Opens a temporary file that takes the place of `path` once all of it is written."""
    with _as_usage_error(path):
        if _is_stream(path):
            with path.open("w", encoding="utf-8", newline="\n") as file:
                yield file
            return
        target = _target(path)
        with _temporary_beside(target) as temporary:
            with temporary.open("x", encoding="utf-8", newline="\n") as file:
                yield file
            temporary.replace(target)


def _is_replaceable(path: Path, kind: str) -> bool:
    """Whether the file is an earlier report of this kind, or empty, as one from `mktemp` is."""
    with path.open("rb") as file:
        start = file.read(_BYTES_READ).removeprefix(codecs.BOM_UTF8)
    if not start.strip():
        return _target(path).suffix != ".py"
    return re.match(_BEGINNINGS[kind], start, re.DOTALL) is not None


def _is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/null, is written to and must never be replaced."""
    return path.is_char_device() or path.is_fifo()


def _target(path: Path) -> Path:
    """A symbolic link stays, and the file behind it is replaced."""
    return Path(os.path.realpath(path))


@contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
    # `tempfile` would make a file that only its owner can read, and CI may collect it as another user.
    with suppress(FileExistsError):  # A file in the folder's place is better explained by the write.
        target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".specrunner-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _as_usage_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write the report {path}: {error.strerror or error}.") from error
