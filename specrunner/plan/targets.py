"""The spec files, and the tests and cases in them, that a command names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specrunner.core.cases import CaseInfo
from specrunner.core.diagnostics import UsageError
from specrunner.spec.wording import closest, nearest_path

_SUFFIXES = (".yaml", ".yml")
_LEFT_OUT = ("_", ".")


@dataclass(slots=True)
class Target:
    """One spec file, however often it was named."""

    file: Path
    shown_path: str
    whole: bool = False
    names: list[str] = field(default_factory=list)
    """Case ids, or their beginnings, without the file."""


def find_targets(arguments: Sequence[str]) -> list[Target]:
    """The spec files that paths and case ids name, each once. Raises `UsageError` for a missing path."""
    targets: dict[str, Target] = {}
    for argument in arguments:
        path, name = _split(argument)
        for file in _spec_files(path) if path.is_dir() else [path]:
            target = targets.setdefault(os.path.realpath(file), Target(file, shown_path(file)))
            if name is None:
                target.whole = True
            else:
                target.names.append(name)
    return list(targets.values())


def names_of(case: CaseInfo) -> tuple[str, ...]:
    """Each way to name `case` after `FILE::`."""
    return case.test, f"{case.test}[{case.variant}]", f"{case.test}::{case.check}", case.name


def check_names(target: Target, cases: list[CaseInfo]) -> None:
    """Raises `UsageError` if the target names a test or case that its file lacks."""
    known = {name for case in cases for name in names_of(case)}
    for name in target.names:
        if name in known:
            continue
        tests = dict.fromkeys(case.test for case in cases)
        test = max(
            (each for each in tests if name.startswith((f"{each}[", f"{each}::"))), key=len, default=None
        )
        candidates = [each for case in cases if case.test == test for each in names_of(case)[1:]]
        match = closest(name, candidates[:2000] or tests) or next(
            (each for each in tests if name in each), None
        )
        advice = f"Did you mean `{target.shown_path}::{match}`? " if match else ""
        raise UsageError(
            f"{target.shown_path} has no test or case `{name}`. "
            f"{advice}`specrunner list {target.shown_path}` shows its cases."
        )


def _split(argument: str) -> tuple[Path, str | None]:
    """A path may hold `::` as well as a test's name may, so the first part that is a file decides."""
    if os.path.exists(argument):  # noqa: PTH110
        return Path(argument), None
    parts = argument.split("::")
    for count in range(1, len(parts)):
        if os.path.isfile(path := "::".join(parts[:count])):  # noqa: PTH113
            return Path(path), "::".join(parts[count:])
    if os.path.isdir(parts[0]):  # noqa: PTH112
        raise UsageError(f"`{parts[0]}` is a folder, and a case id starts with a file: `FILE::TEST`.")
    match = nearest_path(Path(parts[0]))
    advice = f"Did you mean `{match.as_posix()}`?" if match else "Name a spec file, or a folder of them."
    raise UsageError(f"There is no file or folder `{parts[0]}`. {advice}")


def searched_folders(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder and those inside it in which specs are looked for, each with the names of its files."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"The folder `{error.filename}` cannot be read: {error.strerror}.")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(_LEFT_OUT) and os.path.realpath(Path(parent, name)) not in seen
        ]
        yield Path(parent), files


def _spec_files(folder: Path) -> Iterator[Path]:
    for parent, files in searched_folders(folder):
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith(_LEFT_OUT):
                yield parent / name


def shown_path(file: Path) -> str:
    """The path as ids and messages spell it: from the working folder, if it is inside."""
    absolute = Path(os.path.abspath(file))  # noqa: PTH100
    for candidate in (absolute, absolute.parent.resolve() / absolute.name):
        if candidate.is_relative_to(Path.cwd()):
            return candidate.relative_to(Path.cwd()).as_posix()
    return absolute.as_posix()
