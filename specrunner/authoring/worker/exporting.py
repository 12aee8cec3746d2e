"""Choosing the code for one case: the shortest that gives its verdict."""

from __future__ import annotations

import dataclasses
import re
import sys

import torch

from specrunner.authoring.export.script import CaseCode, script_text
from specrunner.authoring.worker.full_code import full_code
from specrunner.authoring.worker.short_checks import short_bodies
from specrunner.authoring.worker.sources import Imports, NotShort
from specrunner.authoring.worker.steps import Steps
from specrunner.build.errors import BuildError, OpRaised
from specrunner.checks.trial import Trial
from specrunner.model.cases import Case
from specrunner.model.results import Status, Verdict
from specrunner.model.setups import Setup


def case_code(steps: Steps, setup: Setup, case: Case, verdict: Verdict, full: bool) -> CaseCode:
    ending = f"{verdict.status.value}. {verdict.headline}"
    about = (
        f"With torch {torch.__version__} on {sys.platform}, this {'ended in an ' * (verdict.status is Status.ERROR)}{ending}",
    )
    if not full and (short := _short_code(steps, setup, case, verdict)):
        return dataclasses.replace(short, about=(*about, *short.about))
    code = full_code(setup, case)
    return dataclasses.replace(code, about=(*about, *code.about))


def _short_code(steps: Steps, setup: Setup, case: Case, verdict: Verdict) -> CaseCode | None:
    drawn = re.search(r"On draw (\d+) of", " ".join(verdict.details))
    trial = Trial(case, setup, (torch.device(setup.device),), int(drawn[1]) - 1 if drawn else 0)
    about = (f"This is draw {trial.draw + 1} of {setup.repeat}.",) if setup.repeat > 1 else ()
    imports = Imports(setup)
    if verdict.kind == "Undecided" or steps.begin("writing", setup.timeout):
        return None
    try:
        bodies = list(short_bodies(trial, verdict, imports))
    except (NotShort, BuildError, OpRaised):
        return None
    for body in bodies:
        code = CaseCode(case.info.id, about, body, imports.modules, imports.folders)
        # A crash or a hang is not tried again: the plainest call shows it best.
        if verdict.status is Status.ERROR or (
            not steps.begin(body, setup.timeout) and _repeats(code, verdict)
        ):
            return code
    return None


def _repeats(code: CaseCode, verdict: Verdict) -> bool:
    script: dict[str, object] = {"__name__": "exported"}
    try:
        exec(f"{script_text([code], {})}\ncase_1()", script)
    except AssertionError:
        return verdict.status is Status.FAILED
    except Exception as error:
        return verdict.kind == type(error).__name__ or (
            type(error).__name__ in " ".join((verdict.headline, *verdict.details))
            and str(error).partition("\n")[0][:40] in " ".join((verdict.headline, *verdict.details))
        )
    return verdict.status is Status.PASSED
