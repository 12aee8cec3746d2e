"""Runs torch code in float64, whatever dtypes it asks for inside."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from specrunner.runtime.errors import is_plumbing
from specrunner.runtime.nested import map_leaves, tensors_in
from specrunner.runtime.tensors import is_inexact, widest
from specrunner.runtime.torch_internals import Interceptor, schema_of

# These draw other numbers in another dtype, and their draws depend on no input's value.
_DRAWS = {"rand", "randn", "rand_like", "randn_like", "normal_", "uniform_", "exponential_", "log_normal_"}
_WIDENED = (torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.complex32)


@dataclass
class Dtypes:
    """What a forward works in."""

    narrowest: torch.dtype = torch.float64
    drawn: torch.dtype | None = None
    """The dtype of its random numbers."""

    def include(self, dtype: torch.dtype) -> None:
        """Notes that the forward has a result of this dtype."""
        if torch.finfo(dtype).eps > torch.finfo(self.narrowest).eps:
            self.narrowest = dtype.to_real()


class Observe(Interceptor):
    """Notes the dtypes of all results."""

    def __init__(self, dtypes: Dtypes) -> None:
        super().__init__()
        self.dtypes = dtypes

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in(result, "").values():
            if is_inexact(tensor.dtype) and tensor.numel():
                self.dtypes.include(tensor.dtype)
                if name in _DRAWS:
                    self.dtypes.drawn = tensor.dtype
        return result


class Widen(Interceptor):
    """Puts float64 in the place of the dtypes that the forward uses.

    A still narrower one is left alone, so that a backward which throws away precision still does.
    """

    def __init__(self, dtypes: Dtypes) -> None:
        super().__init__()
        self.drawn = dtypes.drawn
        self.narrow = {d for d in _WIDENED if torch.finfo(d).eps <= torch.finfo(dtypes.narrowest).eps}
        self.replaced: set[torch.dtype] = set()
        """The dtypes that the code has used so far, and got float64 for."""
        self.has_drawn = False

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        if op.is_view:
            return op(*args, **kwargs)
        if name in _DRAWS and self.drawn:
            self.has_drawn = True
            if name.endswith("_"):
                return args[0].copy_(op(args[0].to(self.drawn), *args[1:], **kwargs))
            asked = kwargs.get("dtype") or (
                self.drawn if name.endswith("_like") else torch.get_default_dtype()
            )
            drawn = op(*args, **kwargs | {"dtype": asked if asked in self.narrow else self.drawn})
            return drawn.to(widest(drawn.dtype))
        if schema_of(op).is_mutable:
            return op(args[0], *self._widen(args[1:]), **kwargs)
        return self._widen(op(*self._widen(args), **self._widen(kwargs)))

    def _widen(self, values: Any) -> Any:
        return map_leaves(self._widen_leaf, values, "")

    def _widen_leaf(self, _: str, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value in self.narrow:
            self.replaced.add(value)
            return widest(value)
        if isinstance(value, Tensor) and value.dtype in self.narrow:
            self.replaced.add(value.dtype)
            return value.to(widest(value.dtype))
        return value


@contextmanager
def limits_of(dtype: torch.dtype) -> Iterator[list[torch.dtype]]:
    """Makes `torch.finfo` describe `dtype` to the code under test, whatever it asks about.

    Code that adds `finfo(x.dtype).eps` to a divisor is otherwise another function in each dtype. Yields a
    list that collects the dtypes that it asks about.
    """
    finfo = torch.finfo
    asked: list[torch.dtype] = []

    def answer(wanted: torch.dtype | None = None) -> torch.finfo:
        wanted = wanted or torch.get_default_dtype()
        if is_plumbing(traceback.extract_stack(limit=2)[0].filename):
            return finfo(wanted)
        asked.append(wanted)
        return finfo(dtype)

    vars(torch)["finfo"] = answer
    try:
        yield asked
    finally:
        vars(torch)["finfo"] = finfo
