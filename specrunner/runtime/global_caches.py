"""Hides what earlier calls have cached in the global variables of the user's modules.

An op that is its own reference shares such a cache with it, so both would be wrong in the same way.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import torch

from specrunner.runtime.errors import is_installed, is_plumbing
from specrunner.runtime.nested import leaves

_DICTS = (dict, OrderedDict, defaultdict)
_DATA = (torch.Tensor, np.ndarray, int, float, str, torch.dtype, torch.device, type(None))
_ABSENT = object()


@dataclass(frozen=True, slots=True)
class _Namespace:
    """A dict or a class, with the entries that it had after its module's import."""

    holder: Any
    imported: dict[Any, Any]

    def changed(self) -> dict[Any, Any]:
        """Only data counts. A function or a library that was loaded on first use must not be loaded twice."""
        return {
            key: value
            for key, value in _entries(self.holder).items()
            if value is not self.imported.get(key, _ABSENT) and not _is_special(key) and _is_data(value)
        }

    def put(self, entries: dict[Any, Any]) -> None:
        for key, value in entries.items():
            if isinstance(self.holder, type):
                delattr(self.holder, key) if value is _ABSENT else setattr(self.holder, key, value)
            elif value is _ABSENT:
                del self.holder[key]
            else:
                self.holder[key] = value


_MODULES: list[list[_Namespace]] = []


def note_imported(names: Iterable[str]) -> None:
    """Remembers the global variables of those modules that are the user's own."""
    for name in names:
        variables = getattr(sys.modules.get(name), "__dict__", {})
        file = variables.get("__file__")
        if isinstance(file, str) and not is_installed(file) and not is_plumbing(file):
            _MODULES.append([_Namespace(each, dict(_entries(each))) for each in _holders(variables, name)])


@contextmanager
def without_global_caches() -> Iterator[None]:
    """Inside, the user's modules hold the data that they held after their import."""
    before = [(each, each.changed()) for module in _MODULES if _has_cache(module) for each in module]
    _empty_caches()
    try:
        yield
    finally:
        _empty_caches()
        for namespace, entries in before:
            namespace.put(entries)


def _empty_caches() -> None:
    for module in filter(_has_cache, _MODULES):
        for each in module:
            each.put({key: each.imported.get(key, _ABSENT) for key in each.changed()})


def _has_cache(module: list[_Namespace]) -> bool:
    """A flag alone is no cache: it guards something that must happen only once."""
    return any(type(value) is not bool for each in module for value in each.changed().values())


def _holders(variables: dict[str, Any], module: str) -> Iterator[Any]:
    """Where a cache is usually kept: a variable or a dict of a module, a class, an object or a function."""
    owners: list[Any] = [variables]
    for value in list(variables.values()):
        if type(value) is FunctionType and value.__module__ == module:
            owners += [vars(value), *(each for each in value.__defaults__ or () if type(each) in _DICTS)]
        elif issubclass(type(value), type) and value.__module__ == module:
            owners.append(value)
        elif type(value).__module__ == module and hasattr(value, "__dict__"):
            owners.append(vars(value))
    for owner in owners:
        yield owner
        yield from (
            each for key, each in _entries(owner).items() if type(each) in _DICTS and not _is_special(key)
        )


def _entries(holder: Any) -> Any:
    return vars(holder) if isinstance(holder, type) else holder


def _is_special(key: object) -> bool:
    return isinstance(key, str) and key.startswith("__")


def _is_data(value: object) -> bool:
    return all(isinstance(leaf, _DATA) for _, leaf in leaves(value, ""))
