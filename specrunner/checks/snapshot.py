"""`snapshot`: the output equals the one that `run --update-snapshots` recorded."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import GoneOrNew, Mismatches, ObjectsDiffer, Part, ValuesDiffer
from specrunner.core.results import Status, Verdict, errored, passed
from specrunner.core.wording import listed
from specrunner.runtime import snapshots
from specrunner.runtime.backward import Observation, compare_gradients, has_written_nan, observe, rounded_to
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError
from specrunner.runtime.indices import compare_indices_exactly
from specrunner.runtime.nested import leaves, walking_objects
from specrunner.runtime.reruns import Computation
from specrunner.runtime.rounding import allow_for_rounding
from specrunner.runtime.snapshots import Snapshot, Unreadable, changed, fingerprints
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import dtype_named, name_of
from specrunner.runtime.trial import Trial

_GRADIENT = "grad."
_OTHER = "the snapshot"
_UPDATE = "`specrunner run --update-snapshots`"


def check(trial: Trial) -> Verdict:
    """Compares the results with the snapshot or, under `--update-snapshots`, records them."""
    # A snapshot is of certain inputs, so `--seed` must not draw others.
    seed = trial.setup.seed - trial.setup.run_seed
    path = snapshots.path_of(trial.setup.folder, trial.case.info, trial.draw)
    # The snapshot of a known failure holds the right output, which the wrong one must not replace.
    updating = trial.update_snapshots and trial.case.known_failure is None
    with walking_objects(updating or snapshots.looks_into_objects(path)):
        subject = trial.subject(seed=seed)
        computation = Computation(subject, lambda each: _observe(trial, each).parts())
        now, left_out = _take(trial, subject)
        case = _Case(trial, now, path, computation)
        verdict = case.update() if updating else case.compare()
    return dataclasses.replace(verdict, notes=(*verdict.notes, *left_out))


def _observe(trial: Trial, subject: Subject) -> Observation:
    def adapt(gradient: Tensor) -> Tensor:
        is_rerun = subject.setup.dtype != trial.setup.dtype
        return rounded_to(dtype_named(trial.setup.dtype), gradient) if is_rerun else gradient

    return observe(subject, subject.forward(), backward=trial.settings.get("gradients", False), adapt=adapt)


def _take(trial: Trial, subject: Subject) -> tuple[Snapshot, list[str]]:
    """Also says which parts of the output no file can hold."""
    gradients = trial.settings.get("gradients", False)
    inputs = fingerprints(subject.arguments.named)
    weights = fingerprints(subject.parameters() | subject.buffers())
    seen = _observe(trial, subject)
    if gradients and not seen.gradients:
        raise BuildError("`gradients: true` has no effect, since no input or parameter has a gradient.")
    results: dict[str, Tensor | str | None] = {}
    left_out = []
    named = (("output", seen.output), *((_GRADIENT + name, each) for name, each in seen.gradients.items()))
    for name, leaf in (pair for whole, value in named for pair in leaves(value, whole)):
        if (entries := snapshots.stored_entries(leaf)) is not None or leaf is None:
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
    computation: Computation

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
            first = verdict.finding.found[0] if isinstance(verdict.finding, Mismatches) else None
            worst = [first.worst_entry()] if isinstance(first, ValuesDiffer) else []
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
        weights = changed(self.now.weights, recorded.weights)
        compare_indices_exactly(comparison, self.computation, self.trial.check)
        if not weights:
            allow_for_rounding(comparison, self.computation, None)
        if comparison.mismatches:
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
        comparison = Comparison(self.trial.bounds, _OTHER, has_written_nan(self.computation.subject))
        (outputs, gradients), (old_outputs, old_gradients) = _parted(self.now), _parted(recorded)
        for name in {**outputs, **old_outputs}:
            own, old = outputs.get(name), old_outputs.get(name)
            if name not in outputs or name not in old_outputs:
                comparison.mismatches.append(GoneOrNew(Part(name), _OTHER, name not in outputs, _OTHER))
            elif isinstance(own, Tensor) and isinstance(old, Tensor) and own.dtype is not old.dtype:
                comparison.mismatches.append(
                    ObjectsDiffer(Part(name), _OTHER, name_of(own.dtype), name_of(old.dtype))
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
