"""The body of one case's function in an exported script: plain torch, or else a call of specrunner."""

from __future__ import annotations

import base64
import dataclasses
import io
import math
import re
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from specrunner.authoring.export import ENDED_EARLY, CaseCode, script_text
from specrunner.authoring.worker.plain_checks import plain_bodies
from specrunner.authoring.worker.plain_ops import Imports, NoPlainForm
from specrunner.core.cases import Case
from specrunner.core.checks import Check, Manifest, plugins
from specrunner.core.findings import Raised
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Requirements, Setup
from specrunner.core.tolerances import epsilon
from specrunner.core.values import DeviceName, DtypeName, Saved, Stored, parts_of
from specrunner.execute.worker.calls import Steps
from specrunner.runtime.errors import BuildError, OpRaised, describe
from specrunner.runtime.files import read_state, read_tensor
from specrunner.runtime.trial import Trial
from specrunner.spec.spelling import changed_fields

_SECONDS_TO_START = 120
_SAME_START = 60
"""Two exceptions are the same if this many characters are. An address or a time may follow."""


def case_code(steps: Steps, setup: Setup, case: Case, verdict: Verdict, full: bool) -> CaseCode:
    """The code for a case that ended in `verdict`. With `full`, it always calls specrunner."""
    ending = "ended in an error" if verdict.status is Status.ERROR else verdict.status.value
    about = [f"With torch {torch.__version__} on {sys.platform}, this {ending}. {verdict.headline}"]
    trial = Trial(case, setup, (torch.device(setup.device),), verdict.data.get("draw", 1) - 1)
    needs_rounding = _depends_on_rounding(setup, case.check, verdict)
    if "rounding" in verdict.data:
        about.append("It is outside the default tolerance, and passes because rounding explains that.")
    if not (full or needs_rounding) and (code := _plain_code(steps, trial, verdict)):
        about += [f"This is draw {trial.draw + 1} of {setup.repeat}."] * (setup.repeat > 1)
        return dataclasses.replace(code, about=tuple(about))
    if full:
        about.append("It calls the copy of specrunner at the end of this file.")
    elif needs_rounding:
        about.append("A fixed tolerance cannot tell its rounding from a mistake, so it calls specrunner.")
    else:
        about.append("It has no form in plain torch that gives this verdict, so it calls specrunner.")
    if case.check.plugin:
        about.append(f"It needs the package that adds the check `{case.check.name}`.")
    if folder := case.check.manifest.folder:
        about.append(f"It reads from {Path(setup.folder, folder)}.")
    parts = parts_of([setup.op, dict(case.check.settings)])
    about += (f"It loads {Path(setup.folder, each.path)}." for each in parts if isinstance(each, Saved))
    return CaseCode(case.info.id, tuple(about), _call_of_specrunner(setup, case), calls_specrunner=True)


def _depends_on_rounding(setup: Setup, check: Check, verdict: Verdict) -> bool:
    """In half precision a right op is often outside the default bounds, so they would fail a mended one."""
    is_half = epsilon(check.compared_dtype(setup, setup.dtype)) > epsilon("float32")
    differs = verdict.status is Status.FAILED and not isinstance(verdict.finding, Raised)
    return "rounding" in verdict.data or (differs and is_half and check.allows_rounding(setup))


def _plain_code(steps: Steps, trial: Trial, verdict: Verdict) -> CaseCode | None:
    seconds, imports = trial.setup.timeout, Imports(trial.setup)
    ended_early = verdict.kind in ENDED_EARLY
    if (verdict.status is Status.ERROR and not ended_early) or steps.begin("writing", seconds):
        return None
    try:
        bodies = list(plain_bodies(trial, verdict, imports))
    except (NoPlainForm, BuildError, OpRaised):
        return None
    for body in bodies:
        code = CaseCode(trial.case.info.id, (), body, imports.modules, imports.folders)
        # A crash or a hang is not tried again: the plainest call shows it best.
        if ended_early:
            return code
        if not steps.begin(body, seconds + _SECONDS_TO_START) and _gives_verdict(code, trial, verdict):
            return code
    return None


