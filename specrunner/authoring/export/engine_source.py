"""The source of our own modules, for a script that must judge exactly as `run` does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

PACKAGE = "_checker"
"""The copy's name, so that it cannot be mixed up with an installed specrunner."""
EVERYTHING = "*"

_ROOT = Path(__file__).parents[2]


def engine_sources(wanted: Iterable[tuple[str, str]]) -> dict[str, str]:
    """By file name: what is `wanted`, as in `("checks.runs", "check")`, and only what that needs.

    An import inside a function is not followed, so what it names must be asked for.
    """
    needed: dict[str, set[str]] = {}
    unread = list(wanted)
    while unread:
        module, name = unread.pop()
        if _file_of(inner := f"{module}.{name}".lstrip(".")) and not _binds(module, name):
            module, name = inner, EVERYTHING
        if not module or name in needed.setdefault(module, set()):
            continue
        needed[module].add(name)
        unread.append((module.rpartition(".")[0], ""))
        for node in _parsed(module)[1]:
            if _is_kept(node, {name}):
                unread += _uses(module, node, name)
    sources = {f"{PACKAGE}/{_file_of(each)}": _shaken(each, needed[each]) for each in sorted(needed)}
    return {f"{PACKAGE}/__init__.py": "", **sources}


def _file_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((name for name in (f"{stem}/__init__.py", f"{stem}.py") if _is_file(stem, name)), None)


def _is_file(stem: str, name: str) -> bool:
    # Where a file system ignores case, the class `Subject` must not pass for the module `subject`.
    return stem[-1:].isalnum() and stem.islower() and (_ROOT / name).is_file()


@cache
def _parsed(module: str) -> tuple[list[str], list[ast.stmt]]:
    source = (_ROOT / str(_file_of(module))).read_text(encoding="utf-8")
    return source.split("\n"), ast.parse(source).body


def _binds(module: str, name: str) -> bool:
    return bool(module) and any(name in _bound(node) for node in _parsed(module)[1])


def _bound(node: ast.stmt) -> set[str]:
    """Empty for a statement that is always kept, such as an import from elsewhere."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.ImportFrom(module=str(module)) if module.partition(".")[0] == "specrunner":
            return {each.asname or each.name for each in node.names}
    return set()


def _is_kept(node: ast.stmt, names: set[str]) -> bool:
    return EVERYTHING in names or not _bound(node) or not names.isdisjoint(_bound(node))


def _uses(module: str, node: ast.stmt, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.ImportFrom) and _bound(node):
        source = str(node.module).partition(".")[2]
        yield from (
            (source, each.name) for each in node.names if name in (EVERYTHING, each.asname or each.name)
        )
    else:
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        yield from ((module, each) for each in names if _binds(module, each))


def _shaken(module: str, names: set[str]) -> str:
    (lines, nodes), kept, start = _parsed(module), [], 0
    was_kept = True
    for node in nodes:
        # A string after a constant is about that constant.
        was_kept = was_kept if isinstance(node, ast.Expr) else _is_kept(node, names)
        if was_kept and isinstance(node, ast.ImportFrom) and _bound(node) and EVERYTHING not in names:
            used = [ast.unparse(each) for each in node.names if (each.asname or each.name) in names]
            kept.append(f"from {node.module} import {', '.join(used)}")
        elif was_kept:
            kept += lines[start : node.end_lineno]
        start = node.end_lineno or start
    return re.sub(r"\bspecrunner(?=\.\w| import )", PACKAGE, "\n".join(kept) + "\n")
