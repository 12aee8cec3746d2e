"""Defaults for flags, from `[tool.specrunner]` in `pyproject.toml`. A key is a flag's long name."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from specrunner.core.diagnostics import UsageError
from specrunner.core.wording import suggestion

_FILE = "pyproject.toml"
_TABLE = "[tool.specrunner]"
_NEVER_A_DEFAULT = {
    "update-snapshots": "no `snapshot` check could fail",
    "prune-snapshots": "every run could remove files",
    "shard": "every run would be only a part",
    "no-config": "it turns these defaults off",
}


@dataclass(frozen=True, slots=True)
class _Table:
    path: Path
    text: str
    entries: Mapping[str, Any]

    def error(self, key: str, problem: str) -> UsageError:
        start = max(0, self.text.find("specrunner]"))
        found = re.compile(rf"(?<![\w-]){re.escape(key)}[\"']?\s*=").search(self.text, start)
        line = self.text.count("\n", 0, found.start() if found else start) + 1
        return UsageError(f"{self.path}:{line}: {problem}")


def read_defaults(context: typer.Context, ignore: bool) -> None:
    """The callback of `--no-config`, which runs before any other flag is read."""
    if ignore or context.resilient_parsing or not (table := _nearest_table()):
        return
    run = context.find_root().command.commands["run"]  # type: ignore[attr-defined]
    flags = {_key(flag): flag for flag in run.params if flag.opts[0].startswith("-")}
    context.default_map = {}
    for key, value in table.entries.items():
        if key in _NEVER_A_DEFAULT:
            raise table.error(key, f"`{key}` cannot be a default: {_NEVER_A_DEFAULT[key]}.")
        if key not in flags:
            advice = suggestion(key, flags) or " Each key is a flag's long name, as in `jobs = 4`."
            raise table.error(key, f"`{key}` is not a flag of `specrunner run`.{advice}")
        try:
            context.default_map[flags[key].name] = _converted(value, flags[key], table.path.parent, context)
        except typer.BadParameter as error:
            raise table.error(key, f"The value of `{key}` is wrong: {error.message}") from None


def is_default(context: typer.Context, name: str) -> bool:
    """Whether the parameter has its value from the file."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "DEFAULT_MAP"


def spelled(context: typer.Context, values: Mapping[str, list[str]]) -> str:
    """The flags that would give these parameters these values."""
    flags = {flag.name: flag.opts[0] for flag in context.command.params}
    return shlex.join(
        word for name, each in values.items() for value in each for word in (flags[name], value)
    )


def _key(flag: Any) -> str:
    return str(max(flag.opts, key=len).lstrip("-"))


def _nearest_table() -> _Table | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        try:
            text = (folder / _FILE).read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            continue
        if "specrunner" in text and (table := _parsed(Path(os.path.relpath(folder / _FILE)), text)):
            return table
    return None


def _parsed(path: Path, text: str) -> _Table | None:
    import tomllib

    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        # A mistake in a file that only names us as a dependency is another tool's to report.
        if "tool.specrunner" not in text:
            return None
        raise UsageError(f"{path} is not valid TOML: {error}. --no-config ignores it.") from None
    if not isinstance(tools, dict) or "specrunner" not in tools:
        return None
    table = _Table(path, text, tools["specrunner"])
    if not isinstance(table.entries, dict):
        raise table.error("specrunner", f"Write the defaults as a table, under `{_TABLE}`.")
    return table


def _converted(value: Any, flag: Any, folder: Path, context: typer.Context) -> Any:
    if flag.is_flag:
        if not isinstance(value, bool):
            raise typer.BadParameter("it takes `true` or `false`.")
        return value
    values = value if flag.multiple and isinstance(value, list) else [value]
    if any(type(each) not in (str, int, float) for each in values):
        raise typer.BadParameter(
            f"it takes {'text or a list of it' if flag.multiple else 'one number or text'}."
        )
    words = [str(folder / str(each) if flag.metavar == "FILE" else each) for each in values]
    typed = words if flag.multiple else words[0]
    flag.process_value(context, typed)
    return typed
