"""Putting a script together from its cases and the definitions that they use."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from specrunner.authoring.export.engine_source import PACKAGE, engine_sources
from specrunner.report.text import one_line

_STANDALONE = Path(__file__).parents[1] / "standalone"
_PREDEFINED = {
    "F": "import torch.nn.functional as F",
    "math": "import math",
    "nn": "from torch import nn",
    "np": "import numpy as np",
    "optim": "from torch import optim",
    "os": "import os",
    "sys": "import sys",
    "torch": "import torch",
}


@dataclass(frozen=True, slots=True)
class CaseCode:
    id: str
    about: tuple[str, ...]
    """Paragraphs for the function's docstring."""
    body: str
    """In one that starts ranks, `THIS_CASE` stands for its function, which takes `rank`."""
    imports: tuple[str, ...] = ()
    """The modules of the op, and others that the spec names."""
    folders: tuple[str, ...] = ()
    """Where those are that are not installed."""
    engine_names: tuple[tuple[str, str], ...] = ()
    """Each module of ours and name in it that `body` needs from the script's own copy."""
    data: Mapping[str, str] = field(default_factory=dict)
    """Files for that copy to read, in base64."""


def script_text(cases: Sequence[CaseCode], env: Mapping[str, str], notes: Sequence[str] = ()) -> str:
    names = [f"case_{number}" for number in range(1, len(cases) + 1)]
    functions = list(map(_function, names, cases))
    table = "".join(f"        {case.id!r}: {name},\n" for name, case in zip(names, cases, strict=True))
    embedded = list(_embedded(cases))
    main = f'if __name__ == "__main__":\n    run_cases({{\n{table}    }})'
    helpers, imports = _definitions([*functions, main])
    folders = list(dict.fromkeys(folder for case in cases for folder in case.folders))
    own = [f"import {module}" for module in dict.fromkeys(each for case in cases for each in case.imports)]
    imports |= {"import sys"} if folders else set()
    opening = "Raises AssertionError if a case below fails, and exits with 0 if all pass."
    head = [
        _docstring(opening, *notes).rstrip(),
        "from __future__ import annotations",
        f"import os\n\nos.environ.update({dict(env)!r})" if env else "",
        *_import_blocks(imports),
        f"sys.path[:0] = {folders!r}  # where the op was found" if folders else "",
        "\n".join(line for line in own if line not in imports),
    ]
    parts = ["\n\n".join(filter(None, head)), *functions, "# The rest is the same for any op.", *helpers]
    return "\n\n\n".join([*parts, *embedded, main]) + "\n"


def _docstring(*paragraphs: str) -> str:
    wrapped = (textwrap.fill(one_line(each), 100, break_long_words=False) for each in paragraphs if each)
    text = "\n\n".join(wrapped).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return f'"""{text}\n"""\n' if "\n" in text or text.endswith('"') else f'"""{text}"""\n'


def _import_blocks(imports: Iterable[str]) -> Iterator[str]:
    ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
    for wanted in (False, True):
        yield "\n".join(line for line in ordered if bool(re.search(r" (torch|numpy)\b", line)) is wanted)


def _function(name: str, case: CaseCode) -> str:
    body, starts_ranks = re.subn(r"(?<=on_ranks\()THIS_CASE", name, case.body)
    code = textwrap.indent(_docstring(case.id, *case.about) + body, "    ")
    return f"def {name}({'rank=None' * bool(starts_ranks)}):\n{code}"


def _embedded(cases: Sequence[CaseCode]) -> Iterator[str]:
    if not (wanted := [name for case in cases for name in case.engine_names]):
        return
    sources = "".join(f"{name!r}: {_literal(source)},\n" for name, source in engine_sources(wanted).items())
    data = "".join(f"\n{name!r}: {encoded!r}," for case in cases for name, encoded in case.data.items())
    yield f"# The check's own source, which the cases import as `{PACKAGE}`.\nSOURCES = {{\n{sources}}}"
    yield f"DATA = {{{data}}}"


def _literal(source: str) -> str:
    return repr(source) if "'''" in source or not source else f"r'''{source}'''"


def _definitions(users: Sequence[str]) -> tuple[list[str], set[str]]:
    """The definitions in standalone/ that `users` need, and the import statements that all of them need."""
    definitions, imports = _standalone()
    needed: set[str] = set()
    unread = list(users)
    while unread:
        names = {node.id for node in ast.walk(ast.parse(unread.pop())) if isinstance(node, ast.Name)}
        unread += (definitions[name] for name in names - needed if name in definitions)
        needed |= names
    return [code for name, code in definitions.items() if name in needed], {
        statement for name, statement in imports.items() if name in needed
    }


@cache
def _standalone() -> tuple[dict[str, str], dict[str, str]]:
    """Definitions and import statements, each by the name that it binds."""
    definitions, imports = {}, dict(_PREDEFINED)
    # In this order, each definition comes after those that its default arguments name.
    for file in (_STANDALONE / f"{name}.py" for name in ("subjects", "checks", "ranks", "running")):
        source = re.sub(r" +# (type: ignore|noqa).*", "", file.read_text(encoding="utf-8"))
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                definitions[node.name] = ast.get_source_segment(source, node) or ""
            elif isinstance(node, ast.Import | ast.ImportFrom) and "specrunner" not in ast.unparse(node):
                start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
                imports |= {each.asname or each.name: f"{start} {ast.unparse(each)}" for each in node.names}
    return definitions, imports
