"""The `sizes` family: which axes move together, what must follow them, and the sizes to try."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from specrunner.core.hunts import SizeVariable, Variant
from specrunner.core.values import Filled, TensorValue, Written
from specrunner.hunt.changes import Change
from specrunner.hunt.described import Described, edited, mapped, shape_of, tensors_of

Axis: TypeAlias = tuple[str, int]
"""A tensor's name, and the number of one of its axes."""

LONG = 1000
_AROUND_BLOCKS = (3, 33, 1031, 129, 8209, 2, 31, 65, 257, 17, 96, 7, 64, 255, 513, 1025)
_SMALLEST_FIRST = (1, 2, 3, *(2**power + extra for power in range(2, 14) for extra in (0, 1)))
_MOST_WAYS_APART = 8
_MOST_WRITTEN = 20_000


@dataclass(frozen=True)
class Dimension:
    """Axes that have one size, and change it together."""

    axes: tuple[Axis, ...]
    size: int
    words: str
    is_apart: bool = False
    """Other axes of the same size stay as they are."""
    variable: SizeVariable | None = field(default=None, compare=False)
    tensors: Sequence[Described] = field(default=(), compare=False)
    """All that may change, as they are written."""

    def sizes_to_try(self, *, is_batch: bool) -> list[int]:
        """The likeliest to show a bug first. The first two also show whether the size is free at all."""
        size = self.size
        odd = size - 1 if size % 2 == 0 and size > 2 else size + 1 + size % 2
        if self.is_apart:
            sizes = [odd, 2 * size + 1, 1]
        else:
            sizes = [odd, 2 * size, 1, size + 1, *[0] * is_batch, *_AROUND_BLOCKS, 3 * size]
        return [each for each in dict.fromkeys(sizes) if each != size]


@dataclass(frozen=True)
class Resize(Change):
    """Gives a dimension another size."""

    dimension: Dimension
    size: int

    @property
    def family(self) -> str:
        return "sizes"

    @property
    def target(self) -> Hashable:
        return self.dimension.axes

    @property
    def words(self) -> str:
        return f"{self.dimension.words} is {self.size:,}, not {self.dimension.size:,}"

    @property
    def order(self) -> int:
        return 0 if self.dimension.variable else 2 if self.dimension.is_apart else 1

    def applied(self, written: Variant, current: Variant) -> Variant:
        if variable := self.dimension.variable:
            current = variable.applied(written, current, self.size)
        edits = {each.name: functools.partial(self._follow, each) for each in self.dimension.tensors}
        return dataclasses.replace(current, setup=edited(current.setup, edits))

    def simpler(self) -> Iterator[Change]:
        return (Resize(self.dimension, size) for size in _SMALLEST_FIRST if size < self.size)

    def _follow(self, written: Described, value: TensorValue) -> TensorValue:
        """Resizes the tensor's own axes, and keeps the indices or lengths that it holds valid."""
        for axis in (axis for name, axis in self.dimension.axes if name == written.name):
            before, value = value, _resized(value, axis, self.size)
            if (
                isinstance(before, Written)
                and isinstance(value, Written)
                and _are_lengths(written, self.dimension.tensors)
            ):
                # Another number of segments, which cover as much as before.
                lengths = lengths_now(before, written)
                if not (count := self.size - _are_offsets(written)):
                    raise ValueError("No segment is left.")
                value = with_lengths(value, written, _scaled(_repeated(lengths, 0, count), sum(lengths)))
        if written.kind != "integers" or all(name == written.name for name, _ in self.dimension.axes):
            return value
        old, new = self.dimension.size, self.size
        bound = max(written.entries, default=0) + 1 if isinstance(value, Written) else _high(written.value)
        if (
            not new
            and bound <= old + 1
            and 0 not in (shape_of(value) or ())
            and sum(lengths_in(written)) != old
        ):
            raise ValueError("No index into an empty axis is valid.")
        if isinstance(value, Filled) and isinstance(written.value, Filled) and value.fill == "integers":
            high = written.value.parameters["high"]
            # One above the size is the bound of lengths.
            if high in (old, old + 1) and (new or high > old):
                return dataclasses.replace(value, parameters={**value.parameters, "high": new + high - old})
        if isinstance(value, Written) and (entries := written.entries):
            if (lengths := lengths_in(written)) and sum(lengths) == old:
                return with_lengths(value, written, _scaled(lengths_now(value, written), new))
            if max(entries) <= old and new and not _are_lengths(written, self.dimension.tensors):
                last = new - (max(entries) < old)
                return dataclasses.replace(value, values=mapped(lambda each: min(each, last), value.values))
        return value


def _high(value: TensorValue) -> float:
    return value.parameters.get("high", math.inf) if isinstance(value, Filled) else math.inf


