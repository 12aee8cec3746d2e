"""A case as its description, which the script hands to its own copy of the real check."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from specrunner.authoring.export.engine_source import PACKAGE
from specrunner.authoring.export.script import CaseCode
from specrunner.build.files import read_state, read_tensor
from specrunner.model.cases import Case
from specrunner.model.setups import Setup
from specrunner.model.values import DeviceName, DtypeName, Stored

_ABOUT = "No short script of plain torch gives this verdict, so the checker's own source stands below."
_FOLDER = object()


class _Descriptions:
    """Writes the data of `model/` as Python, and notes the classes and files that it needs."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.names: dict[str, set[str]] = defaultdict(set)
        self.data: dict[str, str] = {}

    def source(self, value: Any) -> str:
        if value is _FOLDER:
            return "FOLDER"
        if isinstance(value, Stored):
            value = dataclasses.replace(value, path=self._packed(value), key=None)
        if dataclasses.is_dataclass(value):
            changed = [each.name for each in dataclasses.fields(value) if not _is_default(value, each)]
            parts = [f"{name}={self.source(getattr(value, name))}" for name in changed]
            return _bracketed(f"{self._class(value)}(", parts, ")")
        if isinstance(value, DeviceName | DtypeName):
            return f"{self._class(value)}({str(value)!r})"
        if isinstance(value, Mapping):
            return _bracketed("{", [f"{str(key)!r}: {self.source(item)}" for key, item in value.items()], "}")
        if isinstance(value, frozenset):
            return f"frozenset({sorted(value)})"
        if isinstance(value, list | tuple):
            items = [self.source(item) for item in value]
            brackets = ("[", "]") if isinstance(value, list) else ("(", ",)" if len(items) == 1 else ")")
            return _bracketed(brackets[0], items, brackets[1])
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def _class(self, value: object) -> str:
        self.names[type(value).__module__.removeprefix("specrunner.")].add(type(value).__name__)
        return type(value).__name__

    def _packed(self, stored: Stored) -> str:
        read = read_state if stored is self._setup.weights else read_tensor
        torch.save(read(stored, self._setup.folder), file := io.BytesIO())
        name = f"{hashlib.sha256(file.getvalue()).hexdigest()[:12]}.pt"
        self.data[name] = base64.b64encode(file.getvalue()).decode()
        return name


def full_code(setup: Setup, case: Case) -> CaseCode:
    descriptions = _Descriptions(setup)
    portable = dataclasses.replace(setup, folder=_FOLDER, import_paths=())  # type: ignore[arg-type]
    lines = [f"setup = {descriptions.source(portable)}", f"case = {descriptions.source(case)}"]
    check = f"checks.{case.check.name}"
    names = descriptions.names
    names[check].add("check")
    names["checks.trial"] |= {"Trial", "run_check"}
    names["execute.worker.state"].add("ProcessState")
    if "compile" in case.check.settings:
        names["checks.compiling"].add("fresh_compiler")
    lines += (
        "with ProcessState().for_case(setup.settings):",
        "    require_pass(run_check(Trial(case, setup, (torch.device(setup.device),)), check))",
    )
    imports = [
        f"from {PACKAGE}.{module} import {', '.join(sorted(names[module]))}" for module in sorted(names)
    ]
    body = "\n".join([*imports, "", *lines])
    return CaseCode(case.info.id, (_ABOUT,), body, (), setup.import_paths, tuple(names), descriptions.data)


def _is_default(record: Any, field: dataclasses.Field[Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return repr(getattr(record, field.name)) == repr(default)


def _bracketed(start: str, parts: list[str], end: str) -> str:
    if len(line := f"{start}{', '.join(parts)}{end}") <= 88 and "\n" not in line:
        return line
    return f"{start}\n" + textwrap.indent("".join(f"{part},\n" for part in parts), "    ") + end[-1]
