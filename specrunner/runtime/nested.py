"""The one walker over nested values: tuples, lists, mappings, dataclasses and pytree-registered classes.

Every part has a name that an author can type in a formula, such as `output[0]` or `batch["image"].mask`.

Any other object, such as a cache, cannot be rebuilt, so it is a leaf. `contents` and `frozen` still reach the
tensors in its attributes, since a check must see them.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from specrunner.core.values import item_name
from specrunner.runtime.torch_internals import pytree_children

_WALKS_OBJECTS = ContextVar("walks_objects", default=True)
_HOLD_NO_RESULTS = (Tensor, np.ndarray, nn.Module, type, ModuleType, FunctionType, MethodType)
_DEEPEST_ATTRIBUTE = 16


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """What `frozen` makes of an object with parts."""

    kind: str
    """The name of its class."""
    parts: Mapping[str, Any]
    """Each under the text that picks it, such as `.keys`."""
    is_plain: bool = False
    """The parts are the tensors in its attributes, and not what its class declares."""


@contextmanager
def walking_objects(enabled: bool) -> Iterator[None]:
    """While off, dataclasses are the only objects with parts, and nested tensors stay whole.

    Older snapshots were recorded that way.
    """
    token = _WALKS_OBJECTS.set(enabled)
    try:
        yield
    finally:
        _WALKS_OBJECTS.reset(token)


def walks_objects() -> bool:
    """False inside `walking_objects(False)`."""
    return _WALKS_OBJECTS.get()


def children(value: Any, name: str) -> dict[str, Any] | None:
    """The parts of a container by name, or `None` for anything else."""
    if isinstance(value, Tensor):
        return None
    if isinstance(value, Mapping):
        return {item_name(name, key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {item_name(name, index): item for index, item in enumerate(value)}
    if isinstance(value, Record):
        return {name + key: part for key, part in value.parts.items()}
    if _is_dataclass(value):
        return {f"{name}.{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, nn.Module) and _WALKS_OBJECTS.get() and (registered := pytree_children(value)):
        return {name + key: child for key, child in registered[0].items()}
    return None


def leaves(value: Any, name: str, _inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Everything inside `value` that is no container, with its name. A cycle is followed once."""
    parts = children(value, name)
    if parts is None:
        yield name, value
    elif id(value) not in _inside:
        for part_name, part in parts.items():
            yield from leaves(part, part_name, (*_inside, id(value)))


def contents(value: Any, name: str) -> dict[str, Any]:
    """The leaves by name, where a plain object that holds tensors or arrays gives those in its place."""
    return {
        full + key: part
        for full, leaf in leaves(value, name)
        for key, part in (_held_by(leaf) or {"": leaf}).items()
    }


def frozen(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """A copy that no later call can change, since an op may hand out the same memory or list again.

    Objects with parts become `Record`s, and a nested tensor becomes the list of its rows.
    """
    if isinstance(value, Tensor):
        if value.is_nested and _WALKS_OBJECTS.get():
            return [row.clone() for row in value.detach().unbind()]
        return value.detach().clone()
    if isinstance(value, np.ndarray | set | bytearray):
        return value.copy()
    declared = children(value, "")
    parts = _held_by(value) if declared is None else declared
    if declared is None and not parts:
        return value
    if id(value) in _inside:
        return None
    copies = {key: frozen(part, (*_inside, id(value))) for key, part in parts.items()}
    if isinstance(value, Mapping):
        return dict(zip(value, copies.values(), strict=False))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(copies.values())
    return value if isinstance(value, Record) else Record(type(value).__name__, copies, declared is None)


def _held_by(holder: Any) -> dict[str, Any]:
    """The tensors and arrays in a plain object's attributes, at any depth."""
    if not _WALKS_OBJECTS.get() or not _attributes(holder, ""):
        return {}
    held, seen = {}, {id(holder): holder}

    def visit(parts: Mapping[str, Any], depth: int) -> None:
        for name, part in parts.items():
            if isinstance(part, Tensor | np.ndarray):
                held[name] = part
            elif id(part) not in seen and depth < _DEEPEST_ATTRIBUTE:
                seen[id(part)] = part
                visit(children(part, name) or _attributes(part, name), depth + 1)

    visit(_attributes(holder, ""), 0)
    return held


def _attributes(value: Any, name: str) -> dict[str, Any]:
    if value is None or isinstance(value, (*_HOLD_NO_RESULTS, int, float, str)):
        return {}
    # This gives the instance's dict, or a pair of that and its slots.
    try:
        state = object.__getstate__(value)
    except TypeError:
        return {}
    groups = state if isinstance(state, tuple) else (state,)
    return {f"{name}.{key}": part for group in groups for key, part in (group or {}).items()}


def tensors_in(value: Any, name: str) -> dict[str, Tensor]:
    """The tensors inside `value`, by name."""
    return {leaf_name: leaf for leaf_name, leaf in leaves(value, name) if isinstance(leaf, Tensor)}


def map_leaves(
    change: Callable[[str, Any], Any], value: Any, name: str, _inside: tuple[int, ...] = ()
) -> Any:
    """`value` with each leaf replaced by `change(its name, it)`.

    Lists and dicts are always new, so that an op may change them. Other containers with no change are kept.
    """
    parts = children(value, name)
    if parts is None:
        return change(name, value)
    if id(value) in _inside:
        return value
    changed = [map_leaves(change, part, full, (*_inside, id(value))) for full, part in parts.items()]
    is_same = all(new is old for new, old in zip(changed, parts.values(), strict=True))
    return value if is_same and type(value) not in (list, dict) else _rebuilt(value, changed)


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
    if isinstance(container, Record):
        return dataclasses.replace(container, parts=dict(zip(container.parts, parts, strict=True)))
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
