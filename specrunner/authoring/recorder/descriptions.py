"""A call's values as JSON, and the arguments that each module was built with.

Numbers, text, `None` and lists stand for themselves. Anything else is a mapping with one of the keys
`tensor`, `tuple`, `dict`, `call`, `formula`, `dtype` and `device`.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import inspect
import json
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .names import Unwritable, dotted_name, stand_in
from .tensors import described_tensor

LONGEST_LIST = 256
PLAIN_TENSORS = (Tensor, nn.Parameter)
_DEEPEST = 12
_UNKNOWN = "is a module that was loaded whole, or built in a way that cannot be followed"


class Describer:
    """Describes values, and keeps the tensors in them by name."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def describe(self, value: Any, name: str, depth: int = 0) -> Any:
        """Raises `Unwritable` for what a spec cannot build."""
        if type(value) in (bool, int, float, str, type(None)):
            return value
        if depth > _DEEPEST or (isinstance(value, list | tuple | dict) and len(value) > LONGEST_LIST):
            raise Unwritable(f"has over {LONGEST_LIST} parts, or is nested too deeply")
        if type(value) in PLAIN_TENSORS:
            description = described_tensor(value) | {"name": name}
            self.tensors[name] = value
            return description
        if type(value) in (list, tuple, torch.Size):
            items = [self.describe(each, f"{name}.{index}", depth + 1) for index, each in enumerate(value)]
            return items if type(value) is list else {"tuple": items}
        if type(value) is dict:
            if all(type(key) is str for key in value):
                return {"dict": self._parts(value, name, depth)}
            if all(type(each) in (int, str) for each in (*value, *value.values())):
                pairs = [list(each) for each in value.items()]
                return {"call": "builtins.dict", "args": [pairs], "kwargs": {}}
        if arguments := _arguments_of(value):
            return self.call(type(value), (), arguments, name, depth)
        return _described_object(value)

    def call(self, kind: type, args: Sequence[Any], kwargs: Mapping[str, Any], name: str, depth: int) -> Any:
        """The call of a class, with its arguments by name where they have names."""
        names = _positional_names(kind)
        if len(args) <= len(names):
            args, kwargs = (), {**dict(zip(names, args, strict=False)), **kwargs}
        if "args" in kwargs:
            raise Unwritable("has a parameter called `args`, which in a spec means those by position")
        by_position = self.describe(list(args), name, depth)
        return {"call": dotted_name(kind), "args": by_position, "kwargs": self._parts(kwargs, name, depth)}

    def _parts(self, values: Mapping[str, Any], name: str, depth: int) -> dict[str, Any]:
        return {key: self.describe(each, f"{name}.{key}", depth + 1) for key, each in values.items()}


def _arguments_of(value: Any) -> Mapping[str, Any]:
    """For an object that is built from its own parts."""
    if type(value) is collections.OrderedDict and all(type(key) is str for key in value):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    is_other = isinstance(value, type | nn.Module) or hasattr(type(value), "to_diff_dict")
    if dataclasses.is_dataclass(value) and not is_other:
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
    return {}


@functools.cache
def _positional_names(kind: Any) -> tuple[str, ...]:
    if not inspect.isfunction(kind.__init__):
        return ()
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    if any(each.kind is each.POSITIONAL_ONLY for each in parameters):
        return ()
    return tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)


def _described_object(value: Any) -> Any:
    if isinstance(value, nn.Module):
        return construction_of(value).described()
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, torch.dtype | torch.device):
        return {type(value).__name__: str(value)}
    if isinstance(value, enum.Enum) and value.name and value.name.isidentifier():
        return {"formula": f"{dotted_name(type(value))}.{value.name}"}
    if inspect.isfunction(value) or inspect.isbuiltin(value) or inspect.isclass(value):
        return {"formula": dotted_name(value)}
    if hasattr(type(value), "to_diff_dict"):
        return _Config(value)
    raise Unwritable(f"is a {type(value).__name__}, which a spec cannot build")


@dataclass(frozen=True, slots=True)
class _Config:
    """One of transformers'. It is read as late as can be, since a model completes it while it is built."""

    config: Any


def as_json(value: _Config) -> Any:
    """For `json.dumps`, which meets only configs among what is not yet JSON."""
    config = value.config
    settings = config.to_diff_dict()
    for key in ("transformers_version", "model_type", "architectures"):
        settings.pop(key, None)
    if kernel := getattr(config, "_attn_implementation", None):
        settings["attn_implementation"] = kernel
    return Describer().call(type(config), (), settings, "config", 0)


class Construction:
    """How a module was built. It holds descriptions, so it keeps no argument alive."""

    def __init__(self, description: Any = None, problem: str = _UNKNOWN) -> None:
        self._description, self._problem = description, problem

    def described(self) -> Any:
        """Raises `Unwritable` if a spec cannot build the module."""
        if self._description is None:
            raise Unwritable(self._problem)
        return self._description

    @functools.cached_property
    def key(self) -> str:
        """Equal for modules that were built alike."""
        text = json.dumps(self._description, default=as_json)
        self._description = json.loads(text)
        return text


_CONSTRUCTIONS: dict[int, Construction] = {}
_NOT_FOLLOWED = Construction()


def construction_of(module: nn.Module) -> Construction:
    """How the module was built, as far as that is known."""
    return _CONSTRUCTIONS.get(id(module), _NOT_FOLLOWED)


def note_constructions() -> None:
    """Has every module note its arguments, since any may be an argument of one that is watched."""
    initialise = nn.Module.__init__
    without_arguments: set[int] = set()

    def forget(number: int) -> None:
        _CONSTRUCTIONS.pop(number, None)
        without_arguments.discard(number)

    def new(kind: type[nn.Module], /, *args: Any, **kwargs: Any) -> nn.Module:
        inherited: Any = super(nn.Module, kind).__new__
        module: nn.Module = (
            inherited(kind) if inherited is object.__new__ else inherited(kind, *args, **kwargs)
        )
        # A `__new__` of its own may not have handed the arguments on.
        if torch.compiler.is_compiling() or kind.__new__ is not new:
            return module
        weakref.finalize(module, forget, id(module)).atexit = False
        if args or kwargs:
            _CONSTRUCTIONS[id(module)] = _construction(kind, args, kwargs)
        elif (copied := _being_copied()) is not None:
            _CONSTRUCTIONS[id(module)] = construction_of(copied)
        else:
            without_arguments.add(id(module))
        return module

    def init(module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        # Unpickling also passes no arguments, but never gets here.
        if not torch.compiler.is_compiling() and id(module) in without_arguments:
            _CONSTRUCTIONS[id(module)] = _construction(type(module), (), {})
        initialise(module, *args, **kwargs)

    stand_in(init, initialise)
    stand_in(new, initialise)
    del new.__wrapped__  # type: ignore[attr-defined]
    nn.Module.__new__, nn.Module.__init__ = staticmethod(new), init  # type: ignore[assignment, method-assign]


def _construction(kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Construction:
    try:
        return Construction(Describer().call(kind, args, kwargs, "op", 0))
    except Unwritable as error:
        is_argument = str(error).startswith("is ")
        return Construction(problem=f"was built with an argument that {error}" if is_argument else str(error))
    except Exception:
        return _NOT_FOLLOWED


def _being_copied() -> Any:
    """The module that `copy.deepcopy` is making this one from, if it is."""
    frame: Any = inspect.currentframe()
    for _ in range(3):
        frame = frame and frame.f_back
    return frame.f_locals.get("x") if frame and frame.f_globals is vars(sys.modules["copy"]) else None
