"""Tensor descriptions to tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from specrunner.build import dtypes
from specrunner.build.errors import BuildError, DeviceAbsent, spec_code
from specrunner.build.fills import FILLS, Canvas
from specrunner.build.layouts import SPARSE_LAYOUTS, arrange
from specrunner.build.seeds import derived_seed, stream
from specrunner.model.values import Filled, Traits, Written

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

    def seed_of(self, name: str, traits: Traits) -> int:
        return derived_seed(self.seed, name, self.draw) if traits.seed is None else traits.seed

    def filled(self, value: Filled, name: str) -> Tensor:
        traits = value.traits
        dtype = self._dtype_for(torch.int64 if value.fill == "integers" else torch.float64, traits)
        _require_memory(value.shape, dtype, name)
        random = stream(self.seed_of(name, traits))
        with spec_code(f"Filling `{name}`"):
            if isinstance(value.fill, str):
                array = FILLS[value.fill](
                    Canvas(name, value.shape, random, dtype.is_complex), **value.parameters
                )
            else:
                _require_whole(value.fill, dtype, name)
                array = np.full(value.shape, value.fill)
            tensor = dtypes.cast(torch.from_numpy(np.asarray(array)), dtype, name)
        _require_variety(value, dtype, name)
        if value.fill == "uniform":
            dtypes.keep_inside(tensor, value.parameters.get("low", 0.0), value.parameters.get("high", 1.0))
        if traits.layout in SPARSE_LAYOUTS and traits.density is None and value.fill in ("normal", "uniform"):
            return _thinned(tensor, DEFAULT_DENSITY, self.seed_of(name, traits))
        return tensor

    def written(self, value: Written, name: str) -> Tensor:
        with spec_code(f"Reading the `values` of `{name}`"):
            exact = torch.from_numpy(np.array(value.values))
        natural = exact.dtype if exact.dtype is torch.bool or exact.is_complex() else torch.float64
        dtype = self._dtype_for(natural, value.traits)
        _require_whole(value.values, dtype, name)
        return dtypes.cast(exact, dtype, name)

    def adopted(self, tensor: Tensor, traits: Traits, name: str) -> Tensor:
        """A tensor from a file or a formula, in the dtype that the spec gives it."""
        return dtypes.cast(tensor, self._dtype_for(tensor.dtype, traits), name)

    def finished(self, tensor: Tensor, traits: Traits, name: str, *, is_input: bool) -> Tensor:
        """Gives a tensor its device, layout and `requires_grad`."""
        differentiable = dtypes.is_inexact(tensor.dtype)
        if traits.requires_grad and not differentiable:
            raise BuildError(
                f"`{name}` is {dtypes.name_of(tensor.dtype)}, so it cannot have `requires_grad: true`."
            )
        if traits.density is not None:
            tensor = _thinned(tensor, traits.density, self.seed_of(name, traits))
        if (device := self._device_for(traits)) != tensor.device:
            if not is_present(device):
                raise DeviceAbsent(f"Needs the device {device} for `{name}`.")
            with spec_code(f"Moving `{name}` to {device}"):
                tensor = tensor.to(device)
        if traits.layout:
            tensor = arrange(tensor, traits.layout, name)
        wanted = is_input if traits.requires_grad is None else traits.requires_grad
        return tensor.requires_grad_(wanted and differentiable)

    def _dtype_for(self, natural: torch.dtype, traits: Traits) -> torch.dtype:
        return dtypes.dtype_named(traits.dtype) if traits.dtype else dtypes.following(natural, self.dtype)

    def _device_for(self, traits: Traits) -> torch.device:
        return self.device if traits.device in (None, self.device.type) else torch.device(str(traits.device))


def is_present(device: torch.device) -> bool:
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
    if value.fill == "uniform" and not dtypes.is_inexact(dtype):
        low, high = value.parameters.get("low", 0.0), value.parameters.get("high", 1.0)
        if low >= -1 and high <= 1:
            raise BuildError(
                f"`{name}` would be all zero as {dtypes.name_of(dtype)}. Write `fill: integers`, with `high`."
            )


def _require_whole(written: object, dtype: torch.dtype, name: str) -> None:
    if not dtypes.is_inexact(dtype):
        numbers = np.asarray(written)
        if numbers.dtype.kind == "f" and not np.array_equal(numbers, np.floor(numbers)):
            raise BuildError(f"`{name}` has a fraction, which {dtypes.name_of(dtype)} cannot hold.")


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
