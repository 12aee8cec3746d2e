"""The local files that a spec may use, found without importing any: what to watch, and what to send.

A file counts when something that counts mentions it. The spec mentions `ops`, `ops.py` mentions `mylib`
and `kernel.cpp`, and so on. That takes in a few files too many, and misses only a name that is computed.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from specrunner.core.cases import Job
from specrunner.core.setups import Setup
from specrunner.core.values import Filled, Here, Saved, Stored, Written

MODULE_SUFFIXES = (".py", ".so")
SOURCE_SUFFIXES = (
    *MODULE_SUFFIXES,
    ".yaml",
    ".yml",
    ".json",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
)
_NAME_NO_FILE = ("folder", "import_paths", "device", "dtype", "requires", "settings")
_AUTHORS_FIELDS = tuple(field.name for field in dataclasses.fields(Setup) if field.name not in _NAME_NO_FILE)
_LARGEST_READ = 2**20
_WORD = re.compile(r"\w+")
# A spreadsheet's name often has spaces, which `_PATH` takes for its end.
_TABLE = re.compile(r"""(?:cases|file): *["']?([^\n:,}"']{1,300}\.\w+)""")
_PATH = re.compile(r"(?<![\w./-])[\w.-][\w./-]*")


def files_by_spec(jobs: Sequence[Job], sources: Mapping[str, str]) -> dict[str, set[Path]]:
    """For each spec's path, the files that its jobs may use, and any that its text in `sources` mentions."""
    jobs_of = defaultdict(list)
    for job in jobs:
        jobs_of[job.cases[0].info.path].append(job)
    finder, found = _Finder(), {}
    for spec in dict.fromkeys([*sources, *jobs_of]):
        home, written = normal(spec).parent, list(written_in(jobs_of[spec]))
        folders = tuple(folder for job in jobs_of[spec][:1] for folder in job.setup.import_paths)
        text = "\n".join([sources.get(spec, ""), *(each for each in written if isinstance(each, str))])
        data = {normal(home, each.path) for each in written if isinstance(each, Stored | Saved)}
        # A Hugging Face model is a folder.
        data |= {file for path in data if os.path.isdir(path) for file in path.glob("[!.]*")}  # noqa: PTH112
        # A large ONNX model keeps its weights beside it, in `model.onnx.data` or `model.onnx_data`.
        beside = (
            path.with_name(path.name + end)
            for path in data
            if path.suffix == ".onnx"
            for end in (".data", "_data")
        )
        data |= set(filter(os.path.isfile, beside))
        tables = (normal(home, path) for path in _TABLE.findall(sources.get(spec, "")))
        data.update(filter(os.path.isfile, tables))
        data.update(normal(home, each.rest[1:]) for each in written if isinstance(each, Here) and each.rest)
        found[spec] = data | finder.reached(text, home, (*folders, *installed_from_here()))
    return found


def written_in(jobs: Iterable[Job]) -> Iterator[str | Stored | Saved | Here]:
    """Each data file, name, formula and other text that the jobs have from their author."""
    pending: list[object] = [case.check.settings for job in jobs for case in job.cases]
    pending += [getattr(job.setup, name) for job in jobs for name in _AUTHORS_FIELDS]
    # The rows of a matrix share most of their values.
    seen: set[int] = set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str | Stored | Saved | Here):
            yield value
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, Mapping):
            pending += value.values()
        elif dataclasses.is_dataclass(value) and not isinstance(value, Filled | Written):
            pending += [getattr(value, field.name) for field in dataclasses.fields(value)]


def normal(*parts: str | Path) -> Path:
    """Joins the parts into an absolute path, and leaves symbolic links as they are."""
    return Path(os.path.abspath(Path(*parts)))  # noqa: PTH100


def installed_from_here() -> tuple[str, ...]:
    """The import folders inside the working folder, such as `src` of an editable install."""
    inside = [folder for folder in map(normal, sys.path) if folder.is_relative_to(Path.cwd())]
    own = (sys.prefix, sys.base_prefix)
    return tuple(str(folder) for folder in inside if not any(map(folder.is_relative_to, own)))


class _Finder:
    """Reads each file and folder once, however many specs reach it."""

    def __init__(self) -> None:
        self._entries = functools.cache(_entries)
        self._package = functools.cache(_package)
        self._mentioned_in = functools.cache(self._read_mentions)

    def reached(self, text: str, home: Path, folders: tuple[str, ...]) -> set[Path]:
        found: set[Path] = set()
        pending = self._mentions(text, home, folders)
        while pending:
            found.add(file := pending.pop())
            pending |= self._mentioned_in(file, folders) - found
        return found

    def _read_mentions(self, file: Path, folders: tuple[str, ...]) -> set[Path]:
        if file.suffix not in SOURCE_SUFFIXES or file.suffix == ".so" or not os.path.isfile(file):  # noqa: PTH113
            return set()
        try:
            with file.open(errors="replace") as stream:
                return self._mentions(stream.read(_LARGEST_READ), file.parent, folders)
        except OSError:
            return set()

    def _mentions(self, text: str, home: Path, folders: Iterable[str]) -> set[Path]:
        words = set(_WORD.findall(text))
        paths = set(_PATH.findall(text))
        found: set[Path] = set()
        for folder in {home, *map(Path, folders)}:
            names = self._entries(folder)
            for name in names:
                if name.endswith(MODULE_SUFFIXES) and name.partition(".")[0] in words:
                    found.add(folder / name)
                elif name in words:
                    found |= self._package(folder / name)
            starts = names | {".", ".."}
            likely = (normal(folder, path) for path in paths if path.partition("/")[0] in starts)
            found.update(path for path in likely if os.path.isfile(path) and path.name[0] != ".")  # noqa: PTH113
        return found


def _entries(folder: Path) -> set[str]:
    """Hidden files, where secrets are kept, never count."""
    try:
        return {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}
    except OSError:
        return set()


def _package(folder: Path) -> set[Path]:
    """Every module that can be imported from inside a folder, unless it is a virtual environment."""
    modules: set[Path] = set()
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name.isidentifier()]
        modules.update(Path(parent, name) for name in files if name.endswith(MODULE_SUFFIXES))
    return modules
