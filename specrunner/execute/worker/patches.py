"""Finds the functions, classes and methods of torch that have been replaced since a given moment.

Torch's public modules and their classes hold some 60,000 names, and to compare them all takes longer than
a small case. But CPython stamps each dict with a version that changes on every write (PEP 509). So the
stamps are read, which takes microseconds, and only the dicts that were written to are compared. Python 3.14
has no such stamp, and there every dict is compared.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from specrunner.runtime.torch_internals import is_patchable, is_rebound_by_torch

_ABSENT = object()
_WORD = ctypes.sizeof(ctypes.c_uint64)
# A dict starts with the header of every object, then its length, then its version.
_VERSION_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
_HAS_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 14)


@dataclass(slots=True, eq=False)
class _Namespace:
    name: str
    owner: ModuleType | type
    members: dict[str, Any]
    """The owner's own dict."""
    accepted: dict[str, Any]

    def patches(self) -> Iterator[str]:
        for name in self.members.keys() | self.accepted.keys():
            old, new = self.accepted.get(name, _ABSENT), self.members.get(name, _ABSENT)
            if new is not old and self._matters(name, old, new):
                yield f"{self.name}.{name}"

    def accept(self, keeping: Collection[str]) -> None:
        before, self.accepted = self.accepted, self.members.copy()
        for owner, _, name in (patch.rpartition(".") for patch in keeping):
            if owner == self.name:
                self.accepted[name] = before.get(name, _ABSENT)

    def _matters(self, name: str, old: object, new: object) -> bool:
        if old is _ABSENT and isinstance(self.owner, type):
            # `Tensor.sum = ...` replaces nothing in `Tensor`, but hides the method of a base class.
            old = next((vars(base)[name] for base in self.owner.__mro__[1:] if name in vars(base)), _ABSENT)
        if new is old or is_rebound_by_torch(self.owner, name, old, new):
            return False
        if old is _ABSENT:
            if isinstance(self.owner, type):
                # transformers adds a method when it builds a model, and would take seconds to import again.
                return _is_code(new) and (name.startswith("__") or not _is_from_a_library(new))
            # Imports add modules, and the compiler adds private functions.
            return _is_code(new) and not (isinstance(new, ModuleType) or name.startswith("_"))
        # Other data than constants such as `torch.pi` is torch's own caches and counters.
        return _is_code(old) or (self.name == "torch" and not name.startswith("_"))


def _is_code(value: object) -> bool:
    return callable(value) or isinstance(value, ModuleType) or hasattr(type(value), "__get__")


def _is_from_a_library(code: object) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] in _installed_packages()


@cache
def _installed_packages() -> frozenset[str]:
    from importlib.metadata import packages_distributions

    return frozenset(packages_distributions())


class Patches:
    """Watches torch's modules and their classes."""

    def __init__(self) -> None:
        self._namespaces: list[_Namespace] = []
        self._suspects: list[_Namespace] = []
        """Those that may hold a patch although their version is the accepted one."""
        self._watched: set[int] = set()
        self._modules: set[str] = set()
        self._read_versions = _version_reader([])
        self._versions = self._read_versions()

    def accept(self, keeping: Collection[str] = ()) -> None:
        """Takes torch as it is for unpatched, apart from the patches in `keeping`. Watches new modules."""
        written = self._written()
        for namespace in written:
            namespace.accept(keeping)
        self._suspects = written if keeping else []
        known = len(self._namespaces)
        for name in sorted(sys.modules.keys() - self._modules):
            self._modules.add(name)
            if is_patchable(name) and isinstance(module := sys.modules.get(name), ModuleType):
                self._watch_module(name, module)
        if len(self._namespaces) > known:
            self._read_versions = _version_reader([each.members for each in self._namespaces])
        self._versions = self._read_versions()

    def found(self) -> list[str]:
        """The dotted names of what has been replaced, added or removed since `accept`."""
        if not (written := self._written()):
            return []
        patches = sorted(patch for namespace in written for patch in namespace.patches())
        if not patches:
            # Or a harmless write would have its dict compared again after every later case.
            self._suspects, self._versions = [], self._read_versions()
        return patches

    def _written(self) -> list[_Namespace]:
        if not _HAS_VERSIONS:
            return [each for each in self._namespaces if not _is_same(each.members, each.accepted)]
        (indices,) = (self._read_versions() != self._versions).nonzero()
        return list(dict.fromkeys([*self._suspects, *(self._namespaces[index] for index in indices)]))

    def _watch_module(self, name: str, module: ModuleType) -> None:
        self._watch(name, module, vars(module))
        for value in list(vars(module).values()):
            # Not `isinstance`, which asks a deprecated object for its `__class__` and sets off its warning.
            if issubclass(type(value), type) and id(value) not in self._watched:
                for each in value.__mro__:
                    if str(each.__module__).partition(".")[0] == "torch":
                        # `vars` of a class is a read-only view, which refers to the dict itself.
                        (members,) = gc.get_referents(vars(each))
                        self._watch(f"{each.__module__}.{each.__qualname__}", each, members)

    def _watch(self, name: str, owner: ModuleType | type, members: dict[str, Any]) -> None:
        if id(owner) not in self._watched:
            self._watched.add(id(owner))
            self._namespaces.append(_Namespace(name, owner, members, members.copy()))


def _is_same(members: dict[str, Any], accepted: dict[str, Any]) -> bool:
    try:
        return members == accepted
    except Exception:
        # A replaced value, such as a tensor, that will not be compared.
        return False


def _version_reader(dicts: Sequence[dict[str, Any]]) -> Callable[[], np.ndarray[Any, Any]]:
    """A function that reads the versions of all these dicts at once. The caller must keep them alive."""
    if not dicts or not _HAS_VERSIONS:
        return lambda: np.zeros(0, np.uint64)
    addresses = np.array([id(each) + _VERSION_OFFSET for each in dicts])
    lowest = int(addresses.min())
    indices = (addresses - lowest) // _WORD
    # The array spans memory that is not ours, so it stays in this closure, and only `indices` are read.
    memory = np.asarray((ctypes.c_uint64 * (int(indices.max()) + 1)).from_address(lowest))
    return lambda: memory[indices]


PATCHES = Patches()
"""One for the process, so that the fork server can fill it once for all its children."""
