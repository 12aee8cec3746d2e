"""Compares scores by the class that wins, and not by their values."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from specrunner.core.mismatches import ClassesDiffer, Part, ShapesDiffer
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError
from specrunner.runtime.nested import leaves
from specrunner.runtime.tensors import as_entries, position


def scores_in(output: Any, name: str) -> tuple[str, Tensor]:
    """The scores in an output, and their name: its `logits`, or else its first tensor."""
    found = {
        part: entries for part, leaf in leaves(output, name) if (entries := as_entries(leaf)) is not None
    }
    if not found:
        raise BuildError(f"`{name}` is {output!r:.60}, which holds no scores.")
    part = next((each for each in found if each.endswith(('["logits"]', ".logits"))), next(iter(found)))
    if not found[part].is_floating_point() and found[part].dim() < 2:
        raise BuildError(
            f"`{part}` holds whole numbers, and no scores. Compare it as a value, without `class`."
        )
    return part, found[part]


def by_sample(scores: Tensor, name: str) -> Tensor:
    """The scores with the classes last. They are axis 1 of an image's, and otherwise the last axis."""
    moved = scores.movedim(1, -1) if scores.dim() > 3 else scores
    if not moved.dim() or moved.shape[-1] < 2 or scores.is_complex():
        raise BuildError(
            f"`{name}` has shape {list(scores.shape)}, so it holds no score for each of several classes."
        )
    return moved.double()


def compare_classes(comparison: Comparison, part: Part, actual: Tensor, expected: Tensor) -> None:
    """Adds a mismatch unless each sample's highest score is for a class that has the other side's highest."""
    if actual.shape != expected.shape:
        comparison.mismatches.append(
            ShapesDiffer(part, comparison.other, list(actual.shape), list(expected.shape))
        )
        return
    ours, theirs = by_sample(actual, part.name), by_sample(expected, part.name)
    agree = ((ours == ours.amax(-1, keepdim=True)) & (theirs == theirs.amax(-1, keepdim=True))).any(-1)
    # With equal scores for all classes, the op has chosen none.
    agree &= (ours.amax(-1) > ours.amin(-1)) == (theirs.amax(-1) > theirs.amin(-1))
    comparison.compared += agree.numel()
    if not (wrong := int((~agree).sum())):
        return
    first = int((~agree).reshape(-1).byte().argmax())
    own, other = (each.reshape(-1, each.shape[-1])[first] for each in (ours, theirs))
    classes = int(own.argmax()), int(other.argmax())
    scores = [(float(each[classes[0]]), float(each[classes[1]])) for each in (own, other)]
    where = position(first, agree.shape) if agree.numel() > 1 else ""
    comparison.mismatches.append(
        ClassesDiffer(part, comparison.other, wrong, agree.numel(), where, classes, *scores)
    )
