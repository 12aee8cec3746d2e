"""The JSON results: writing a whole run, and reading it back.

Keys are the field names of `Run` and of what it holds. A field with `compare=False`, such as
`Verdict.finding`, is internal and is left out.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Event, Run, RunFinished
from specrunner.report.files import replacing
from specrunner.report.outcomes import Outcome, count_outcomes, outcome_of
from specrunner.report.text import strict_json

FORMAT = "specrunner-results"
VERSION = 1
"""Goes up when a key is removed or changes its meaning. A new key needs only a default."""


class JsonReport:
    """A subscriber that writes the JSON results to `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
        """Writes the file when the run has finished."""
        if not isinstance(event, RunFinished):
            return
        run = event.run
        counts = count_outcomes(run.results)
        head = {
            "format": FORMAT,
            "version": VERSION,
            "exit_code": run.exit_code,
            "counts": {outcome: counts[outcome] for outcome in Outcome},
            **_as_mapping(run),
        }
        del head["results"]
        # One result at a time, so that a large run is never held twice, and one a line, for grep and diff.
        with replacing(self._path) as file:
            file.write(_dumps(head).removesuffix("}") + ',"results":[')
            for index, result in enumerate(run.results):
                entry = {"id": result.case.id, "outcome": outcome_of(result), **_as_mapping(result)}
                file.write((",\n" if index else "\n") + _dumps(entry))
            file.write("\n]}\n")


def _as_mapping(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {name: getattr(value, name) for name in _field_types(value.__class__)}
    return dict(value)


_dumps = partial(strict_json, default=_as_mapping)


def read_run(path: str | Path) -> Run:
    """Reads a JSON results file of this release or an earlier one. Raises `UsageError` for any other file."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is cut short or is not JSON ({error}). Write it with `run --json`."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} does not hold specrunner's results. Write them with `run --json`.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this specrunner reads up to {VERSION}. Upgrade it."
        )
    try:
        if version != VERSION:
            raise ValueError(f"version: {version!r} is not a format version")
        run: Run = _reader(Run)(document)
        run.exit_code  # noqa: B018  Refuses a signal that no run ends with.
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Write it again with `run --json`.") from error
    return run


@cache
def _field_types(record: type) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {each.name: hints[each.name] for each in fields(record) if each.compare}


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    """A function that turns JSON into the hinted type, or raises ValueError."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if isinstance(hint, type) and is_dataclass(hint):
        return _record_reader(hint)
    if origin is tuple:
        item = _reader(arguments[0])
        return lambda value: tuple(map(item, _checked(value, list)))
    if origin is Mapping:
        entry = _reader(arguments[1])
        return lambda value: {key: entry(each) for key, each in _checked(value, dict).items()}
    if origin is UnionType and NoneType in arguments:
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return hint
    expected = int | float if hint is float else hint
    return lambda value: _checked(value, expected)


def _record_reader(record: Any) -> Callable[[Any], Any]:
    readers = {name: _reader(hint) for name, hint in _field_types(record).items()}
    required = {each.name for each in fields(record) if each.default is MISSING is each.default_factory}

    def read(value: Any) -> Any:
        if missing := required - _checked(value, dict).keys():
            raise ValueError(f"`{min(missing)}` is missing")
        known = {}
        for name in readers.keys() & value.keys():
            try:
                known[name] = readers[name](value[name])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return record(**known)

    return read


def _checked(value: Any, expected: Any) -> Any:
    if not isinstance(value, expected):
        raise ValueError(f"{value!r:.40} is the wrong kind of value")
    return value
