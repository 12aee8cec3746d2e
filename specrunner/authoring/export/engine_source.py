"""The source of our own modules, for a script that must judge exactly as `run` does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE = "_checker"
"""The copy's name, so that it cannot be mixed up with an installed specrunner."""

_ROOT = Path(__file__).parents[2]


def engine_sources(modules: Iterable[str]) -> dict[str, str]:
    """By file name: `modules`, named as in `checks.runs`, and all of ours that they import as they load."""
    sources = {f"{PACKAGE}/__init__.py": ""}
    unread = list(modules)
    while unread:
        module = unread.pop()
        file = _file_of(module)
        if file and (name := f"{PACKAGE}/{file.relative_to(_ROOT).as_posix()}") not in sources:
            source = file.read_text(encoding="utf-8")
            sources[name] = re.sub(r"\bspecrunner(?=\.\w| import )", PACKAGE, source)
            unread += (module.rpartition(".")[0], *_imported(ast.parse(source)))
    return dict(sorted(sources.items()))


def _file_of(module: str) -> Path | None:
    path = _ROOT.joinpath(*module.split("."))
    files = (path / "__init__.py", path.with_suffix(".py")) if module else ()
    return next((file for file in files if file.is_file()), None)


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.partition(".")[0] == "specrunner":
            module = node.module.partition(".")[2]
            yield module
            yield from (f"{module}.{each.name}".lstrip(".") for each in node.names)
