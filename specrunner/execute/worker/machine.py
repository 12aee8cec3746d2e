"""Listing the versions and devices, in a child that is thrown away afterwards."""

from __future__ import annotations

import numpy as np
import torch
import torch.distributed as dist

from specrunner.execute.messages import Machine
from specrunner.execute.wire import Channel


def report(channel: Channel) -> None:
    versions = {"torch": str(torch.__version__), "numpy": np.__version__}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    backends = [name for name in ("gloo", "nccl") if dist.is_available() and dist.is_backend_available(name)]
    channel.send(Machine(versions, _accelerators(), tuple(backends)))


def _accelerators() -> dict[str, str]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return {}
    module = torch.get_device_module(accelerator)
    name_of = getattr(module, "get_device_name", lambda _: accelerator.type)
    return {f"{accelerator.type}:{index}": name_of(index) for index in range(module.device_count())}
