"""The one walker over nested values: tuples, lists, mappings, dataclasses and pytree-registered classes.

Every part has a name that an author can type in a formula, such as `output[0]` or `batch["image"].mask`.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

from specrunner.runtime.torch_internals import pytree_children

_WALKS_OBJECTS = ContextVar("walks_objects", default=True)


@contextmanager
def walking_objects(enabled: bool) -> Iterator[None]:
    """While off, the only objects with parts are dataclasses. Older snapshots were recorded that way."""
    token = _WALKS_OBJECTS.set(enabled)
    try:
        yield
    finally:
        _WALKS_OBJECTS.reset(token)


def item_name(name: str, key: object) -> str:
    """The name of an item of a list or a mapping."""
    return f'{name}["{key}"]' if isinstance(key, str) else f"{name}[{key}]"


def children(value: Any, name: str) -> dict[str, Any] | None:
    """The parts of a container by name, or `None` for anything else."""
    if isinstance(value, Tensor):
        return None
    if isinstance(value, Mapping):
        return {item_name(name, key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {item_name(name, index): item for index, item in enumerate(value)}
    if _is_dataclass(value):
        return {f"{name}.{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, nn.Module) and _WALKS_OBJECTS.get() and (registered := pytree_children(value)):
        return {name + key: child for key, child in registered[0].items()}
    return None


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Everything inside `value` that is no container, with its name."""
    parts = children(value, name)
    if parts is None:
        yield name, value
    else:
        for part_name, part in parts.items():
            yield from leaves(part, part_name)


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    """The tensors inside `value`, by name."""
    return {leaf_name: leaf for leaf_name, leaf in leaves(value, name) if isinstance(leaf, Tensor)}


def map_leaves(change: Callable[[str, Any], Any], value: Any, name: str) -> Any:
    """`value` with each leaf replaced by `change(its name, it)`. Containers with no change are kept."""
    parts = children(value, name)
    if parts is None:
        return change(name, value)
    changed = [map_leaves(change, part, part_name) for part_name, part in parts.items()]
    if all(new is old for new, old in zip(changed, parts.values(), strict=True)):
        return value
    return _rebuilt(value, changed)


def map_tensors(change: Callable[[str, Tensor], Any], value: Any, name: str) -> Any:
    """`value` with each tensor replaced by `change(its name, it)`."""
    if isinstance(value, Tensor):
        return change(name, value)
    return map_leaves(
        lambda full, leaf: change(full, leaf) if isinstance(leaf, Tensor) else leaf, value, name
    )


def _rebuilt(container: Any, parts: list[Any]) -> Any:
    """A container of the same class with other parts, so that a formula can still write `output.logits`."""
    if isinstance(container, Mapping):
        mapping = copy.copy(container) if isinstance(container, dict) else {}
        for key, part in zip(container, parts, strict=True):
            mapping[key] = part
        return mapping
    if isinstance(container, list | tuple):
        return getattr(container, "_make", type(container))(parts)
    if _is_dataclass(container):
        record = copy.copy(container)
        for field, part in zip(dataclasses.fields(container), parts, strict=True):
            object.__setattr__(record, field.name, part)
        return record
    registered = pytree_children(container)
    assert registered is not None
    return registered[1](parts)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
