"""The tensors that a setup describes, as far as that can be known without building them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from specrunner.core.setups import Setup
from specrunner.core.tolerances import epsilon
from specrunner.core.values import Dict, Filled, TensorValue, Value, Written, item_name

GROUPS = ("inputs", "options", "given")


@dataclass(frozen=True, slots=True)
class Described:
    """One tensor among a test's named values."""

    name: str
    """Its full name, such as `batch["image"]`."""
    root: str
    """The named value that it is, or is inside."""
    value: TensorValue
    shape: tuple[int, ...] | None
    """`None` for a file or a formula."""
    kind: Literal["floats", "integers", "mask", "unknown"]

    @property
    def entries(self) -> list[Any]:
        """Those that are written out, row by row."""
        return flattened(self.value.values) if isinstance(self.value, Written) else []

    def is_named(self, pattern: str) -> bool:
        """Whether its name holds a match of the regular expression, in any letter case."""
        return bool(re.search(pattern, self.name, re.IGNORECASE))


def tensors_of(setup: Setup) -> list[Described]:
    """The tensors under `inputs`, `options` and `given`, also those in lists and dicts."""
    return [
        Described(name, root, value, shape_of(value), _kind(name, value, setup))
        for root, whole in setup.named.items()
        for name, value in _tensors_in(whole, root)
    ]


def entry_count(setup: Setup) -> int:
    """How many entries the tensors of known shape have in all."""
    shapes = (shape_of(value) for root, whole in setup.named.items() for _, value in _tensors_in(whole, root))
    return sum(math.prod(shape) for shape in shapes if shape is not None)


def edited(setup: Setup, edits: Mapping[str, Callable[[Any], TensorValue]]) -> Setup:
    """The setup with each named tensor's description replaced by what its function makes of it."""

    def edit(value: Value, name: str) -> Value:
        if name in edits:
            return edits[name](value)
        if isinstance(value, Dict):
            return Dict({key: edit(item, item_name(name, key)) for key, item in value.entries.items()})
        if isinstance(value, list | tuple):
            return type(value)(edit(item, item_name(name, index)) for index, item in enumerate(value))
        return value

    groups: dict[str, Any] = {
        group: {name: edit(value, name) for name, value in getattr(setup, group).items()} for group in GROUPS
    }
    return dataclasses.replace(setup, **groups)


def with_traits(value: TensorValue, **traits: Any) -> TensorValue:
    """The description with some of the keys that every tensor takes."""
    return dataclasses.replace(value, traits=dataclasses.replace(value.traits, **traits))


def shape_of(value: TensorValue) -> tuple[int, ...] | None:
    """`None` for a file or a formula."""
    if not isinstance(value, Written):
        return value.shape if isinstance(value, Filled) else None
    shape, row = [], value.values
    while isinstance(row, list | tuple):
        shape.append(len(row))
        row = row[0] if row else None
    return tuple(shape)


def flattened(values: Any) -> list[Any]:
    """The numbers in nested lists."""
    return (
        [each for row in values for each in flattened(row)] if isinstance(values, list | tuple) else [values]
    )


def mapped(change: Callable[[Any], Any], values: Any) -> Any:
    """Nested lists with each number changed."""
    return [mapped(change, row) for row in values] if isinstance(values, list | tuple) else change(values)


def _tensors_in(value: Value, name: str) -> Iterator[tuple[str, TensorValue]]:
    if isinstance(value, TensorValue):
        yield name, value
    elif isinstance(value, Dict | Sequence) and not isinstance(value, str):
        for key, item in value.entries.items() if isinstance(value, Dict) else enumerate(value):
            yield from _tensors_in(item, item_name(name, key))


def _kind(name: str, value: TensorValue, setup: Setup) -> Literal["floats", "integers", "mask", "unknown"]:
    dtype = value.traits.dtype
    if isinstance(value, Written):
        entries = flattened(value.values)
        is_binary = all(each in (0, 1) for each in entries)
        if dtype == "bool" or (is_binary and ("mask" in name.lower() or bool in map(type, entries))):
            return "mask"
    elif not isinstance(value, Filled):
        return "unknown"
    elif value.fill == "bernoulli":
        return "mask"
    elif value.fill == "integers":
        return "integers"
    return "floats" if epsilon(dtype or setup.dtype) else "integers"
