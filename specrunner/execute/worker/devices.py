"""Lists, opens and selects accelerators, and keeps work on the CPU from starting one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from specrunner.execute.process.messages import Accelerator, Channel, Machine, Ready, Unusable
from specrunner.runtime.errors import describe
from specrunner.runtime.torch_internals import OPTIMIZER_CAPTURE_CHECK


def describe_machine(channel: Channel) -> None:
    """Sends a `Machine` and then, since looking for them may crash, the accelerators by name."""
    versions = {"torch": str(torch.__version__), "numpy": np.__version__}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    backends = [name for name in ("gloo", "nccl") if dist.is_available() and dist.is_backend_available(name)]
    channel.send(Machine(versions, tuple(backends)))
    found: dict[str, Accelerator | Unusable] = {}
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        # Counted each time: until CUDA has started the count is NVML's, which is too high under MIG.
        while len(found) < torch.get_device_module(accelerator).device_count():
            device = torch.device(accelerator.type, len(found))
            found[str(device)] = _described(device)
    channel.send(found)


def _described(device: torch.device) -> Accelerator | Unusable:
    if device.type == "mps":
        return Accelerator("mps", "", has_float64=False)
    try:
        properties = torch.get_device_module(device).get_device_properties(device.index)
    except Exception as error:
        return Unusable(describe(error))
    uuid, has_float64 = getattr(properties, "uuid", ""), getattr(properties, "has_fp64", True)
    return Accelerator(properties.name, str(uuid), has_float64)


def open_device(name: str) -> Ready | Unusable:
    """Selects an accelerator and runs a kernel, which shows one that is full, taken or too old for torch."""
    try:
        use_device(name)
        torch.ones(1, device=name).item()
    except Exception as error:
        return Unusable(describe(error))
    return Ready()


def do_nothing(channel: Channel) -> None:
    """The entry of a child that is started only to see whether its device opens."""


def use_device(name: str) -> None:
    """Makes an accelerator the current one. Does nothing for `cpu`."""
    if name != "cpu":
        torch.accelerator.set_device_index(torch.device(name).index or 0)


def keep_optimizers_off_accelerators() -> None:
    """Each step of Adam asks the first GPU whether it is capturing a graph, and so takes memory there.

    Nothing can be captured before the accelerator has started, so the question can wait until then.
    """
    if (check := getattr(torch.optim.Optimizer, OPTIMIZER_CAPTURE_CHECK, None)) is None:
        return

    @functools.wraps(check)
    def check_once_started(optimizer: Any) -> None:
        # The compiler knows `is_compiling`, and would break its graph at the other two.
        if not torch.compiler.is_compiling() and (torch.cuda.is_initialized() or torch.xpu.is_initialized()):
            check(optimizer)

    setattr(torch.optim.Optimizer, OPTIMIZER_CAPTURE_CHECK, check_once_started)
