"""Gives the torch of a fork server the accelerators that IMAGINARY_GPUS lists. They hold no tensors.

Each is `ok`, `full` (it does not open), `fatal` (opening it crashes), `unnamed` (it cannot be described) or
`single` (it has no float64). `mig` is counted only until the driver has started, and `dead` makes the
driver crash as it starts.
"""

import os
import sys
from types import SimpleNamespace


def install(gpus, kind):
    import torch

    module, ones = torch.get_device_module(kind), torch.ones
    state = torch.imaginary_driver = SimpleNamespace(started=False, current=None)

    def properties(index):
        if "dead" in gpus:
            os.abort()
        state.started = True
        if gpus[index] in ("unnamed", "mig"):
            raise AssertionError("Invalid device id")
        uuid = os.environ.get("CUDA_VISIBLE_DEVICES", str(index))
        return SimpleNamespace(name="Imaginary", uuid=uuid, has_fp64=gpus[index] != "single")

    def select(index):
        if log := os.environ.get("IMAGINARY_LOG"):
            with open(log, "a") as file:  # noqa: PTH123
                print(index, file=file)
        if gpus[index] == "fatal":
            os.abort()
        if gpus[index] == "full":
            raise RuntimeError("CUDA error: out of memory")
        state.current = index

    def current_stream():
        select(state.current or 0)
        return SimpleNamespace(is_capturing=bool)

    module.device_count = lambda: sum(not (state.started and each == "mig") for each in gpus)
    module.get_device_properties = properties
    module.empty_cache = torch.accelerator.synchronize = lambda *_: None
    # torch's distributed code asks without `check_available`, and must not believe in these devices.
    torch.accelerator.current_accelerator = lambda check_available=False: (
        torch.device(kind) if check_available else None
    )
    torch.accelerator.set_device_index = select
    torch.accelerator.current_stream = current_stream
    torch.ones = lambda *shape, device=None, **options: ones(*shape, **options)


if "IMAGINARY_GPUS" in os.environ and "fork_server" in " ".join(sys.orig_argv):
    install(os.environ["IMAGINARY_GPUS"].split(","), os.environ.get("IMAGINARY_KIND", "cuda"))
