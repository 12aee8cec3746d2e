"""Finds the operator in which a result's NaN or infinity began."""

from __future__ import annotations

import itertools
import math
import traceback
from collections.abc import Callable
from typing import Any

from torch import Tensor

from specrunner.runtime.errors import is_ours, is_plumbing
from specrunner.runtime.nested import tensors_in
from specrunner.runtime.subject import Subject
from specrunner.runtime.tensors import is_dense, is_inexact
from specrunner.runtime.torch_internals import TORCH_FOLDER, Interceptor, newest_node, running_node, schema_of

_FINITE, _INFINITE, _NAN = range(3)


def origin_of(subject: Subject, run: Callable[[Subject], Any]) -> tuple[str, ...]:
    """Builds the op anew, and says where the NaN or infinity in what `run` returns comes from.

    It says nothing if no operator of torch made it, as with a written NaN or a Triton kernel.
    """
    try:
        again = subject.rebuilt(wide=False)
        with _Origins() as origins:
            result = run(again)
        found = origins.of(result)
    except Exception:
        # The verdict is settled, and some ops do not run under an interceptor.
        return ()
    return (found,) if found else ()


class _Origins(Interceptor):
    """Follows each NaN and infinity through the operators, since many are masked out again and do no harm."""

    def __init__(self) -> None:
        super().__init__()
        self._by_storage: dict[int, str] = {}
        self._by_node: dict[int, str] = {}
        """The line that made each node of the autograd graph."""

    def of(self, values: Any) -> str | None:
        """The origin for the first of the tensors that is not finite."""
        found = (self._by_storage.get(_storage(each)) for each in _floating(values) if _state(each))
        return next(filter(None, found), None)

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        line = _line()
        if running_node() is None:
            self._by_node.setdefault(newest_node(), line)
        if op.is_view:
            return op(*args, **kwargs)
        # Read before the call, which may overwrite its operands.
        inherited = self.of((args, kwargs))
        before = max(map(_state, _floating((args, kwargs))), default=_FINITE)
        result = op(*args, **kwargs)
        for tensor in _floating(result):
            state = _FINITE if "empty" in name else _state(tensor)
            if state and (inherited or state > before):
                self._by_storage[_storage(tensor)] = inherited or self._described(state, name, line)
            elif not schema_of(op).is_mutable:
                # The address may have been another tensor's.
                self._by_storage.pop(_storage(tensor), None)
        return result

    def _described(self, state: int, operator: str, line: str) -> str:
        if not line and (node := running_node()):
            operator, line = node[0], self._by_node.get(node[1], "")
        value = "a NaN" if state == _NAN else "an infinity"
        return f"It begins with {value} from `{operator}`{line or '.'}"


def _line() -> str:
    """The innermost line of the op's own code that is running, or nothing in a formula."""
    frames = itertools.dropwhile(lambda each: is_ours(each.filename), reversed(traceback.extract_stack()))
    for frame in itertools.takewhile(lambda each: not is_ours(each.filename), frames):
        if not (is_plumbing(frame.filename) or frame.filename.startswith(str(TORCH_FOLDER))):
            return f" at {frame.filename}:{frame.lineno}:\n  {frame.line}"
    return ""


def _floating(values: Any) -> list[Tensor]:
    return [each for each in tensors_in(values, "").values() if is_inexact(each.dtype) and is_dense(each)]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _state(tensor: Tensor) -> int:
    if not tensor.numel():
        return _FINITE
    largest = float(tensor.detach().abs().max())
    return _NAN if math.isnan(largest) else _INFINITE if math.isinf(largest) else _FINITE