def _gives_verdict(code: CaseCode, trial: Trial, verdict: Verdict) -> bool:
    """A failure counts only if it is of the same kind: a script can also fail because it is too simple."""
    script = script_text([code], {})
    raised = _raised_on_ranks(script) if trial.setup.parallel else _raised_here(script)
    if raised is None or verdict.status is Status.PASSED:
        return raised is None and verdict.status is Status.PASSED
    if isinstance(verdict.finding, Raised):
        return raised[:_SAME_START] == verdict.finding.error[:_SAME_START]
    return raised.partition(":")[0] == AssertionError.__name__


def _raised_here(script: str) -> str | None:
    try:
        exec(f"{script}\ncase_1()", {"__name__": "exported"})
    except Exception as error:
        return describe(error)
    return None


def _raised_on_ranks(script: str) -> str | None:
    """Ranks start from a file, so this runs the script as its reader will."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "exported_case.py")).write_text(script, encoding="utf-8")
        done = subprocess.run([sys.executable, file], capture_output=True, text=True, errors="replace")
    first = re.search(r"^\w+(Error|Exception): .*", done.stderr, re.MULTILINE)
    return (first[0] if first else "SystemExit") if done.returncode else None


def _call_of_specrunner(setup: Setup, case: Case) -> str:
    """The planned case as data, handed to the engine. It knows no check, mode or key by name."""
    writer = _DataWriter(setup.folder)
    # On the reader's machine, what is missing should be an error, and not a skip.
    setup = dataclasses.replace(setup, requires=Requirements())
    lines = f"setup = {writer.source(setup)}", f"case = {writer.source(case)}"
    imports = (f"from {each} import {', '.join(sorted(writer.names[each]))}" for each in sorted(writer.names))
    return "\n".join([*imports, "", *lines, "run_with_specrunner(setup, case)"])


class _DataWriter:
    """Writes the dataclasses of `core/` as Python, and notes the names that this must import."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.names: dict[str, set[str]] = defaultdict(set)
        """By module."""

    def source(self, value: Any) -> str:
        if isinstance(value, Manifest):
            return f"{self._imported(plugins)}().manifests[{value.name!r}]"
        if dataclasses.is_dataclass(value):
            fields = {name: self.source(part) for name, part in changed_fields(value).items()}
            if isinstance(value, Stored):
                fields |= {"path": f"data_file({self._content(value)!r})", "key": "None"}
                fields.pop("reading", None)
            parts = [f"{name}={source}" for name, source in fields.items()]
            return _bracketed(f"{self._imported(type(value))}(", parts, ")")
        if isinstance(value, DeviceName | DtypeName):
            return f"{self._imported(type(value))}({str(value)!r})"
        if isinstance(value, Mapping):
            return _bracketed("{", [f"{str(key)!r}: {self.source(item)}" for key, item in value.items()], "}")
        if isinstance(value, frozenset):
            return f"frozenset({sorted(value)})"
        if isinstance(value, list | tuple):
            items = [self.source(item) for item in value]
            brackets = ("[", "]") if isinstance(value, list) else ("(", ",)" if len(items) == 1 else ")")
            return _bracketed(brackets[0], items, brackets[1])
        return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def _imported(self, named: Any) -> str:
        self.names[named.__module__].add(named.__name__)
        return str(named.__name__)

    def _content(self, stored: Stored) -> str:
        """A `.pt` file in base64, with only the entry that the case uses."""
        file = io.BytesIO()
        try:
            torch.save(read_state(stored, self._folder), file)
        except BuildError:
            torch.save(read_tensor(stored, self._folder).clone(), file)
        return base64.b64encode(file.getvalue()).decode()


def _bracketed(start: str, parts: list[str], end: str) -> str:
    """On one line if that fits, and otherwise a line for each part. A long row of numbers stays one line."""
    line = f"{start}{', '.join(parts)}{end}"
    is_numbers = re.fullmatch(r"[-+\d.e,\[\] ]+", line)
    if is_numbers or (len(line) <= 88 and "\n" not in line):
        return line
    return f"{start}\n" + textwrap.indent("".join(f"{part},\n" for part in parts), "    ") + end[-1]
