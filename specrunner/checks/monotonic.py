"""`monotonic`: the output never falls as one input rises."""

from __future__ import annotations

import torch
from torch import Tensor

from specrunner.core.results import Verdict
from specrunner.core.values import Filled
from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.tensors import as_entries, position
from specrunner.runtime.trial import Trial

_STEPS = 32
_ENTRIES_ALONE = 8


def check(trial: Trial) -> Verdict:
    """Raises the input in steps: all its entries together, and then some of them alone."""
    name, falling = trial.settings["with"], trial.settings.get("falling", False)
    tested = Property(trial, random_weights=False)
    tested.require_repeatable()
    named = tested.subject.arguments.named
    if (written := as_entries(named.get(name))) is None or written.is_complex() or not written.numel():
        raise BuildError(
            f"`with` names `{name}`, which is no input of real numbers.{suggestion(name, named)}"
        )
    if as_entries(tested.model.plain) is None:
        raise BuildError(f"`{tested.name}` holds no numbers. Pick a part of the output with `of`.")
    start, (low, high) = written.double(), _range(trial, name, written)
    # Each entry passes through its written value, so that the entries keep differing from one another.
    shares = torch.linspace(0, 1, _STEPS // 2 + 1, dtype=torch.float64)
    together = [low + (start - low) * each for each in shares[:-1]] + [
        start + (high - start) * each for each in shares
    ]
    paths = {f"As `{name}` rises": together}
    for entry in (
        torch.linspace(0, start.numel() - 1, _ENTRIES_ALONE).long().unique() if start.numel() > 1 else ()
    ):
        values = torch.linspace(low, high, 5, dtype=torch.float64)
        path = [start.clone().put_(entry[None], each[None]) for each in values]
        paths[f"As `{name}{position(int(entry), start.shape)}` alone rises"] = path

    def results(model: Model, path: list[Tensor]) -> Tensor:
        own = model.subject.arguments.named[name]
        # Every dtype gets the same numbers.
        steps = [each.to(written.dtype) if written.is_floating_point() else each.round() for each in path]
        values = [each.to(own) if isinstance(own, Tensor) else type(own)(each) for each in steps]
        return torch.stack([torch.as_tensor(as_entries(model.result(**{name: each}))) for each in values])

    def relation(circumstance: str, path: list[Tensor]) -> Relation:
        extreme = torch.cummin if falling else torch.cummax
        return Relation(
            circumstance,
            lambda model: [Piece(results(model, path))],
            lambda model: [Piece(extreme(results(model, path), 0).values)],
        )

    relations = [relation(*each) for each in paths.items()]
    comparison = tested.compare(relations, f"its {'lowest' if falling else 'highest'} value so far")
    if not comparison.mismatches:
        first = comparison.pairs[next(iter(comparison.pairs))][0] if comparison.pairs else None
        if first is not None and bool((first == first[0]).all()):
            tested.notes.append(f"`{tested.name}` does not move at all as `{name}` rises.")
        return tested.success(
            comparison, f"never {'rises' if falling else 'falls'} as `{name}` goes from {low:g} to {high:g}"
        )
    actual, expected = comparison.pairs[comparison.mismatches[0].part]
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf).reshape(len(actual), -1)
    step, entry = divmod(int(gaps.argmax()), gaps.shape[1])
    before = int(
        (actual.reshape(gaps.shape)[:, entry] == expected.reshape(gaps.shape)[step, entry]).byte().argmax()
    )
    path = paths[tested.failing(comparison, relations).circumstance]
    moved = int((path[step] - path[before]).abs().argmax()) if start.numel() != gaps.shape[1] else entry
    inputs, outputs = (
        [f"{float(each[index].reshape(-1)[at]):.6g}" for index in (before, step)]
        for each, at in ((path, moved), (actual, entry))
    )
    place = (
        f"`{tested.name}{position(entry, actual.shape[1:])}` {'rises' if falling else 'falls'} from "
        f"{outputs[0]} to {outputs[1]} "
        f"as `{name}{position(moved, start.shape)}` rises from {inputs[0]} to {inputs[1]}."
    )
    return tested.failure(comparison, relations, place)


def _range(trial: Trial, name: str, written: Tensor) -> tuple[float, float]:
    """The written bounds, or else the least and the largest entry. A single number rises by half its size."""
    setup = trial.setup
    described = {**setup.options, **setup.given, **setup.inputs}[name]
    if isinstance(described, Filled) and described.fill in ("uniform", "integers"):
        low, high = described.parameters.get("low", 0), described.parameters.get("high", 1)
        return low, max(
            high - (1 if described.fill == "integers" else (high - low) / 100), float(written.max())
        )
    low, high = float(written.min()), float(written.max())
    return (
        (low, high)
        if low < high
        else (low, low + max(abs(low) / 2, 1.0 * (not written.is_floating_point() or not low)))
    )
