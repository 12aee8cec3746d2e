"""`snapshot`: the output equals the one that `run --update-snapshots` recorded."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from specrunner.core.results import Status, Verdict, errored, passed
from specrunner.core.wording import listed
from specrunner.runtime import snapshots
from specrunner.runtime.backward import compare_gradients, has_written_nan, observe
from specrunner.runtime.comparison import Comparison, bounds_for
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nested import leaves
from specrunner.runtime.snapshots import Snapshot, Unreadable, changed, fingerprints
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import as_entries, name_of
from specrunner.runtime.trial import Trial

_GRADIENT = "grad."
_UPDATE = "`specrunner run --update-snapshots`"


def check(trial: Trial) -> Verdict:
    # A snapshot is of certain inputs, so `--seed` must not draw others.
    subject = trial.subject(seed=trial.setup.seed - trial.setup.run_seed)
    now, left_out = _take(trial, subject)
    path = snapshots.path_of(trial.setup.folder, trial.case.info, trial.draw)
    case = _Case(trial, now, path, has_written_nan(subject))
    # The snapshot of a known failure holds the right output, which the wrong one must not replace.
    verdict = case.update() if trial.update_snapshots and trial.case.known_failure is None else case.compare()
    return dataclasses.replace(verdict, notes=(*verdict.notes, *left_out))


def _take(trial: Trial, subject: Subject) -> tuple[Snapshot, list[str]]:
    """Also says which parts of the output no file can hold."""
    gradients = trial.settings.get("gradients", False)
    inputs = fingerprints(subject.arguments.named)
    weights = fingerprints(subject.parameters() | subject.buffers())
    seen = observe(subject, subject.forward(), backward=gradients)
    if gradients and not seen.gradients:
        raise BuildError("`gradients: true` has no effect, since no input or parameter has a gradient.")
    results: dict[str, Tensor | str | None] = {}
    left_out = []
    named_gradients = ((_GRADIENT + name, gradient) for name, gradient in seen.gradients.items())
    for name, leaf in (*leaves(seen.output, "output"), *named_gradients):
        if (entries := as_entries(leaf)) is not None or leaf is None:
            results[name] = entries
        elif isinstance(leaf, str | bytes | Enum | torch.dtype | torch.device):
            results[name] = str(leaf)
        else:
            left_out.append(f"`{name}` is a {type(leaf).__name__}, which a snapshot cannot hold.")
    identity = snapshots.identity(trial.case.info, trial.draw)
    return Snapshot(identity, results, gradients, inputs, weights), left_out


@dataclasses.dataclass(frozen=True, slots=True)
class _Case:
    trial: Trial
    now: Snapshot
    path: Path
    nan_equals_nan: bool

    def compare(self) -> Verdict:
        if not self.path.exists():
            return errored(
                "No snapshot is recorded for this case.",
                f"Once the output is right, record it with {_UPDATE}, and commit {self.path}.",
                kind="NoSnapshot",
            )
        return self._against(snapshots.read(self.path, self.now.case))

    def update(self) -> Verdict:
        if (verdict := self._comparison(self.now).verdict()).status is not Status.PASSED:
            headline = "No snapshot was recorded, since the results hold a NaN or no number."
            return dataclasses.replace(
                verdict, headline=headline, details=verdict.details or (verdict.headline,)
            )
        if not (change := self._change()):
            return passed()
        snapshots.write(self.path, self.now)
        return passed(change, notes=(change,))

    def _change(self) -> str | None:
        """`None` keeps a file that still passes, so that roundoff never shows in version control."""
        if not self.path.exists():
            return "Recorded a new snapshot."
        try:
            recorded = snapshots.read(self.path, self.now.case)
        except Unreadable as error:
            return f"Replaced the snapshot. {error.headline}"
        verdict = self._against(recorded)
        if verdict.status is not Status.PASSED:
            worst = [line for line in verdict.details[:1] if line.startswith("Worst entry")]
            return " ".join(["Updated the snapshot.", verdict.headline, *worst])
        if self._changed_inputs(recorded) or recorded.gradients != self.now.gradients:
            return "Updated the snapshot. The output is the same, but the test has changed."
        return None

    def _against(self, recorded: Snapshot) -> Verdict:
        comparison = self._comparison(recorded)
        if comparison.mismatches and (inputs := self._changed_inputs(recorded)):
            return errored(
                f"The input has changed since the snapshot was recorded: {listed(inputs)}.",
                f"So the snapshot says nothing about the op. Undo the change, or record anew with {_UPDATE}.",
                kind="StaleSnapshot",
            )
        if comparison.mismatches:
            weights = changed(self.now.weights, recorded.weights)
            cause = (
                f"The inputs are as recorded, but the module starts with other weights: {listed(weights)}."
                if weights
                else "The inputs are as recorded, so the op has changed."
            )
            return comparison.verdict(f"{cause} If that is meant, accept it with {_UPDATE}.")
        if self.now.gradients and not recorded.gradients:
            headline = "The snapshot was recorded without gradients."
            return errored(headline, f"Add them with {_UPDATE}.", kind="StaleSnapshot")
        return comparison.verdict()

    def _changed_inputs(self, recorded: Snapshot) -> list[str]:
        """Weights are inputs when the spec sets them, and else the module's own doing."""
        weights = [] if self.trial.setup.weights is None else changed(self.now.weights, recorded.weights)
        return changed(self.now.inputs, recorded.inputs) + weights

    def _comparison(self, recorded: Snapshot) -> Comparison:
        bounds = functools.partial(bounds_for, self.trial.check, self.trial.setup.dtype)
        comparison = Comparison(bounds, "the snapshot", self.nan_equals_nan)
        (outputs, gradients), (old_outputs, old_gradients) = _parted(self.now), _parted(recorded)
        for name in {**outputs, **old_outputs}:
            own, old = outputs.get(name), old_outputs.get(name)
            if name not in outputs or name not in old_outputs:
                comparison.differ(name, "", "is new" if name in outputs else "is in the snapshot, but gone")
            elif isinstance(own, Tensor) and isinstance(old, Tensor) and own.dtype is not old.dtype:
                comparison.differ(
                    name, "", f"is {name_of(own.dtype)}, but the snapshot is {name_of(old.dtype)}"
                )
            else:
                comparison.add(name, own, old)
        if self.now.gradients and recorded.gradients:
            comparison.notes += compare_gradients(comparison, gradients, old_gradients)
        return comparison


def _parted(snapshot: Snapshot) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Outputs, and gradients by the name of their variable."""
    results = snapshot.results.items()
    return (
        {name: result for name, result in results if not name.startswith(_GRADIENT)},
        {name.removeprefix(_GRADIENT): result for name, result in results if name.startswith(_GRADIENT)},
    )
