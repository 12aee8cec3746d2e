"""`reloads`: a module's state dict, loaded into one built from another seed, gives the same outputs."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.core.results import Verdict
from specrunner.core.wording import listed
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError, op_code
from specrunner.runtime.nested import leaves
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.seeds import derived_seed
from specrunner.runtime.subject import Subject
from specrunner.runtime.trial import Trial

_MOST_TRIED = 20
_OF_EVERY_MODULE = vars(nn.Module()).keys()


def check(trial: Trial) -> Verdict:
    """Runs the module, saves and loads it, and compares the next call of each."""
    tested = Property(trial)
    if not isinstance(tested.subject.model, nn.Module):
        raise BuildError("`reloads` needs an op that is a module, since it saves a state dict.")
    tested.name = tested.name if "of" in trial.settings else "output"
    if tested.has_drawn:
        tested.require_repeatable()
    # The reloaded one goes first, so that both calls start from the state that was saved.
    relations = [
        Relation(
            "After saving and loading",
            lambda model: [Piece(_reloaded(model).plain)],
            lambda model: [Piece(model.result())],
        )
    ]
    comparison = tested.compare(relations, "the original")
    if not comparison.mismatches:
        return tested.success(comparison, "is the same after saving and loading")
    left_out = _left_out(tested)
    place = f"The state dict leaves out {listed(left_out)}." if left_out else "The state dict is not enough."
    return tested.failure(comparison, relations, place)


def _reloaded(model: Model) -> Model:
    old = model.subject
    setup = dataclasses.replace(old.setup, weights=None)
    seed = derived_seed(setup.seed, "<reloaded>", 0)
    new = Subject(setup, old.device, old.draw, seed, wide=old.values.maker.wide)
    new.arguments = old.arguments
    assert isinstance(old.model, nn.Module)
    assert isinstance(new.model, nn.Module)
    with op_code("saving and loading of the state dict"):
        torch.save(old.model.state_dict(), file := io.BytesIO())
        file.seek(0)
        # Extra state may be any object, and this file is our own.
        new.model.load_state_dict(torch.load(file, weights_only=False))
    return Model(new, model.looked_at)


def _left_out(tested: Property) -> list[str]:
    """The buffers and attributes that differ after loading.

    If copying one of them mends the output, only that.
    """
    original = tested.subject.model
    theirs = dict(_state(_reloaded(tested.model).subject.model))
    differing = [name for name, value in _state(original) if not _same(tested, value, theirs.get(name))]
    for name in differing[:_MOST_TRIED] if len(differing) > 1 else ():
        mended = _reloaded(tested.model)
        layer, _, attribute = name.rpartition(".")
        owner: Any = mended.subject.model
        setattr(owner.get_submodule(layer), attribute, dict(_state(original))[name])
        if _same(tested, mended.plain, tested.model.result()):
            return [name]
    return differing


def _state(module: Any) -> Iterator[tuple[str, Any]]:
    """Buffers, parameters, and attributes that hold numbers, by their full names."""
    yield from module.named_buffers()
    yield from module.named_parameters()
    for prefix, layer in module.named_modules():
        for name, value in vars(layer).items():
            is_data = all(
                each is None or isinstance(each, Tensor | np.ndarray | int | float | str)
                for _, each in leaves(value, "")
            )
            if name not in _OF_EVERY_MODULE and is_data:
                yield f"{prefix}.{name}".lstrip("."), value


def _same(tested: Property, first: Any, second: Any) -> bool:
    comparison = Comparison(tested.trial.bounds, nan_equals_nan=True)
    comparison.add("", first, second)
    return not comparison.mismatches
