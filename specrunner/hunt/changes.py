"""One change to a case, and a variation: several of them at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from specrunner.core.hunts import FAMILIES, Variant
from specrunner.core.values import TensorValue
from specrunner.hunt.described import edited


class Change:
    """The base of all changes. A subclass is a frozen dataclass."""

    @property
    def family(self) -> str:
        """One of `core.hunts.FAMILIES`."""
        raise NotImplementedError

    @property
    def target(self) -> Hashable:
        """What it changes. A variation has at most one change for each target."""
        raise NotImplementedError

    @property
    def words(self) -> str:
        """What follows "Fails when"."""
        raise NotImplementedError

    @property
    def order(self) -> int:
        """Changes are applied from the lowest up."""
        return 10 * (1 + FAMILIES.index(self.family))

    def applied(self, written: Variant, current: Variant) -> Variant:
        """`current` with this change. Raises `ValueError` if that cannot be done."""
        return current

    def stress(self, written: Variant, variation: Variation) -> dict[str, Any]:
        """The keys that it adds under `matches: {stress: ...}`."""
        return {}

    def simpler(self) -> Iterator[Change]:
        """Changes to try in its place while shrinking, the simplest first."""
        return iter(())


Variation: TypeAlias = tuple[Change, ...]


def joined(*parts: Iterable[Change]) -> Variation:
    """The changes in the order in which they apply.

    A later one replaces an earlier one with the same target.
    """
    by_target = {change.target: change for part in parts for change in part}
    return tuple(sorted(by_target.values(), key=lambda change: change.order))


def applied(written: Variant, variation: Variation) -> Variant:
    """The written setup and check with all the changes. Raises `ValueError` if that cannot be done."""
    current = written
    for change in variation:
        current = change.applied(written, current)
    return current


@dataclass(frozen=True)
class TensorChange(Change):
    """Changes one tensor's description: its fill, its pattern or its layout."""

    name: str
    aspect: str
    """Such as `mean` or `layout`."""
    phrase: str
    """The words, with `{}` for the tensor's name."""
    edit: Callable[[Any], TensorValue] = field(compare=False)
    milder: tuple[TensorChange, ...] = field(default=(), compare=False)

    @property
    def family(self) -> str:
        return "layouts" if self.aspect == "layout" else "values"

    @property
    def target(self) -> Hashable:
        return self.name, self.aspect

    @property
    def words(self) -> str:
        return self.phrase.format(f"`{self.name}`")

    def applied(self, written: Variant, current: Variant) -> Variant:
        return dataclasses.replace(current, setup=edited(current.setup, {self.name: self.edit}))

    def simpler(self) -> Iterator[Change]:
        return iter(self.milder)


def together_and_alone(by_tensor: Iterable[dict[str, TensorChange]]) -> list[Variation]:
    """Each kind of change on all the tensors that take it, and then on each of those alone."""
    tensors = list(by_tensor)
    kinds = dict.fromkeys(
        kind for rank in range(64) for each in tensors for kind in list(each)[rank : rank + 1]
    )
    together = [tuple(each[kind] for each in tensors if kind in each) for kind in kinds]
    alone = [(change,) for each in tensors for change in each.values()]
    return list(dict.fromkeys([*together, *alone]))
