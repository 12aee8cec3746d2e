"""Builds a test's `inputs`, `options` and `given` from their descriptions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from specrunner.core.setups import Setup
from specrunner.core.tables import TABLE_SUFFIXES
from specrunner.core.values import (
    IMAGE_SUFFIXES,
    SOUND_SUFFIXES,
    Call,
    Computed,
    DeviceName,
    Dict,
    DtypeName,
    Filled,
    Formula,
    Here,
    Stored,
    Traits,
    Value,
    Written,
    item_name,
)
from specrunner.runtime.errors import BuildError, DeviceAbsent, spec_code
from specrunner.runtime.files import read_tensor
from specrunner.runtime.fills import FILLS, SYMMETRIC_FILLS, FillRequest
from specrunner.runtime.layouts import EMBEDDED_LAYOUTS, embedded
from specrunner.runtime.names import as_function, resolve, unshared, used_by
from specrunner.runtime.nested import map_leaves, tensors_in
from specrunner.runtime.patterns import with_pattern
from specrunner.runtime.seeds import derived_seed, seed_globals, stream
from specrunner.runtime.tensors import (
    SPARSE_LAYOUTS,
    arrange,
    cast,
    dtype_named,
    following,
    is_inexact,
    keep_inside,
    name_of,
    own_copy,
    place,
    widest,
)

DEFAULT_DENSITY = 0.3
# Asking the system about free memory costs more than a small case does.
_ALWAYS_FITS = 2**26


@dataclass(frozen=True, slots=True)
class TensorMaker:
    """Makes the tensors of one draw of one case."""

    device: torch.device
    dtype: torch.dtype
    seed: int
    draw: int
    wide: bool = False
    """Even a tensor that names a floating dtype of its own is made in float64."""

    def seed_of(self, name: str, traits: Traits) -> int:
        """The seed for the tensor of this name: its own, or one derived from the test's."""
        return derived_seed(self.seed, name, self.draw) if traits.seed is None else traits.seed

    def filled(self, value: Filled, name: str) -> Tensor:
        """A tensor from `shape` and `fill`."""
        traits = value.traits
        dtype = self._dtype_for(torch.int64 if value.fill == "integers" else torch.float64, traits)
        _require_memory(value.shape, dtype, name)
        random = stream(self.seed_of(name, traits))
        with spec_code(f"Filling `{name}`"):
            if isinstance(value.fill, str):
                array = FILLS[value.fill](
                    FillRequest(name, value.shape, random, dtype.is_complex), **value.parameters
                )
            else:
                _require_whole(value.fill, dtype, name)
                array = np.full(value.shape, value.fill)
            tensor = cast(torch.from_numpy(np.asarray(array)), dtype, name)
        _require_variety(value, dtype, name)
        if value.fill == "uniform":
            keep_inside(tensor, value.parameters.get("low", 0.0), value.parameters.get("high", 1.0))
        if traits.layout in SPARSE_LAYOUTS and traits.density is None and value.fill in ("normal", "uniform"):
            return _thinned(tensor, DEFAULT_DENSITY, self.seed_of(name, traits))
        return tensor

    def written(self, value: Written, name: str) -> Tensor:
        """A tensor from `values`."""
        with spec_code(f"Reading the `values` of `{name}`"):
            exact = torch.from_numpy(np.array(value.values))
        natural = exact.dtype if exact.dtype is torch.bool or exact.is_complex() else torch.float64
        dtype = self._dtype_for(natural, value.traits)
        _require_whole(value.values, dtype, name)
        return cast(exact, dtype, name)

    def adopted(self, tensor: Tensor, traits: Traits, name: str) -> Tensor:
        """A tensor from a file or a formula, in the dtype that the spec gives it."""
        return cast(tensor, self._dtype_for(tensor.dtype, traits), name)

    def finished(self, tensor: Tensor, traits: Traits, name: str, *, is_input: bool) -> Tensor:
        """Gives a tensor its device, layout and `requires_grad`."""
        differentiable = is_inexact(tensor.dtype)
        if traits.requires_grad and not differentiable:
            raise BuildError(f"`{name}` is {name_of(tensor.dtype)}, so it cannot have `requires_grad: true`.")
        if traits.pattern:
            seed = derived_seed(self.seed_of(name, traits), "pattern", 0)
            tensor = with_pattern(tensor, traits.pattern, seed, name)
        if traits.density is not None:
            tensor = _thinned(tensor, traits.density, self.seed_of(name, traits))
        if (device := self._device_for(traits)) != tensor.device:
            if not is_present(device):
                raise DeviceAbsent(f"Needs the device {device} for `{name}`.")
            with spec_code(f"Moving `{name}` to {device}"):
                tensor = tensor.to(device)
        if traits.layout and traits.layout not in EMBEDDED_LAYOUTS:
            tensor = arrange(tensor, traits.layout, name)
        wanted = is_input if traits.requires_grad is None else traits.requires_grad
        return tensor.requires_grad_(wanted and differentiable)

    def _dtype_for(self, natural: torch.dtype, traits: Traits) -> torch.dtype:
        dtype = dtype_named(traits.dtype) if traits.dtype else following(natural, self.dtype)
        return widest(dtype) if self.wide and is_inexact(dtype) and dtype.itemsize > 1 else dtype

    def _device_for(self, traits: Traits) -> torch.device:
        return self.device if traits.device in (None, self.device.type) else torch.device(str(traits.device))