def dimensions_of(
    written: Variant, tensors: Sequence[Described], variables: Sequence[SizeVariable]
) -> list[Dimension]:
    """Those of the variables, then one for each other size. The last axis of the first tensor comes first."""
    sizes = {
        (each.name, axis): size
        for each in tensors
        if each.shape and max(each.shape) > 1
        for axis, size in reversed(list(enumerate(each.shape)))
        if size
    }
    followed = {variable.name: _axes_that_follow(variable, written) for variable in variables}
    by_size: dict[int, list[Axis]] = defaultdict(list)
    for axis, size in sizes.items():
        if not any(axis in axes for axes in followed.values()):
            by_size[size].append(axis)
    found = []
    for variable in variables:
        own = [axis for axis in followed[variable.name] if sizes.get(axis) == variable.value]
        axes = (*own, *by_size.pop(variable.value, ())) or ((f"${variable.name}", 0),)
        found.append(
            Dimension(axes, variable.value, f"`${variable.name}`", variable=variable, tensors=tensors)
        )
    for size, axes_of_size in by_size.items():
        found.append(Dimension(tuple(axes_of_size), size, _name(axes_of_size[0], tensors), tensors=tensors))
    return found


def apart(dimension: Dimension) -> list[Dimension]:
    """Parts of a dimension whose axes may be of one size only by chance."""
    axes = dimension.axes
    if dimension.variable or dimension.size == 1:
        return []
    by_position = [tuple(each for each in axes if each[1] == number) for _, number in axes]
    others = [tuple(other for other in axes if other != each) for each in axes]
    parts = [part for part in dict.fromkeys([*by_position, *((each,) for each in axes), *others]) if part]
    return [
        Dimension(part, dimension.size, _names(part, dimension.tensors), True, None, dimension.tensors)
        for part in parts[:_MOST_WAYS_APART]
        if part != axes
    ]


def lengths_in(tensor: Described) -> list[int]:
    """The lengths that a written vector of integers could stand for: itself, or its differences."""
    if tensor.kind != "integers" or not isinstance(tensor.value, Written) or len(tensor.shape or ()) != 1:
        return []
    lengths = lengths_now(tensor.value, tensor)
    return lengths if lengths and min(lengths) >= 0 else []


def with_lengths(value: Written, written: Described, lengths: list[int]) -> Written:
    """The vector for these lengths, as offsets if it was written that way."""
    values: Any = [0, *itertools.accumulate(lengths)] if _are_offsets(written) else lengths
    return dataclasses.replace(value, values=values)


def segment_lengths(tensor: Described, tensors: Sequence[Described]) -> list[int]:
    """`lengths_in`, if they add up to the size of another tensor's axis."""
    return lengths_in(tensor) if _are_lengths(tensor, tensors) else []


def _are_lengths(tensor: Described, tensors: Sequence[Described]) -> bool:
    total = sum(lengths_in(tensor))
    return bool(total) and any(total in (each.shape or ()) for each in tensors if each.name != tensor.name)


def _are_offsets(tensor: Described) -> bool:
    entries = tensor.entries
    return (
        tensor.is_named("offset|^cu_|ptr|start|bound") and entries[:1] == [0] and entries == sorted(entries)
    )


def lengths_now(value: Written, written: Described) -> list[int]:
    """The lengths in a vector that earlier changes may have resized."""
    entries: Any = value.values
    if _are_offsets(written):
        return [int(end - start) for start, end in itertools.pairwise(entries)]
    return list(map(int, entries))


def _scaled(lengths: list[int], total: int) -> list[int]:
    """Lengths in about the same proportions, with this sum."""
    weights = lengths if any(lengths) else [1] * len(lengths)
    ends = [total * end // sum(weights) for end in itertools.accumulate(weights)]
    return [end - start for start, end in itertools.pairwise([0, *ends])]


def _resized(value: TensorValue, axis: int, size: int) -> TensorValue:
    if isinstance(value, Filled):
        return dataclasses.replace(value, shape=(*value.shape[:axis], size, *value.shape[axis + 1 :]))
    assert isinstance(value, Written)
    shape = shape_of(value) or ()
    if math.prod(shape) // max(shape[axis], 1) * size > max(_MOST_WRITTEN, math.prod(shape)):
        raise ValueError("It has too many entries to be written out.")
    if 0 in (size, *shape):
        return Filled((*shape[:axis], size, *shape[axis + 1 :]), 0, {}, value.traits)
    return dataclasses.replace(value, values=_repeated(value.values, axis, size))


def _repeated(values: Any, axis: int, size: int) -> list[Any]:
    if axis:
        return [_repeated(row, axis - 1, size) for row in values]
    return list(itertools.islice(itertools.cycle(values), size))


def _axes_that_follow(variable: SizeVariable, written: Variant) -> list[Axis]:
    doubled = {each.name: each.shape or () for each in tensors_of(variable.doubled.setup)}
    return [
        (each.name, axis)
        for each in tensors_of(written.setup)
        for axis, (size, other) in enumerate(zip(each.shape or (), doubled.get(each.name, ()), strict=False))
        if size != other
    ]


def _name(axis: Axis, tensors: Sequence[Described]) -> str:
    name, number = axis
    count = next(len(each.shape or ()) for each in tensors if each.name == name)
    if count == 1:
        return f"the length of `{name}`"
    which = "the first axis" if number == 0 else "the last axis" if number == count - 1 else f"axis {number}"
    return f"{which} of `{name}`"


def _names(axes: Sequence[Axis], tensors: Sequence[Described]) -> str:
    first, *others = (_name(axis, tensors) for axis in axes)
    return f"{first}, with {' and '.join(others)}," if others else f"{first} alone"
