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

from specrunner.authoring.export.engine_source import EVERYTHING, PACKAGE
from specrunner.authoring.export.script import CaseCode
from specrunner.core.setups import Setup
from specrunner.core.values import DeviceName, DtypeName, Filled, Stored, parts_of
from specrunner.runtime.files import read_state, read_tensor
from specrunner.runtime.trial import Trial

_ABOUT = "It is judged by the real check, whose source stands below."
_FOLDER = object()


class _Descriptions:
    """Writes the data of `model/` as Python, and notes the classes and files that it needs."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.names: dict[str, set[str]] = defaultdict(set)
        self.data: dict[str, str] = {}

    def source(self, value: Any) -> str:
        if value is _FOLDER:
            return "folder"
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


_IN_ONE_PROCESS = """\
with ProcessState().for_case(setup.settings):
    require_pass(run_check(Trial(case, setup, (torch.device(setup.device),)), check))"""
_ON_RANKS = """\
apply_settings(setup.settings)
trials = [Trial(case, setup, (torch.device(setup.device),), {draw})]

def work(rank):
    records = []
    seat = ProcessGroupContext(trials[0].devices, rank, {size})
    Rank(trials, seat, lambda place, record=None: record and records.append(pack(record))).run()
    return records

referee = Evaluators(trials)
for packed in zip(*on_ranks(THIS_CASE, rank, {size}, work)):
    tensors = {{digest: blob for _, blobs in packed for digest, blob in blobs.items()}}
    referee.take(unpack([record for record, _ in packed], tensors))
require_pass(*referee.verdicts(None))"""
_FOR_RANKS = {
    "runtime.trial": {"Trial"},
    "execute.worker.state": {"apply_settings"},
    "training.rank": {"Rank"},
    "training.records": {"pack", "unpack"},
    "training.evaluation": {"Evaluators"},
    "training.context": {"ProcessGroupContext"},
}


def full_code(trial: Trial) -> CaseCode:
    setup, case = trial.setup, trial.case
    descriptions = _Descriptions(setup)
    portable = dataclasses.replace(setup, folder=_FOLDER, import_paths=())  # type: ignore[arg-type]
    lines = [f"setup = {descriptions.source(portable)}", f"case = {descriptions.source(case)}"]
    check = f"checks.{case.check.name}"
    # Modules that ours look up by name, or import only when they need them.
    indirect = ["runtime.compiling"] * ("compile" in case.check.settings)
    if setup.parallel:
        lines.append(_ON_RANKS.format(draw=trial.draw, size=setup.parallel.world_size))
        names = descriptions.names | _FOR_RANKS
        indirect += check, "training.modes.ddp"
    else:
        lines.append(_IN_ONE_PROCESS)
        names = descriptions.names | {check: {"check"}, "runtime.trial": {"Trial", "run_check"}}
        names["execute.worker.state"] = {"ProcessState"}
    if any(
        type(part) is Filled and math.prod(part.shape) > 10**6
        for part in parts_of([setup.inputs, setup.options, setup.given])
    ):
        names["runtime"] = {"inputs"}
        lines.insert(0, "inputs._ALWAYS_FITS = math.inf  # or psutil would be asked about free memory")
    imports = [f"from {PACKAGE}.{each} import {', '.join(sorted(names[each]))}" for each in sorted(names)]
    body = "\n".join(["folder = unpacked(SOURCES, DATA)", *imports, "", *lines])
    wanted = [(module, name) for module in names for name in names[module]]
    wanted += ((module, EVERYTHING) for module in indirect)
    return CaseCode(case.info.id, (_ABOUT,), body, (), setup.import_paths, tuple(wanted), descriptions.data)


def _is_default(record: Any, field: dataclasses.Field[Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return repr(getattr(record, field.name)) == repr(default)


def _bracketed(start: str, parts: list[str], end: str) -> str:
    if len(line := f"{start}{', '.join(parts)}{end}") <= 88 and "\n" not in line:
        return line
    return f"{start}\n" + textwrap.indent("".join(f"{part},\n" for part in parts), "    ") + end[-1]
