"""A linear recurrence as a C++ kernel, which is built on first import, and as a Python loop."""

from pathlib import Path

import torch
from torch.autograd.function import once_differentiable
from torch.utils.cpp_extension import load

_kernel = load("specrunner_recurrence", [str(Path(__file__).with_suffix(".cpp"))], extra_cflags=["-O2"])


class InCpp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, decay, x, start):
        states = _kernel.forward(decay, x, start)
        ctx.save_for_backward(decay, start, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return _kernel.backward(gradient, *ctx.saved_tensors)


def in_python(decay, x, start):
    states = [start]
    for factor, value in zip(decay, x, strict=True):
        states.append(factor * states[-1] + value)
    return torch.stack(states[1:])
