"""Keeps a test's tolerance off indices: class 283 is no closer to class 281 than any other class is."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from specrunner.core.checks import Check
from specrunner.runtime.comparison import Comparison
from specrunner.runtime.nested import leaves, tensors_in
from specrunner.runtime.reruns import Computation
from specrunner.runtime.tensors import as_entries, is_inexact
from specrunner.runtime.torch_internals import Interceptor

_RETURN_INDICES = {"argmax", "argmin", "argsort"}
_RETURN_VALUES_AND_INDICES = {"sort", "topk", "max", "min", "kthvalue", "mode", "median", "cummax", "cummin"}
_MOVE_VALUES = {"_to_copy", "clone", "cat", "stack", "index", "index_select", "gather", "flip"}


def compare_indices_exactly(comparison: Comparison, op: Computation, check: Check) -> None:
    """Compares integers again with no tolerance, if only that let them pass and they come from an `argmax`.

    Other integers, such as pixels and counts, keep the test's tolerance. So do all if the check has its own.
    """
    failed = {each.part for each in comparison.mismatches}
    loose = {
        part: (actual, expected)
        for part, (actual, expected) in comparison.pairs.items()
        if not is_inexact(actual.dtype) and part not in failed and actual.tolist() != expected.tolist()
    }
    if not loose or check.own_tolerances:
        return
    with _IndexTracker() as tracker:
        rerun = op.in_own_dtype
    for part, value in rerun.values.items() if rerun else ():
        for name, leaf in leaves(value, part.name):
            if (own := part._replace(name=name)) in loose and tracker.made(leaf):
                comparison.exact.add(own)
                comparison.add(name, *loose[own], own.phrase, own.prefix)


class _IndexTracker(Interceptor):
    """Follows the indices that operators return through views, casts and copies."""

    def __init__(self) -> None:
        super().__init__()
        self._indices: dict[int, Tensor] = {}

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs the operator, and notes its result if that holds indices."""
        result = op(*args, **kwargs)
        if name in _RETURN_VALUES_AND_INDICES and isinstance(result, tuple):
            self._indices[_memory(result[1])] = result[1]
        elif name in _RETURN_INDICES or (
            name in _MOVE_VALUES
            and any(_memory(each) in self._indices for each in tensors_in(args[0], "").values())
        ):
            self._indices[_memory(result)] = result
        return result

    def made(self, value: Any) -> bool:
        """Whether the value holds indices."""
        if isinstance(value, Tensor) and value.untyped_storage().resizable():
            return _memory(value) in self._indices
        # Numbers that went through Python or numpy can only be known by their values.
        known = [each.reshape(-1).long().cpu() for each in self._indices.values()]
        entries = as_entries(value)
        return bool(known and entries is not None and torch.isin(entries.long(), torch.cat(known)).all())


def _memory(tensor: Tensor) -> int:
    return (
        tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided and not tensor.is_nested else -1
    )
