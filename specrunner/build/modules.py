"""Putting a module on a case's device and dtype."""

from __future__ import annotations

import itertools
import warnings

import torch
from torch import nn

from specrunner.build.dtypes import following, is_inexact


def place(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    if not is_inexact(dtype):
        return module.to(device)
    # `Module.to` would drop the imaginary part of a complex weight in a real case.
    state = itertools.chain(module.named_parameters(), module.named_buffers())
    complex_state = {name: tensor.detach() for name, tensor in state if tensor.is_complex()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex modules are a new feature|Casting complex values")
        module.to(device, dtype)
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if name in complex_state:
            tensor.data = complex_state[name].to(device, following(complex_state[name].dtype, dtype))
    return module
