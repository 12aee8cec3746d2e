"""Pairs the weights and layers of two modules whose names differ, as `rename` asks."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from torch import Tensor

from specrunner.core.wording import suggestion
from specrunner.runtime.errors import BuildError


def renamed(name: str, rename: Mapping[str, str]) -> str:
    """With `{"blocks": "layers"}`, `blocks.0.bias` becomes `layers.0.bias`. Only whole parts are replaced."""
    if not rename:
        return name
    parts = "|".join(map(re.escape, sorted(rename, key=len, reverse=True)))
    return re.sub(rf"(?<![^.])({parts})(?![^.])", lambda found: rename[found[1]], name)


def aliases(ours: Collection[str], rename: Mapping[str, str]) -> dict[str, str]:
    """For each name that the other module should have, the op's name for the same thing."""
    for part in rename:
        if all(renamed(name, {part: ""}) == name for name in ours):
            known = {word for name in ours for word in name.split(".")}
            raise BuildError(
                f"`rename` has `{part}`, which is no part of a name in the op.{suggestion(part, known)}",
                "The op's names go on the left, and the reference's on the right.",
            )
    found: dict[str, str] = {}
    for name in ours:
        if (first := found.setdefault(renamed(name, rename), name)) != name:
            raise BuildError(
                f"`rename` gives `{first}` and `{name}` the same name, `{renamed(name, rename)}`."
            )
    return found


def suggested_rename(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> dict[str, str] | None:
    """A `rename` that pairs all weights, if both sides have the same shapes in the same order."""
    if [each.shape for each in ours.values()] != [each.shape for each in theirs.values()]:
        return None
    pairs = dict(zip(ours, theirs, strict=True))
    by_word = {
        left: right
        for name, other in pairs.items()
        for left, right in zip(name.split("."), other.split("."), strict=False)
        if left != right
    }
    by_layer = {name.rpartition(".")[0]: other.rpartition(".")[0] for name, other in pairs.items()}
    for rename in (by_word, by_layer, pairs):
        changes = {left: right for left, right in rename.items() if left != right and left and right}
        if all(renamed(name, changes) == other for name, other in pairs.items()):
            return changes
    return None
