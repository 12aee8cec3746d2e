"""What formulas know as `model`, where a mode has a wrapper around the op."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from specrunner.runtime.errors import op_code
from specrunner.runtime.nested import tensors_in
from specrunner.training.modes.base import Mode


class Wrapped:
    """Calls go through the mode's wrapper, and all else to the op.

    Code for DDP finds its `module` and `no_sync` here in any mode, so that the single run can share it.
    """

    __mode: Mode
    __axes: Mapping[int, int | None]
    __methods: bool

    def __init__(self, mode: Mode, axes: Mapping[int, int | None], *, methods: bool = False) -> None:
        """With `methods`, a method of the op's own that is handed a tensor counts as a forward."""
        vars(self).update(_Wrapped__mode=mode, _Wrapped__axes=axes, _Wrapped__methods=methods)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__mode.subject.model)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with op_code("forward"):
            return self.__mode.call(lambda model, /, *a, **k: model(*a, **k), args, kwargs, self.__axes)

    def __getattr__(self, name: str) -> Any:
        model = self.__mode.subject.model
        if not hasattr(model, name):
            if name in ("module", "no_sync"):
                return model if name == "module" else self.__mode.no_sync
            if isinstance(model, DistributedDataParallel):
                return getattr(model.module, name)
        found = getattr(model, name)
        is_own = name == "forward" or not hasattr(nn.Module, name)
        if self.__methods and is_own and inspect.ismethod(found):
            return functools.wraps(found)(functools.partial(self.__call_method, name))
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__mode.subject.model, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__getattr__("__iter__")()

    def __len__(self) -> int:
        return int(self.__getattr__("__len__")())

    def __bool__(self) -> bool:
        return bool(self.__mode.subject.model)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__mode.subject.model, memo)

    def __call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def method(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(model, name)(*args, **kwargs)

        if not tensors_in((args, kwargs), ""):
            return method(self.__mode.subject.model, *args, **kwargs)
        return self.__mode.call(method, args, kwargs, self.__axes)