def is_present(device: torch.device) -> bool:
    """Whether this machine has the device."""
    module = torch.get_device_module(device)
    return bool(module.is_available() and (device.index or 0) < module.device_count())


def _thinned(tensor: Tensor, density: float, seed: int) -> Tensor:
    """Zeroes all but a share of the entries, and always keeps one."""
    order = stream(derived_seed(seed, "density", 0)).permutation(tensor.numel())
    kept = torch.from_numpy(order < max(1, round(density * tensor.numel()))).reshape(tensor.shape)
    return tensor.to_dense().masked_fill(~kept.to(tensor.device), 0)


def _require_variety(value: Filled, dtype: torch.dtype, name: str) -> None:
    """A cast can make every random entry the same, and the test would pass without trying the op."""
    if dtype is torch.bool and value.fill in ("normal", "uniform"):
        raise BuildError(f"`{name}` would be all true as bool. For a random mask, write `fill: bernoulli`.")
    if value.fill == "uniform" and not is_inexact(dtype):
        low, high = value.parameters.get("low", 0.0), value.parameters.get("high", 1.0)
        if low >= -1 and high <= 1:
            raise BuildError(
                f"`{name}` would be all zero as {name_of(dtype)}. Write `fill: integers`, with `high`."
            )


def _require_whole(written: object, dtype: torch.dtype, name: str) -> None:
    if not is_inexact(dtype):
        numbers = np.asarray(written)
        if numbers.dtype.kind == "f" and not np.array_equal(numbers, np.floor(numbers)):
            raise BuildError(f"`{name}` has a fraction, which {name_of(dtype)} cannot hold.")


def _require_memory(shape: tuple[int, ...], dtype: torch.dtype, name: str) -> None:
    drawn_size = 16 if dtype.is_complex else 8
    needed = math.prod(shape) * (drawn_size + dtype.itemsize)
    if needed <= _ALWAYS_FITS:
        return
    import psutil

    if needed > (free := psutil.virtual_memory().available):
        raise BuildError(
            f"`{name}` does not fit in memory: shape {list(shape)} needs {needed // 10**6:,} MB to draw, "
            f"and {free // 10**6:,} MB are free. Make it smaller."
        )


