"""`device_map`: keeps some submodules on other devices, and moves tensors into and out of them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from specrunner.core.wording import listed, suggestion
from specrunner.runtime.errors import BuildError, DeviceAbsent
from specrunner.runtime.inputs import is_present
from specrunner.runtime.nested import map_tensors
from specrunner.runtime.tensors import place


def mapped_devices(device_map: Mapping[str, str], home: torch.device) -> dict[str, torch.device]:
    """The device of each named submodule. `cuda` in a case on `cuda:1` is the case's own."""
    devices = {name: home if each == home.type else torch.device(each) for name, each in device_map.items()}
    for name, device in devices.items():
        if device != home and not is_present(device):
            raise DeviceAbsent(f"Needs the device {device} for `{name}`.")
    return devices


def owner(name: str, submodules: Mapping[str, Any]) -> str | None:
    """The one among the submodules that holds the tensor or layer of this name."""
    return next((each for each in submodules if name.startswith(f"{each}.")), None)


def place_parts(
    module: nn.Module, home: torch.device, dtype: torch.dtype, devices: Mapping[str, torch.device]
) -> nn.Module:
    """Like `place`, but the named submodules go to their own devices, and never pass through `home`."""
    parts = _submodules(module, devices)
    for name in parts:
        module.set_submodule(name, nn.Identity())
    _refuse_shared_weights({"": module, **parts}, {"": home, **devices})
    place(module, home, dtype)
    for name, part in parts.items():
        module.set_submodule(name, place(part, devices[name], dtype))
    return module


def move_at_borders(module: nn.Module, home: torch.device, devices: Mapping[str, torch.device]) -> None:
    """Each named submodule gets its arguments on its own device, and gives its results on `home`."""
    for name, part in _submodules(module, devices).items():
        part.register_forward_pre_hook(partial(_move_in, devices[name]), with_kwargs=True)
        part.register_forward_hook(partial(_move_out, home))


def _submodules(module: nn.Module, devices: Mapping[str, torch.device]) -> dict[str, nn.Module]:
    known = {name: each for name, each in module.named_modules(remove_duplicate=False) if name}
    for name in devices:
        if name not in known:
            advice = suggestion(name, known) or f" It has {listed(known, 12)}."
            raise BuildError(f"`device_map` names `{name}`, which is no submodule of the op.{advice}")
        if outer := owner(name, devices):
            raise BuildError(f"`device_map` names both `{outer}` and `{name}`, which is inside it. Keep one.")
        if isinstance(known[name], torch.jit.ScriptModule):
            raise BuildError(f"`device_map` cannot move tensors into `{name}`, since it is TorchScript.")
    return {name: known[name] for name in devices}


def _refuse_shared_weights(parts: Mapping[str, nn.Module], devices: Mapping[str, torch.device]) -> None:
    first: dict[int, tuple[str, torch.device]] = {}
    for prefix, part in parts.items():
        for name, parameter in part.named_parameters(prefix):
            other, device = first.setdefault(id(parameter), (name, devices[prefix]))
            if device != devices[prefix]:
                raise BuildError(f"`{name}` and `{other}` are one weight, so `device_map` must name both.")


def _move_in(device: torch.device, _: nn.Module, args: Any, kwargs: Any) -> Any:
    return map_tensors(lambda _, tensor: tensor.to(device), (args, kwargs), "")


def _move_out(device: torch.device, _: nn.Module, args: Any, output: Any) -> Any:
    return map_tensors(lambda _, tensor: tensor.to(device), output, "")
