"""Compares scores by the class that wins, and not by their values."""

from __future__ import annotations

from torch import Tensor

from specrunner.core.mismatches import ClassesDiffer, Part, ShapesDiffer
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.errors import BuildError
from specrunner.runtime.tensors import position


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
