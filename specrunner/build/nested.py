"""Walking values made of tuples, lists, dicts and dataclasses, with names that an author can type."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor


def item_name(name: str, key: object) -> str:
    return f'{name}["{key}"]' if isinstance(key, str) else f"{name}[{key}]"


def children(value: Any, name: str) -> dict[str, Any] | None:
    """The parts of a container by name, or `None` for anything else."""
    if isinstance(value, Tensor):
        return None
    if isinstance(value, Mapping):
        return {item_name(name, key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {item_name(name, index): item for index, item in enumerate(value)}
    if _is_record(value):
        return {f"{name}.{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    parts = children(value, name)
    if parts is None:
        yield name, value
    else:
        for part_name, part in parts.items():
            yield from leaves(part, part_name)


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    return {leaf_name: leaf for leaf_name, leaf in leaves(value, name) if isinstance(leaf, Tensor)}


def map_tensors(change: Callable[[str, Tensor], Any], value: Any, name: str) -> Any:
    """`value` with each tensor replaced by `change(its name, it)`."""
    if isinstance(value, Tensor):
        return change(name, value)
    parts = children(value, name)
    if not parts:
        return value
    changed = [map_tensors(change, part, part_name) for part_name, part in parts.items()]
    if all(new is old for new, old in zip(changed, parts.values(), strict=True)):
        return value
    if isinstance(value, Mapping):
        # A copy keeps the class, so that a formula can still write `output.logits`.
        mapping = copy.copy(value) if isinstance(value, dict) else {}
        for key, part in zip(value, changed, strict=True):
            mapping[key] = part
        return mapping
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(changed)
    record = copy.copy(value)
    for field, part in zip(dataclasses.fields(value), changed, strict=True):
        object.__setattr__(record, field.name, part)
    return record


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
