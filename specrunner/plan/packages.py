"""The versions of the installed packages that a plan's ops come from, found without importing any.

A module that belongs to no package, such as `ops.py` beside the spec, stands for those that it imports.
"""

from __future__ import annotations

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from specrunner.core.cases import Job
from specrunner.core.values import Call, Formula, Name, parts_of

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# The engine reports torch's version, from where the cases ran.
_LEFT_OUT = sys.stdlib_module_names | {"torch", "nn", "F", "optim", "specrunner"}
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))", re.MULTILINE)
_MOST_FILES_READ = 200


def package_versions(jobs: Sequence[Job]) -> dict[str, str]:
    """Versions by package name, for the ops, their references and what a test `imports`."""
    versions: dict[str, str] = {}
    for folders, names in _top_level_names(jobs).items():
        path, pending, seen = [*folders, *sys.path], set(names), set(_LEFT_OUT)
        while pending := pending - seen:
            seen.add(name := pending.pop())
            home = _home(name, path)
            if package := _package(name, home):
                versions[package.name] = package.version
            elif home:
                pending.update(_imported_by(home))
    return dict(sorted(versions.items()))


def _top_level_names(jobs: Sequence[Job]) -> dict[tuple[str, ...], set[str]]:
    names = defaultdict(set)
    # The rows of a matrix share most of their values.
    seen: set[int] = set()
    for job in jobs:
        setup = job.setup
        written = (setup.op, *setup.imports, *(case.check.settings for case in job.cases))
        fresh = [each for each in written if id(each) not in seen]
        seen.update(map(id, fresh))
        for part in parts_of(fresh):
            if isinstance(part, Name | Call):
                names[setup.import_paths].add(part.dotted.partition(".")[0])
            elif isinstance(part, Formula):
                modules = part.names.difference(setup.named, ["output"])
                names[setup.import_paths].update("numpy" if each == "np" else each for each in modules)
    return names


def _home(name: str, path: list[str]) -> Path | None:
    """The file or folder that importing `name` would load."""
    if (spec := PathFinder.find_spec(name, path)) is None:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place) if place else None


def _package(name: str, home: Path | None) -> Distribution | None:
    from importlib.metadata import distributions

    beside = [str(home.parent)] if home else []
    # A package is most often named after its module, which saves reading every other's list of files.
    for package in distributions(name=name, path=beside):
        return package
    for package in distributions(name=name):
        if re.search(r'"editable":\s*true', package.read_text("direct_url.json") or ""):
            return package
    listing = re.compile(rf"^{re.escape(name)}(?:/|\.|$)", re.MULTILINE)
    for package in distributions(path=beside):
        if listing.search(package.read_text("top_level.txt") or package.read_text("RECORD") or ""):
            return package
    return None


def _imported_by(home: Path) -> Iterator[str]:
    files = itertools.islice(home.rglob("*.py"), _MOST_FILES_READ) if home.is_dir() else [home]
    for file in files:
        try:
            text = file.read_text(errors="replace") if file.suffix == ".py" else ""
        except OSError:
            continue
        for one, several in _IMPORT.findall(text):
            yield from [one] if one else re.findall(r"(?:^|,)\s*(\w+)", several)
