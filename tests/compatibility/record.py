"""Records what a release does with `project/`, for test_release.py. Its docstring has the command."""

import dataclasses
import enum
import inspect
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import typer

import specrunner
from specrunner.cli import app

PROJECT = Path(__file__).with_name("project").resolve()
RECORDED = PROJECT.with_name("recorded")
SEED = ["--seed", "3"]
# Users are handed these and never build them, so only the members that they read are promised.
HANDED_OUT = {"Plan": ["cases", "invalid"], "Trial": ["check", "device", "settings", "setup", "subject"]}


def with_plugin():
    """The environment variable that makes the example plugin count as installed."""
    folders = filter(None, [str(PROJECT / "plugin"), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(folders)}


def commands():
    """How each flag and argument of each command is given, by its spelling."""
    root = typer.main.get_command(app)
    return {
        name: {
            spelling: {
                "switch": getattr(each, "is_flag", False),
                "many": each.multiple or each.nargs != 1,
                "required": each.required,
            }
            for place, each in enumerate(sorted(command.params, key=lambda each: each.opts[0][0] == "-"))
            for spelling in (each.opts + each.secondary_opts if each.opts[0][0] == "-" else [f"#{place}"])
        }
        for name, command in {"specrunner": root, **root.commands}.items()
    }


def api():
    """Each public name and member: its parameters if it is called, its value in an enum, or else null."""
    found = {}
    for name in specrunner.__all__:
        value = getattr(specrunner, name)
        is_built = callable(value) and name not in (*HANDED_OUT, "Status", "UsageError")
        found[name] = _parameters(value) if is_built else None
        if isinstance(value, type):
            for member in HANDED_OUT.get(name) or _public_members(value):
                found[f"{name}.{member}"] = _member(getattr(value, member))
    return found


def _public_members(kind):
    own = vars(kind)
    names = [*own, *getattr(kind, "__members__", ())]
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in names if not name.startswith("_") and name not in fields]


def _member(value):
    if isinstance(value, enum.Enum):
        return value.value
    return _parameters(value) if inspect.isfunction(value) else None


def _parameters(function):
    def default(value):
        return repr(sorted(value) if isinstance(value, frozenset) else value)

    return {
        name: {
            "kind": each.kind.name,
            "place": None if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else place,
            "default": None if each.default is each.empty else default(each.default),
        }
        for place, (name, each) in enumerate(inspect.signature(function).parameters.items())
    }


def _run(*arguments, **variables):
    command = [sys.executable, "-m", "specrunner", "run", "-q", *arguments]
    subprocess.run(command, cwd=PROJECT, env=os.environ | with_plugin() | variables, check=False)


def _main():
    RECORDED.mkdir(exist_ok=True)
    for name, table in {"commands": commands(), "api": api()}.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        (RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
    _run("specs/snapshots.yaml", "--update-snapshots", BEFORE_THE_CHANGE="1")
    for number in (1, 2):
        path = RECORDED / f"shard-{number}.json"
        _run(*SEED, "--shard", f"{number}/2", "--json", path)
        text = path.read_text()
        for folder in (PROJECT, sys.prefix, Path(specrunner.__file__).parents[1]):
            text = text.replace(f"{folder}/", "")
        path.write_text(re.sub(f'"host":"{re.escape(socket.gethostname())}"', '"host":"localhost"', text))


if __name__ == "__main__":
    _main()
