"""The JSON results: writing a whole run, and reading it back.

Keys are the field names of `Run` and of what it holds. A field with `compare=False`, such as
`Verdict.finding`, is internal and is left out.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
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
        head = {"format": FORMAT, "version": VERSION, **_totals(run), **_as_mapping(run)}
        del head["results"]
        # One result at a time, so that a large run is never held twice, and one a line, for grep and diff.
        with replacing(self._path) as file:
            file.write(_dumps(head).removesuffix("}") + ',"results":[')
            for index, result in enumerate(run.results):
                entry = {"id": result.case.id, "outcome": outcome_of(result), **_as_mapping(result)}
                file.write((",\n" if index else "\n") + _dumps(entry))
            file.write("\n]}\n")


def _totals(run: Run) -> dict[str, Any]:
    counts = count_outcomes(run.results)
    return {
        "exit_code": run.exit_code,
        "counts": {outcome: counts[outcome] for outcome in Outcome},
        "checksum": _checksum(run),
    }


def _checksum(run: Run) -> str:
    """Covers only what decides the run's verdict, so that a file may be reformatted or redacted.

    Stored files hold it, so what it covers must never change.
    """
    shard = run.shard and (run.shard.number, run.shard.count, run.shard.fingerprint)
    cases = sorted((result.case.id, outcome_of(result), result.verdict.kind) for result in run.results)
    invalid = sorted(file.path for file in run.invalid)
    facts = [cases, invalid, shard, run.seed, bool(run.fatal), run.signal, run.allow_empty]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _as_mapping(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {name: getattr(value, name) for name in _field_types(value.__class__)}
    return dict(value)


_dumps = partial(strict_json, default=_as_mapping)


def read_run(path: str | Path) -> Run:
    """Reads a JSON results file of this release or an earlier one. Raises `UsageError` for any other file."""
    return _read(path)[0]


def read_intact_run(path: str | Path) -> Run:
    """Like `read_run`, but also refuses a file whose results were removed, repeated or changed."""
    run, document = _read(path)
    for problem in _inconsistencies(run, document):
        raise UsageError(
            f"{path} is not as `run --json` wrote it: {problem}. Use the original, or run those cases again."
        )
    return run


def _inconsistencies(run: Run, document: Mapping[str, Any]) -> Iterator[str]:
    seen = set()
    for result, entry in zip(run.results, document["results"], strict=True):
        case, outcome = result.case, outcome_of(result)
        if case.order in seen:
            yield f"it has {case.id} twice"
        seen.add(case.order)
        if entry.get("id") != case.id:
            yield f"the result for {case.id} has another `id`"
        if entry.get("outcome") != outcome:
            yield f"the verdict of {case.id} is `{outcome}`, but its `outcome` is not"
    totals, stated = _totals(run), document.get("counts")
    if not isinstance(stated, dict):
        yield "it has no `counts`"
        return
    for outcome, count in totals["counts"].items():
        if stated.get(outcome) != count:
            yield f"its results have {outcome.tally(count)}, but its `counts` say {stated.get(outcome)!r:.40}"
    if document.get("exit_code") != run.exit_code:
        yield f"its results give exit code {run.exit_code}, but it says {document.get('exit_code')!r:.40}"
    # The first release wrote no checksum.
    if document.get("checksum", totals["checksum"]) != totals["checksum"]:
        yield "its cases, their outcomes or its shard no longer match its `checksum`"


def _read(path: str | Path) -> tuple[Run, dict[str, Any]]:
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
    return run, document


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
