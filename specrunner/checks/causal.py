"""`causal`: no position's output depends on a later position's input."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from specrunner.core.results import Verdict
from specrunner.runtime.errors import BuildError
from specrunner.runtime.properties import Model, Piece, Property, Relation
from specrunner.runtime.trial import Trial

_MOST_CUTS = 48
_MOST_POSITIONS = 12_288
"""Over all the runs of one case, so that a very long sequence gets fewer."""


def check(trial: Trial) -> Verdict:
    """Changes the inputs from each position on, and compares the outputs before it."""
    axis = trial.settings.get("axis", 1)
    tested = Property(trial, axis=axis)
    tested.require_axis()
    tested.require_repeatable()
    length = tested.length
    if length < 2:
        raise BuildError(f"Nothing was proved: axis {axis} has no later position. Make the sequence longer.")

    def changed(model: Model, positions: Sequence[int]) -> dict[str, Tensor]:
        index = torch.tensor(positions, device=model.subject.device)
        return {
            name: model.tensors[name].index_copy(
                axis, index, model.others(name, axis).index_select(axis, index)
            )
            for name in tested.content
        }

    def relation(words: str, positions: Sequence[int], watched: Sequence[int]) -> Relation:
        return Relation(
            words,
            lambda model: [Piece(model.result(changed(model, positions)), length, watched)],
            lambda model: [Piece(model.plain, length, watched)],
        )

    everything = changed(tested.model, range(length))
    tested.require_change(everything)
    if torch.equal(tested.model.result(everything), tested.model.plain):
        raise BuildError(f"Nothing was proved: `{tested.name}` does not move at all when the inputs change.")
    cuts = {
        cut: relation(f"With other inputs from position {cut} on", range(cut, length), range(cut))
        for cut in _cuts(length)
    }
    relations = list(cuts.values())
    comparison = tested.compare(relations, "the first run")
    if not comparison.mismatches:
        if len(cuts) < length - 1:
            tested.notes.append(
                f"The sequence is long, so it was cut at only {len(cuts)} of its {length:,} positions."
            )
        return tested.success(comparison, f"does not look ahead along axis {axis}")
    cut = next(cut for cut, each in cuts.items() if each is tested.failing(comparison, relations))
    actual, expected = comparison.pairs[comparison.mismatches[0].part]
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf).movedim(axis, 0)
    early = int(gaps.reshape(cut, -1).amax(1).argmax())
    for late in range(cut, min(length, cut + _MOST_CUTS)):
        one = [relation(f"With another input at position {late}", [late], range(early + 1))]
        if (found := tested.compare(one, "the first run")).mismatches:
            return tested.failure(found, one, f"Position {early} changes when position {late} does.")
    return tested.failure(comparison, relations, f"Position {early} changes when those from {cut} on do.")


def _cuts(length: int) -> list[int]:
    """All of them or, in a long sequence, those at its ends and around the borders of blocks."""
    borders = (2**power + extra for power in range(5, 20) for extra in (0, 1, -1))
    wanted = dict.fromkeys([1, length - 1, length // 2, 2, *range(3, 18), *borders, *range(18, _MOST_CUTS)])
    count = max(4, min(_MOST_CUTS, _MOST_POSITIONS // length))
    return sorted([cut for cut in wanted if 0 < cut < length][:count])
