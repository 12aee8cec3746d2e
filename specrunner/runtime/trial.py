"""What a check is handed, and how a check is run."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from specrunner.core.cases import Case
from specrunner.core.checks import Check
from specrunner.core.results import Status, Verdict, on_draw
from specrunner.core.setups import Setup
from specrunner.core.tolerances import Bounds
from specrunner.core.values import Stored, parts_of
from specrunner.runtime.errors import from_exception
from specrunner.runtime.media import thumbnail
from specrunner.runtime.saved_models import in_own_dtype
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import name_of


@dataclass(slots=True)
class Trial:
    """One draw of one case."""

    case: Case
    setup: Setup
    devices: tuple[torch.device, ...]
    """One, or under `data_parallel` one for each replica."""
    draw: int = 0
    update_snapshots: bool = False
    subjects: list[Subject] = field(default_factory=list)
    """Those built for this draw. They and `error` are kept for the debugger."""
    error: BaseException | None = None

    @property
    def device(self) -> torch.device:
        """The device that the case runs on."""
        return self.devices[0]

    @property
    def check(self) -> Check:
        """The check, as the test asks for it."""
        return self.case.check

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that the test gives the check."""
        return self.case.check.settings

    def bounds(self, *dtypes: torch.dtype) -> Bounds:
        """The check's tolerance for tensors of these dtypes: what the author wrote, over its defaults."""
        return self.check.bounds(self.setup, *map(name_of, dtypes))

    def subject(self, device: torch.device | None = None, **changes: Any) -> Subject:
        """Builds the op and its arguments anew, with any fields of the setup changed."""
        setup = dataclasses.replace(self.setup, **changes) if changes else self.setup
        self.subjects.append(Subject(setup, device or self.device, self.draw))
        return self.subjects[-1]


def code_of(check: Check) -> ModuleType:
    """Imports the module with the check's code."""
    return importlib.import_module(check.manifest.module)


def run_check(trial: Trial, check: Callable[[Trial], Verdict] | None = None) -> Verdict:
    """Runs the draws that `repeat` asks for, from the trial's own, and stops at one that does not pass."""
    first, repeat, planned_dtype = trial.draw, trial.setup.repeat, trial.setup.dtype
    for trial.draw in range(first, first + repeat):
        trial.subjects.clear()
        try:
            trial.setup = in_own_dtype(trial.setup)
            verdict = (check or code_of(trial.check).check)(trial)
        except (Exception, SystemExit) as error:
            trial.error = error
            verdict = from_exception(error)
        if verdict.status is not Status.PASSED:
            break
    notes = sorted({note for subject in trial.subjects for note in subject.values.notes})
    if trial.setup.dtype != planned_dtype:
        notes.append(f"The saved model ran in its own dtype, {trial.setup.dtype}.")
    if notes:
        verdict = dataclasses.replace(verdict, notes=(*verdict.notes, *notes))
    if verdict.status is Status.FAILED and (image := _picture(trial.setup)):
        verdict = dataclasses.replace(verdict, data={**verdict.data, "image": image})
    return on_draw(verdict, trial.draw - first + 1, repeat)


def _picture(setup: Setup) -> dict[str, str] | None:
    """The first image among the named values, for the HTML report."""
    for part in parts_of([dict(setup.inputs), dict(setup.options), dict(setup.given)]):
        if isinstance(part, Stored) and part.is_image:
            # The verdict stands, even if the file has changed since.
            with contextlib.suppress(OSError, ValueError):
                return {"name": part.path, "data_uri": thumbnail(Path(setup.folder, part.path))}
    return None