class Values:
    """One draw of a setup's `inputs`, `options` and `given`, each built when it is first needed."""

    def __init__(self, setup: Setup, device: torch.device, draw: int, *, wide: bool = False) -> None:
        self.setup = setup
        self.maker = TensorMaker(device, dtype_named(setup.dtype), setup.seed, draw, wide)
        self.traits: dict[str, Traits] = {}
        """Of each tensor built so far, by its full name."""
        self.symmetric: set[str] = set()
        self.random: set[str] = set()
        """The tensors whose entries the author did not choose, so that no one answer at a tie is meant."""
        self.notes: set[str] = set()
        """Warnings about the spec that show only once its values exist."""
        self._described = {**setup.options, **setup.given, **setup.inputs}
        self._built: dict[str, Any] = {}
        self._building: list[str] = []

    def named(self, name: str) -> Any:
        """The input, option or given value of this name."""
        if name not in self._built:
            if name in self._building:
                raise BuildError(f"`{name}` is computed from itself: {' → '.join([*self._building, name])}.")
            self._building.append(name)
            self._built[name] = self.build(self._described[name], name, is_input=name in self.setup.inputs)
            self._building.pop()
        return self._built[name]

    def build(self, value: Value, name: str, *, is_input: bool = False) -> Any:
        """Builds any description. `name` seeds its random tensors, and inputs get gradients."""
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
            case Here(rest):
                return self.setup.folder + rest
            case DeviceName():
                return self.maker.device
            case DtypeName():
                return dtype_named(value)
            case _:
                return value

    def arguments_of(self, call: Call, name: str) -> tuple[list[Any], dict[str, Any]]:
        """A call's positional and keyword arguments, built."""
        args = [self.build(item, item_name(name, index)) for index, item in enumerate(call.args)]
        return args, {key: self.build(item, f"{name}.{key}") for key, item in call.kwargs.items()}

    def function(self, formula: Formula, names: Collection[str]) -> Callable[..., Any]:
        """The formula as a function of those of `names` that it uses."""
        variables = {key: self.build(value, key) for key, value in formula.variables.items()}
        if "sum" in formula.names and "sum" not in names and re.search(r"(?<![\w.])sum\(", formula.code):
            variables["sum"] = self._sum
        return as_function(formula, names, variables)

    def _sum(self, items: Any, *start: Any, **named: Any) -> Any:
        """Python's `sum`, with a warning where a spreadsheet's would do something else."""
        if isinstance(items, Tensor) and items.dim() > 1 and not torch.compiler.is_compiling():
            self.notes.add(
                "`sum(...)` of a tensor with several axes adds along the first axis only. "
                "For all entries write `torch.sum(...)`, and for one axis `torch.sum(..., 0)`."
            )
        return sum(items, *start, **named)

    def evaluate(self, formula: Formula, scope: Mapping[str, Any]) -> Any:
        """Works out a formula that is not the code under test: if it raises, the spec is at fault."""
        function = self.function(formula, scope)
        with spec_code(f"The formula `{formula.text}`"):
            return function(**used_by(formula, scope))

    def _tensor(self, value: Filled | Written | Stored, name: str) -> Tensor:
        if isinstance(value, Stored):
            tensor = read_tensor(value, self.setup.folder)
            if value.traits.dtype and not is_inexact(dtype_named(value.traits.dtype)):
                if value.is_image and value.traits.dtype == "uint8" and "normalize" not in value.reading:
                    tensor = (tensor * 255).round()
                elif value.path.lower().endswith((*IMAGE_SUFFIXES, *SOUND_SUFFIXES, *TABLE_SUFFIXES)):
                    _require_whole(tensor, dtype_named(value.traits.dtype), name)
            return self.maker.adopted(tensor, value.traits, name)
        if isinstance(value, Written):
            return self.maker.written(value, name)
        if value.fill in SYMMETRIC_FILLS:
            self.symmetric.add(name)
        if value.fill in ("normal", "uniform"):
            self.random.add(name)
        return self.maker.filled(value, name)

    def _finished(self, tensor: Tensor, traits: Traits, name: str, is_input: bool) -> Tensor:
        self.traits[name] = traits
        if traits.pattern:
            self.random.add(name)
        return self.maker.finished(tensor, traits, name, is_input=is_input)

    def _adopted(self, result: Any, traits: Traits, name: str, is_input: bool) -> Any:
        def adopt(part: str, leaf: Any) -> Any:
            own = _detached_copy(part, leaf)
            if not isinstance(own, Tensor):
                return own
            return self._finished(self.maker.adopted(own, traits, part), traits, part, is_input)

        if isinstance(result, nn.Module):
            return place(result, self.maker.device, self.maker.dtype)
        return map_leaves(adopt, result, name)

    def _computed(self, value: Computed, name: str, is_input: bool) -> Any:
        # Copies, so that a formula such as `x.mul_(2)` leaves `x` as it was drawn.
        scope = {
            other: map_leaves(_detached_copy, self.named(other), other)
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
            result = unshared(target, args, kwargs)
        return self._adopted(result, Traits(), name, is_input)

    def _seed_for(self, name: str, traits: Traits) -> None:
        # A layer among the op's own arguments must go on drawing from the op's seed, which differs by rank.
        if self._building or traits.seed is not None:
            seed_globals(self.maker.seed_of(name, traits), self.maker.device)


def _detached_copy(_: str, leaf: Any) -> Any:
    return own_copy(leaf.detach() if isinstance(leaf, Tensor) else leaf)


@dataclass(frozen=True, slots=True)
class Arguments:
    """The values for one call of an op."""

    inputs: dict[str, Any]
    options: dict[str, Any]
    given: dict[str, Any]
    layouts: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """By a tensor's full name, a layout from `layouts.py` that it has yet to be given."""

    @classmethod
    def drawn(cls, values: Values) -> Arguments:
        """Builds all of a setup's values."""
        setup = values.setup
        groups = (setup.inputs, setup.options, setup.given)
        inputs, options, given = ({name: values.named(name) for name in group} for group in groups)
        layouts = {
            name: str(each.layout) for name, each in values.traits.items() if each.layout in EMBEDDED_LAYOUTS
        }
        return cls(inputs, options, given, layouts=layouts)

    @property
    def named(self) -> dict[str, Any]:
        """All three groups as one mapping."""
        return {**self.inputs, **self.options, **self.given}

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by its full name, such as `frames["rgb"]`."""
        return {
            full: tensor
            for name, value in self.named.items()
            for full, tensor in tensors_in(value, name).items()
        }

    def map(self, change: Callable[[str, Tensor], Any]) -> Arguments:
        """Arguments with each tensor replaced by `change(its name, it)`."""
        return self._map_leaves(lambda name, leaf: change(name, leaf) if isinstance(leaf, Tensor) else leaf)

    def copies(self) -> Arguments:
        """Copies that an op may overwrite, and through which gradients reach the originals."""
        return self._map_leaves(lambda _, leaf: own_copy(leaf)).laid_out()

    def laid_out(self) -> Arguments:
        """The arguments as the op gets them: each tensor under `layouts` is copied into its layout."""
        if not (layouts := self.layouts):
            return self
        changed = self.map(
            lambda name, tensor: embedded(tensor, layouts[name]) if name in layouts else tensor
        )
        return replace(changed, layouts={})

    def _map_leaves(self, change: Callable[[str, Any], Any]) -> Arguments:
        groups = (self.inputs, self.options, self.given)
        inputs, options, given = (
            {name: map_leaves(change, value, name) for name, value in group.items()} for group in groups
        )
        return Arguments(inputs, options, given, layouts=self.layouts)


def spells_nan(described: Value) -> bool:
    """Whether a NaN in the expected value is the author's own, and not a formula's accident."""
    if isinstance(described, Computed):
        return bool(re.search(r"\bnan\b", described.formula.code, re.IGNORECASE))
    if isinstance(described, Dict):
        described = list(described.entries.values())
    if isinstance(described, list | tuple):
        return all(map(spells_nan, described))
    return True
