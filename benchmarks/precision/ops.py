"""Builds the ops that the benchmark's specs name. It runs in specrunner's worker and beside it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.precision import losses, norms, sequences  # noqa: F401 (they fill KERNELS)
from benchmarks.precision.faults import Fault, SpoilGradient
from benchmarks.precision.kernel import KERNELS, Draw, Kernel, normal

BY_NAME = {kernel.name: kernel for kernel in KERNELS}

# torch's own layers, each to be compared with itself in float64.
MODULES: dict[str, tuple[Callable[[], nn.Module], Draw]] = {
    "MLP": (lambda: nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)), normal(32, 64)),
    "encoder layer": (
        lambda: nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True, norm_first=True),
        normal(2, 24, 32),
    ),
    "convolution block": (
        lambda: nn.Sequential(nn.Conv2d(4, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(), nn.AvgPool2d(2)),
        normal(2, 4, 14, 14),
    ),
    "GRU": (lambda: nn.GRU(16, 32), normal(12, 4, 16)),
    "eight tanh layers": (
        lambda: nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(32, 32), nn.Tanh()))),
        normal(16, 32),
    ),
    "normed classifier": (
        lambda: nn.Sequential(nn.RMSNorm(64, eps=1e-6), nn.Linear(64, 100), nn.LogSoftmax(-1)),
        normal(32, 64),
    ),
}


class Layer(nn.Module):
    """Holds a kernel's weights, and passes them after the inputs."""

    def __init__(self, function: Callable[..., Any], weights: dict[str, Draw]) -> None:
        super().__init__()
        self.function, self.names = function, list(weights)
        for name, draw in weights.items():
            self.register_parameter(name, nn.Parameter(draw()))

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, *(getattr(self, name) for name in self.names))


def module(name: str) -> nn.Module:
    return MODULES[name][0]()


def reference(name: str) -> Callable[..., Any]:
    return _with_weights(BY_NAME[name], BY_NAME[name].reference)


def fused(
    name: str,
    bug: str = "",
    fault: list[Any] | None = None,
    half_only: bool = False,
    right_in_float64: bool = False,
) -> Callable[..., Any]:
    """A kernel, with one of its own bugs or with the `Fault` that has these fields."""
    kernel = BY_NAME[name]
    run = partial(_with_fault, kernel, Fault(*fault)) if fault else partial(kernel.function, bug=bug)

    def op(*tensors: Tensor) -> Any:
        dtype = next(tensor.dtype for tensor in tensors if tensor.is_floating_point())
        if half_only and dtype not in (torch.float16, torch.bfloat16):
            raise TypeError(f"This kernel takes float16 and bfloat16 only, not {dtype}.")
        # Libraries often send float64 to a plain fallback, where the fault is not.
        return kernel.reference(*tensors) if right_in_float64 and dtype == torch.float64 else run(*tensors)

    return _with_weights(kernel, op)


def _with_fault(kernel: Kernel, fault: Fault, *tensors: Tensor) -> Any:
    named = dict(zip(kernel.inputs | kernel.weights, tensors, strict=True))
    if fault.gradient:
        named[fault.gradient] = SpoilGradient.apply(named[fault.gradient], fault)
        return kernel.function(*named.values())
    output = kernel.function(*tensors)
    return (fault.spoil(output[0]), *output[1:]) if isinstance(output, tuple) else fault.spoil(output)


def _with_weights(kernel: Kernel, function: Callable[..., Any]) -> Callable[..., Any]:
    return Layer(function, kernel.weights) if kernel.weights else function
