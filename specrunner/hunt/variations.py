"""Chooses the next variation, from the seed and from what counted so far, and never from the clock.

Single changes come first, the families in turn and the likeliest first. Every third variation, and all of
them once the single changes are used up, combines changes that counted alone. As in pairwise testing, it is
the one of several random candidates that brings the most new pairs of changes together.
"""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from specrunner.core.hunts import MOST_ENTRIES, Hunt, Variant
from specrunner.core.setups import Setup
from specrunner.core.values import Formula, names_in
from specrunner.hunt import calls
from specrunner.hunt.changes import Change, Variation, applied, joined
from specrunner.hunt.described import entry_count, tensors_of
from specrunner.hunt.sizes import LONG, Dimension, Resize, apart, dimensions_of
from specrunner.hunt.steps import step_variations
from specrunner.hunt.values import value_variations

_USUAL_ENTRIES = 2**15
_Item = TypeVar("_Item")
_CANDIDATES = 6
_SMALL = 40
_MOST_LONG_COMBINATIONS = 3
_CHANCE = {"values": 0.7, "layouts": 0.4, "reuse": 0.25, "steps": 0.5}


class Variations:
    """The variations of one case. Tell it how each one ended before asking for the next."""

    def __init__(self, written: Variant, hunt: Hunt, *, trains: bool) -> None:
        self._written, self._trains = written, trains
        self._families = hunt.families(trains=trains)
        self._random = random.Random(written.setup.seed)
        keep = {*hunt.keep, *(() if trains else _never_received(written.setup))}
        self._tensors = [each for each in tensors_of(written.setup) if each.root not in keep]
        self._entries = entry_count(written.setup)
        self._has_reference = written.check.manifest.has_reference
        variables = [each for each in hunt.variables if each.name not in keep]
        kept = [each for each in tensors_of(written.setup) if each.root in keep]
        self._dimensions = [
            each
            for each in dimensions_of(written, self._tensors, variables)
            # An axis of that size stays, so these could only move apart from it.
            if self._may_part(each) or not any(each.size in (tensor.shape or ()) for tensor in kept)
            if not each.variable or self._keeps(each, [tensor.name for tensor in kept])
        ]
        self._counted: dict[str, list[Variation]] = defaultdict(list)
        self._sizes: dict[Dimension, list[int]] = defaultdict(list)
        self._misses: Counter[Dimension] = Counter()
        self._pairs: set[tuple[Hashable, Hashable]] = set()
        self._single: Variation | None = None
        self._long_combinations = 0

    @property
    def free_dimensions(self) -> list[Dimension]:
        """Those that may be varied, and are not known to be fixed."""
        return [each for each in self._dimensions if "sizes" in self._families and not self._is_fixed(each)]

    def __iter__(self) -> Iterator[Variation]:
        seen: set[Variation] = {()}
        for variation in self._candidates():
            if variation not in seen and (variation := self._within_limits(variation)) not in seen:
                seen.add(variation)
                yield variation

    def note(self, *, counted: bool, refused: bool) -> None:
        """Takes the outcome of the last variation."""
        if not self._single:
            return
        first = self._single[0]
        if isinstance(first, Resize):
            if counted:
                self._sizes[first.dimension].append(first.size)
            elif first.size:
                # An op that states a limit takes some sizes, so it gets more tries.
                self._misses[first.dimension] += 1 if refused else 6 if first.dimension.is_apart else 2
        elif counted:
            self._counted[first.family].append(self._single)

    def _candidates(self) -> Iterator[Variation]:
        families = {
            "memory": calls.MEMORY,
            "sizes": self._resizes(),
            "values": value_variations(self._tensors, has_reference=self._has_reference, trains=self._trains),
            "layouts": calls.layout_variations(self._tensors, self._written.setup.device_kind),
            "reuse": self._reuses(),
            "steps": step_variations(self._written) if self._trains else [],
        }
        streams = {name: iter(singles) for name, singles in families.items() if name in self._families}
        # Sizes and values have the most single changes, so they get two turns.
        turns = [streams[name] for name in (*streams, "sizes", "values") if name in streams]
        for number, single in enumerate(_in_turn(turns), 1):
            self._single = single
            # Wrong memory accesses show at odd sizes and with odd values, and cost little to look for.
            yield (
                joined(single, *self._counted["memory"])
                if single[0].family in ("sizes", "values")
                else single
            )
            self._single = None
            if number % 2 == 0 and number > len(turns):
                yield self._combination()
        # Kernels often have another path for long rows, which random combinations would seldom reach.
        for dimension, sizes in list(self._sizes.items()):
            if max(sizes) > LONG:
                for other in (*self._counted["values"][:2], *self._counted["layouts"][:1]):
                    yield joined([Resize(dimension, max(sizes))], other)
        # A case with few changes has few combinations, and repeats are left out.
        idle = 0
        while idle < 400:
            known = len(self._pairs)
            yield self._combination()
            idle += len(self._pairs) == known

    def _resizes(self) -> Iterator[Variation]:
        parts = [part for each in self._dimensions if self._may_part(each) for part in apart(each)]
        streams = [
            [Resize(each, size) for size in self._sizes_to_try(each)] for each in (*self._dimensions, *parts)
        ]
        return ((each,) for each in _in_turn(list(map(iter, streams))) if not self._is_fixed(each.dimension))

    def _sizes_to_try(self, dimension: Dimension) -> list[int]:
        first = next((each for each in self._tensors if each.shape), None)
        is_batch = first is not None and (first.name, first.value.traits.split or 0) in dimension.axes
        sizes = dimension.sizes_to_try(is_batch=is_batch and not self._trains)
        if not self._trains:
            return sizes
        # Batches that the ranks cannot share evenly, and one that leaves a rank with nothing.
        ranks = self._written.setup.parallel.world_size if self._written.setup.parallel else 2
        uneven = [ranks + 1, ranks - 1, 3 * ranks + 1] * is_batch
        return [size for size in dict.fromkeys([*sizes[:3], *uneven]) if size not in (0, dimension.size)]

    def _reuses(self) -> Iterator[Variation]:
        yield from calls.REUSE
        for dimension in self._dimensions:
            # The earlier call is to the same module, so its layers must stay as they are.
            if not dimension.variable or self._changes_only_inputs(dimension):
                for size in dict.fromkeys((2 * dimension.size, dimension.size // 2)):
                    if size and not self._is_fixed(dimension):
                        yield (calls.EarlierCall((Resize(dimension, size),)),)

    def _combination(self) -> Variation:
        candidates = [self._random_combination() for _ in range(_CANDIDATES)]
        best = max(candidates, key=lambda each: len(_pairs_in(each) - self._pairs) / (1 + len(each)))
        self._pairs |= _pairs_in(best)
        self._long_combinations += any(isinstance(each, Resize) and each.size > LONG for each in best)
        return joined(best, *self._counted["memory"])

    def _random_combination(self) -> Variation:
        choose, parts = self._random.choice, []
        longest = LONG if self._long_combinations >= _MOST_LONG_COMBINATIONS else float("inf")
        for dimension, sizes in self._random.sample(list(self._sizes.items()), len(self._sizes)):
            if (short := [each for each in sizes if each < longest]) and self._random.random() < 0.6:
                parts.append(size := Resize(dimension, choose(short)))
                # One large axis is enough, and two cost much more.
                longest = _SMALL if size.size > _SMALL else min(longest, LONG)
        others = [
            choose(self._counted[family])
            for family, chance in _CHANCE.items()
            if self._counted[family] and self._random.random() < chance
        ]
        return joined(parts, *others)

    def _within_limits(self, variation: Variation) -> Variation:
        """Makes up for a long axis with shorter other ones. Nothing is left of one that stays too large."""
        resizes = {each.dimension: each.size for each in variation if isinstance(each, Resize)}
        if not resizes:
            return variation
        longest, entries = max(resizes, key=lambda each: resizes[each]), self._entries_in(variation)
        for dimension in sorted(self._sizes, key=lambda each: -resizes.get(each, each.size)):
            smaller = [
                size for size in self._sizes[dimension] if 1 < size < resizes.get(dimension, dimension.size)
            ]
            for size in (
                sorted(smaller, reverse=True) if dimension != longest and not dimension.is_apart else ()
            ):
                if entries > max(_USUAL_ENTRIES, 2 * self._entries):
                    variation = joined(variation, [Resize(dimension, size)])
                    entries = self._entries_in(variation)
        return variation if entries <= max(MOST_ENTRIES, 2 * self._entries) else ()

    def _entries_in(self, variation: Variation) -> float:
        try:
            return entry_count(
                applied(self._written, joined(each for each in variation if isinstance(each, Resize))).setup
            )
        except ValueError:
            return math.inf

    def _is_fixed(self, dimension: Dimension) -> bool:
        return not self._sizes.get(dimension) and self._misses[dimension] >= 6

    def _may_part(self, dimension: Dimension) -> bool:
        """Only another op can say that two tensors' sizes are independent, since a kernel may not check."""
        is_one_tensor = len({name for name, _ in dimension.axes}) == 1 and len(dimension.axes) > 1
        reference = self._written.check.settings.get("op")
        # A formula accepts any size of a tensor that it does not use.
        roots = {each.root for each in dimension.tensors if each.name in dict(dimension.axes)}
        reads_all = not isinstance(reference, Formula) or roots <= set(reference.names)
        return self._has_reference and ((reference is not None and reads_all) or is_one_tensor)

    def _keeps(self, dimension: Dimension, names: Iterable[str]) -> bool:
        assert dimension.variable
        before, after = (
            {each.name: each.value for each in tensors_of(variant.setup)}
            for variant in (self._written, dimension.variable.doubled)
        )
        return all(before[name] == after.get(name) for name in names)

    def _changes_only_inputs(self, dimension: Dimension) -> bool:
        return (
            dimension.variable is not None and dimension.variable.doubled.setup.op == self._written.setup.op
        )


def _never_received(setup: Setup) -> set[str]:
    """The `given` values that only a check uses. The op cannot follow a change in them."""
    used = names_in([setup.op, setup.call, dict(setup.inputs), dict(setup.options)])
    while more := names_in(setup.given[name] for name in used & setup.given.keys()) - used:
        used |= more
    return setup.given.keys() - used


def _in_turn(streams: list[Iterator[_Item]]) -> Iterator[_Item]:
    while streams:
        for stream in list(streams):
            if (item := next(stream, None)) is None:
                streams = [each for each in streams if each is not stream]
            else:
                yield item


def _pairs_in(variation: Variation) -> set[tuple[Hashable, Hashable]]:
    """Sizes count by their kind, such as small and odd, so that a few variations cover all pairs."""

    def kind(change: Change) -> Hashable:
        if not isinstance(change, Resize):
            return change
        return change.dimension, min(change.size, 2), change.size % 2, change.size > _SMALL

    return set(itertools.combinations(map(kind, variation), 2))
