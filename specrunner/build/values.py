"""Value descriptions to live values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from specrunner.build.dtypes import dtype_named
from specrunner.build.errors import BuildError, spec_code
from specrunner.build.files import read_tensor
from specrunner.build.fills import SYMMETRIC_FILLS
from specrunner.build.formulas import as_function, used_by
from specrunner.build.layouts import copy_of
from specrunner.build.modules import place
from specrunner.build.names import resolve
from specrunner.build.nested import item_name, map_tensors
from specrunner.build.seeds import seed_globals
from specrunner.build.tensors import TensorMaker
from specrunner.model.setups import Setup
from specrunner.model.values import (
    Call,
    Computed,
    DeviceName,
    Dict,
    DtypeName,
    Filled,
    Formula,
    Stored,
    Traits,
    Value,
    Written,
)


class Values:
    """One draw of a setup's `inputs`, `options` and `given`, each built when it is first needed."""

    def __init__(self, setup: Setup, device: torch.device, draw: int) -> None:
        self.setup = setup
        self.maker = TensorMaker(device, dtype_named(setup.dtype), setup.seed, draw)
        self.traits: dict[str, Traits] = {}
        """Of each tensor built so far, by its full name."""
        self.symmetric: set[str] = set()
        self._described = {**setup.options, **setup.given, **setup.inputs}
        self._built: dict[str, Any] = {}
        self._building: list[str] = []

    def named(self, name: str) -> Any:
        if name not in self._built:
            if name in self._building:
                raise BuildError(f"`{name}` is computed from itself: {' → '.join([*self._building, name])}.")
            self._building.append(name)
            self._built[name] = self.build(self._described[name], name, is_input=name in self.setup.inputs)
            self._building.pop()
        return self._built[name]

    def build(self, value: Value, name: str, *, is_input: bool = False) -> Any:
        match value:
            case Filled() | Written() | Stored():
                return self._finished(self._tensor(value, name), value.traits, name, is_input)
            case Computed():
                return self._computed(value, name, is_input)
            case Call():
                return self._called(value, name, is_input)
            case Dict():
                entries = value.entries.items()
                return {
                    key: self.build(item, item_name(name, key), is_input=is_input) for key, item in entries
                }
            case list() | tuple():
                items = (
                    self.build(item, item_name(name, i), is_input=is_input) for i, item in enumerate(value)
                )
                return type(value)(items)
            case DeviceName():
                return self.maker.device
            case DtypeName():
                return dtype_named(value)
            case _:
                return value

    def arguments_of(self, call: Call, name: str) -> tuple[list[Any], dict[str, Any]]:
        args = [self.build(item, item_name(name, index)) for index, item in enumerate(call.args)]
        return args, {key: self.build(item, f"{name}.{key}") for key, item in call.kwargs.items()}

    def function(self, formula: Formula, names: Collection[str]) -> Callable[..., Any]:
        """The formula as a function of those of `names` that it uses."""
        variables = {key: self.build(value, key) for key, value in formula.variables.items()}
        return as_function(formula, names, variables)

    def evaluate(self, formula: Formula, scope: Mapping[str, Any]) -> Any:
        """Works out a formula that is not the code under test: if it raises, the spec is at fault."""
        function = self.function(formula, scope)
        with spec_code(f"The formula `{formula.text}`"):
            return function(**used_by(formula, scope))

    def _tensor(self, value: Filled | Written | Stored, name: str) -> Tensor:
        if isinstance(value, Stored):
            return self.maker.adopted(read_tensor(value, self.setup.folder), value.traits, name)
        if isinstance(value, Written):
            return self.maker.written(value, name)
        if value.fill in SYMMETRIC_FILLS:
            self.symmetric.add(name)
        return self.maker.filled(value, name)

    def _finished(self, tensor: Tensor, traits: Traits, name: str, is_input: bool) -> Tensor:
        self.traits[name] = traits
        return self.maker.finished(tensor, traits, name, is_input=is_input)

    def _adopted(self, result: Any, traits: Traits, name: str, is_input: bool) -> Any:
        def adopt(part: str, tensor: Tensor) -> Tensor:
            own = self.maker.adopted(copy_of(tensor.detach()), traits, part)
            return self._finished(own, traits, part, is_input)

        if isinstance(result, nn.Module):
            return place(result, self.maker.device, self.maker.dtype)
        return map_tensors(adopt, result, name)

    def _computed(self, value: Computed, name: str, is_input: bool) -> Any:
        # Copies, so that a formula such as `x.mul_(2)` leaves `x` as it was drawn.
        scope = {
            other: map_tensors(lambda _, tensor: copy_of(tensor.detach()), self.named(other), other)
            if other in value.formula.names
            else None
            for other in self._described
        }
        self._seed_for(name, value.traits)
        return self._adopted(self.evaluate(value.formula, scope), value.traits, name, is_input)

    def _called(self, call: Call, name: str, is_input: bool) -> Any:
        target = resolve(call.dotted, self._described)
        args, kwargs = self.arguments_of(call, name)
        self._seed_for(name, Traits())
        with spec_code(f"Calling `{call.dotted}` for `{name}`"):
            result = target(*args, **kwargs)
        return self._adopted(result, Traits(), name, is_input)

    def _seed_for(self, name: str, traits: Traits) -> None:
        # A layer among the op's own arguments must go on drawing from the op's seed, which differs by rank.
        if self._building or traits.seed is not None:
            seed_globals(self.maker.seed_of(name, traits), self.maker.device)
