"""Choosing the code for one case: the shortest that gives its verdict."""

from __future__ import annotations

import dataclasses
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from specrunner.authoring.export.script import CaseCode, script_text
from specrunner.authoring.worker.full_code import full_code
from specrunner.authoring.worker.short_checks import short_bodies
from specrunner.authoring.worker.sources import Imports, NotShort
from specrunner.core.cases import Case
from specrunner.core.results import Status, Verdict
from specrunner.core.setups import Setup
from specrunner.execute.worker.calls import Steps
from specrunner.runtime.errors import BuildError, OpRaised, describe
from specrunner.runtime.trial import Trial

_SECONDS_TO_START = 120


def case_code(steps: Steps, setup: Setup, case: Case, verdict: Verdict, full: bool) -> CaseCode:
    drawn = re.search(r"On draw (\d+) of", " ".join(verdict.details))
    trial = Trial(case, setup, (torch.device(setup.device),), int(drawn[1]) - 1 if drawn else 0)
    code = (not full and _short_code(steps, trial, verdict)) or full_code(trial)
    ending = "ended in an error" if verdict.status is Status.ERROR else verdict.status.value
    about = [f"With torch {torch.__version__} on {sys.platform}, this {ending}. {verdict.headline}"]
    if setup.repeat > 1 and (setup.parallel or not code.engine_names):
        about.append(f"This is draw {trial.draw + 1} of {setup.repeat}.")
    return dataclasses.replace(code, about=(*about, *code.about))


def _short_code(steps: Steps, trial: Trial, verdict: Verdict) -> CaseCode | None:
    seconds, imports = trial.setup.timeout, Imports(trial.setup)
    is_lost = verdict.kind in ("Crash", "Timeout", "SystemExit")
    if (verdict.status is Status.ERROR and not is_lost) or steps.begin("writing", seconds):
        return None
    try:
        bodies = list(short_bodies(trial, verdict, imports))
    except (NotShort, BuildError, OpRaised):
        return None
    for body in bodies:
        code = CaseCode(trial.case.info.id, (), body, imports.modules, imports.folders)
        # A crash or a hang is not tried again: the plainest call shows it best.
        if is_lost or (not steps.begin(body, seconds + _SECONDS_TO_START) and _repeats(code, trial, verdict)):
            return code
    return None


def _repeats(code: CaseCode, trial: Trial, verdict: Verdict) -> bool:
    """A failure counts only if it is of the same kind: a script can also fail because it is too simple."""
    script = script_text([code], {})
    raised = _raised_on_ranks(script) if trial.setup.parallel else _raised_here(script)
    if raised is None or verdict.status is Status.PASSED:
        return raised is None and verdict.status is Status.PASSED
    kind, _, message = raised.partition(": ")
    reported = " ".join((verdict.headline, *verdict.details))
    is_the_ops = f"raised {verdict.kind}" in reported and verdict.kind != "WrongException"
    if kind == "AssertionError" and not is_the_ops:
        return True
    return kind in reported and message.partition("\n")[0][:40] in reported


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
