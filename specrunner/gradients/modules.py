"""Gives modules other parameters and buffers, for a forward and again for each of its backwards.

`torch.func.functional_call` takes them away when the forward returns. That is too early for checkpointing and
adjoint solvers, which run the module again in the backward. It also refuses TorchScript.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.gradients.interface import Function, Operand
from specrunner.runtime.nested import map_tensors, tensors_in
from specrunner.runtime.torch_internals import Interceptor, attribute_slots, schema_of


class Slots:
    """Every place in which some modules keep an operand, alone or in a container such as a list."""

    def __init__(self, modules: Iterable[nn.Module] = (), operands: Sequence[Operand] = ()) -> None:
        self._operands = operands  # Keeps the tensors alive, so that their ids stay their own.
        self._positions = {id(operand.tensor): i for i, operand in enumerate(operands)}
        self._alone: list[tuple[Any, str, Tensor]] = []
        self._contained: list[tuple[Any, str, Any]] = []
        for layer in {id(layer): layer for module in modules for layer in module.modules()}.values():
            for table, key, value in attribute_slots(layer):
                if id(value) in self._positions:
                    self._alone.append((table, key, value))
                elif isinstance(value, list | tuple | dict) and any(
                    id(tensor) in self._positions for tensor in tensors_in(value, "").values()
                ):
                    self._contained.append((table, key, value))
        self.parameters = {self._positions[id(t)] for _, _, t in self._alone if isinstance(t, nn.Parameter)}
        """The operands that are parameters, by position."""

    def holding(self, tensors: list[Tensor]) -> AbstractContextManager[None]:
        """Puts these in the operands' places. One that a module then replaces is replaced in the list."""
        return self._holding(tensors) if self._alone else _NOTHING

    @contextmanager
    def _holding(self, tensors: list[Tensor]) -> Iterator[None]:
        given = tuple(tensors)

        def swapped(_: str, tensor: Tensor) -> Tensor:
            return given[self._positions[id(tensor)]] if id(tensor) in self._positions else tensor

        before = [(table, key, table[key]) for table, key, _ in self._alone + self._contained]
        try:
            for table, key, value in self._alone + self._contained:
                table[key] = map_tensors(swapped, value, "")
            yield
            for table, key, value in self._alone:
                position = self._positions[id(value)]
                if isinstance(latest := table[key], Tensor) and latest is not given[position]:
                    tensors[position] = latest
        finally:
            for table, key, value in before:
                table[key] = value


_NOTHING = nullcontext()
_NO_SLOTS = Slots()


@dataclass(frozen=True)
class ModuleFunction:
    """A function whose modules are given their share of the operands for each call."""

    bare: Function
    slots: Slots = _NO_SLOTS

    @classmethod
    def of(cls, function: Function) -> "ModuleFunction":
        """Takes a plain function as one that has no modules."""
        return function if isinstance(function, ModuleFunction) else cls(function)

    def __call__(self, tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
        with self.slots.holding(list(tensors)):
            return self.bare(tensors)


def is_rewritten(before: Tensor, after: Tensor) -> bool:
    """Says whether a call left a weight with other values."""
    if before.layout != torch.strided or torch.equal(before, after):
        return False
    return before.shape != after.shape or not torch.equal(before.nan_to_num(), after.nan_to_num())


class UndoWrites(Interceptor):
    """Keeps some weights at their values, whether they are written to or given new `data`."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self._memory = {id(weight): weight.data for weight in weights}
        self._values = {_address(data): (data, data.clone()) for data in self._memory.values()}

    def call(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        tensors = [t for t in tensors_in((args, kwargs), "").values() if t.layout == torch.strided]
        for tensor in tensors:
            memory = self._memory.get(id(tensor))
            if memory is not None and _address(memory) != _address(tensor):
                tensor.data = memory
        result = op(*args, **kwargs)
        if schema_of(op).is_mutable:
            for address in self._values.keys() & map(_address, tensors):
                memory, values = self._values[address]
                memory.copy_(values)
        return result


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
