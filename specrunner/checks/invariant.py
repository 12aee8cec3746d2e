"""`invariant`: the output stays the same, or changes as stated, when inputs are changed."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from specrunner.core.mismatches import Part
from specrunner.core.results import Verdict
from specrunner.core.tolerances import Bounds
from specrunner.core.values import Formula
from specrunner.core.wording import listed, suggestion
from specrunner.runtime.backward import random_gradient
from specrunner.runtime.classes import compare_classes
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nested import frozen, map_tensors
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.tensors import as_entries
from specrunner.runtime.trial import Trial


def check(trial: Trial) -> Verdict:
    """Runs the op on the changed inputs, and compares the result with what the first one should become."""
    changes, becomes = trial.settings["change"], trial.settings.get("becomes")
    # The promise may rest on weights that start as constants, as a blur's do.
    tested = Property(trial, random_weights=False)
    tested.require_repeatable()
    _require_change(tested.model, changes)
    relation = Relation(
        f"With {listed(changes)} changed",
        lambda model: [Piece(model.result(**_changed(model, changes)))],
        lambda model: [Piece(_becomes(model, becomes) if becomes else model.plain)],
    )
    other = f"`{becomes.text}`" if becomes else "the first run"
    if trial.settings.get("compare") == "class":
        actual, expected = (
            as_entries(side(tested.model)[0].result) for side in (relation.changed, relation.expected)
        )
        if actual is None or expected is None:
            raise BuildError(f"`{tested.name}` is no tensor of scores. Pick one with `of`.")
        comparison = Comparison(trial.bounds, other)
        compare_classes(comparison, Part(tested.name, f"{relation.circumstance}, {{}}"), actual, expected)
    else:
        comparison = tested.compare([relation], other)
    if comparison.mismatches:
        return tested.failure(comparison, [relation], "")
    return tested.success(comparison, f"becomes {other}" if becomes else "stays the same")


def _require_change(model: Model, changes: Mapping[str, Any]) -> None:
    named = model.subject.arguments.named
    for name in changes.keys() - named.keys():
        raise BuildError(f"`change` names `{name}`, which the test does not have.{suggestion(name, named)}")
    comparison = Comparison(lambda *_: Bounds(), nan_equals_nan=True)
    for name, value in _changed(model, changes).items():
        comparison.add(name, value, named[name])
        if (
            isinstance(value, Tensor)
            and isinstance(old := named[name], Tensor)
            and value.stride() != old.stride()
        ):
            return
    if not comparison.mismatches and not comparison.notes:
        raise BuildError(f"Nothing was proved: the change leaves {listed(changes)} as before.")


def _changed(model: Model, changes: Mapping[str, Any]) -> dict[str, Any]:
    subject, changed = model.subject, {}

    def rounded(_: str, tensor: Tensor) -> Tensor:
        # The changed input was rounded too, which the op is not to blame for.
        return subject.perturb(tensor) if subject.perturb and tensor.is_floating_point() else tensor

    for name, change in changes.items():
        subject.seed_call(f" change {name}")
        scope = subject.arguments.copies().named
        if isinstance(change, Formula):
            value = subject.values.evaluate(change, scope)
        else:
            value = _by_name(
                scope[name], change, name, derived_seed(subject.setup.seed, f"noise {name}", subject.draw)
            )
        changed[name] = map_tensors(rounded, value, name)
    return changed


def _by_name(value: Any, change: str | Mapping[str, Any], name: str, seed: int) -> Tensor:
    if not isinstance(value, Tensor) or not value.dim():
        raise BuildError(f"`{name}` is no tensor with an axis, so its change must be a formula.")
    if isinstance(change, str):
        return value.flip(-1)
    if not value.is_floating_point() and change.keys() != {"shift"}:
        raise BuildError(
            f"`{name}` holds whole numbers, so only `mirror`, `shift` or a formula can change it."
        )
    changed = value.roll(change.get("shift", 0), -1)
    if "noise" in change:
        changed = changed + change["noise"] * random_gradient(value, seed)
    if "brighten" in change:
        is_image = bool(((value >= 0) & (value <= 1)).all())
        changed = torch.clamp(
            changed + change["brighten"], *((0, 1) if is_image else (-torch.inf, torch.inf))
        )
    return changed


def _becomes(model: Model, formula: Formula) -> Any:
    """In the formula, `output` may be the whole output, or the part of it that is looked at."""
    subject = model.subject
    output = model.output()
    scope = subject.arguments.copies().named
    if not isinstance(output, Tensor):
        with contextlib.suppress(BuildError):
            if isinstance(value := subject.values.evaluate(formula, scope | {"output": output}), Tensor):
                return frozen(value)
    return frozen(subject.values.evaluate(formula, scope | {"output": model.looked_at(subject, output)}))
